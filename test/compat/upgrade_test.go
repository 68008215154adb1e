package compat

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/compat/golden"
	"github.com/regent-cp/regent/test/harness"
)

// release identifies a published release in the git history.
type release struct {
	version, commit string
	storeFormat     int
}

// upgradeSources lists the releases from which a rolling upgrade is tested.
var upgradeSources = []release{
	{version: "0.1.0", commit: "e24e033b6c793ad78d63b125cdf31e8ffc7b82f3", storeFormat: 1},
}

const (
	redisRef    = "edge/redis/cache"
	postgresRef = "edge/postgres/db"
	// clientInterval is the time between two requests of each continuous client.
	clientInterval = 25 * time.Millisecond
)

func TestRollingUpgradeRestartsNothingAndServesThroughout(t *testing.T) {
	t.Parallel()
	for _, source := range upgradeSources {
		t.Run(source.version, func(t *testing.T) {
			c := startOldCluster(t, source)
			first := c.WaitForLeader()
			second := c.FindOtherController(first)
			defer c.clients.Wait() // Before any cleanup stops a server.
			ctx, stopClients := context.WithCancel(t.Context())
			defer stopClients()
			c.startClients(ctx)
			c.checkPhase("old controllers and old hosts", source.storeFormat)

			c.upgradeController(second)
			c.transferLeadership(first)
			c.checkPhase("old leader, new standby and old hosts", source.storeFormat)

			c.transferLeadership(second)
			c.checkPhase("new leader, old standby and old hosts", source.storeFormat)

			c.upgradeHost(c.Hosts[0])
			c.checkPhase("new leader, old standby and a new host", source.storeFormat)

			c.transferLeadership(first)
			c.checkPhase("old leader, new standby and a new host", source.storeFormat)

			c.upgradeController(first)
			testserver.WaitUntil(t, "the store has this release's format", func() bool { return c.readStoreFormat() == store.Format })
			c.checkPhase("new controllers and an old host", store.Format)

			if source.storeFormat < store.Format {
				c.checkOldControllerIsRefused()
			}
			c.upgradeHost(c.Hosts[1])
			c.checkPhase("new controllers and new hosts", store.Format)
		})
	}
}

// upgradeCluster is two controllers and two hosts: edge, with the databases, and spare, which is upgraded last.
type upgradeCluster struct {
	*harness.Cluster
	t         *testing.T
	source    release
	oldBinary string
	// instances holds each long-running instance as the old release started it.
	instances []model.Instance
	// requestCounts holds the number of successful requests of each continuous client.
	requestCounts map[string]*atomic.Int64
	clients       sync.WaitGroup

	// mu is held during each API client request. available holds the controllers that a load balancer would use.
	mu        sync.Mutex
	available []*harness.Controller
}

func startOldCluster(t *testing.T, source release) *upgradeCluster {
	testserver.RequireProgram(t, "redis-server")
	testserver.RequireProgram(t, "initdb", "/usr/lib/postgresql/15/bin", "/usr/pgsql-15/bin")
	c := &upgradeCluster{t: t, source: source, oldBinary: harness.BuildRelease(t, source.version, source.commit), requestCounts: map[string]*atomic.Int64{}}
	c.Cluster = newCluster(t, consulBackend)
	for _, name := range []string{"edge", "spare"} {
		host := c.NewHost(name)
		host.Binary = c.oldBinary
		host.Start()
	}
	for _, name := range []string{"ctl-1", "ctl-2"} {
		controller := c.NewController(name)
		controller.Binary = c.oldBinary
		// A spontaneous failover on a loaded machine would change which release leads.
		controller.Config.Consul["lease"] = "10s"
		controller.Start()
	}
	c.available = slices.Clone(c.Controllers)
	for _, ref := range []string{redisRef, postgresRef, "spare/hello/page"} {
		c.instances = append(c.instances, c.Controllers[0].RunInstance(ref, "{}"))
	}
	return c
}

// upgradeController restarts controller with the binary under test, as docs/production.md describes.
func (c *upgradeCluster) upgradeController(controller *harness.Controller) {
	c.setAvailable(c.FindOtherController(controller))
	if code := controller.Stop(); code != 0 {
		c.t.Errorf("controller %s exited with status %d", controller.Config.Name, code)
	}
	controller.Binary = ""
	controller.Start()
	c.setAvailable(c.FindOtherController(controller), controller)
}

func (c *upgradeCluster) setAvailable(controllers ...*harness.Controller) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.available = controllers
}

func (c *upgradeCluster) upgradeHost(host *harness.Host) {
	if code := host.Stop(); code != 0 {
		c.t.Errorf("host %s exited with status %d", host.Name, code)
	}
	host.Binary = ""
	host.Start()
}

func (c *upgradeCluster) transferLeadership(target *harness.Controller) {
	if c.WaitForLeader() != target {
		target.Must(http.MethodPost, "/v1/leader/step-down", "")
	}
	target.AwaitHealthy()
}

func (c *upgradeCluster) readStoreFormat() int {
	head, _, err := c.Consul.Client.KV().Get("regent/head", nil)
	require.NoError(c.t, err)
	return decodeJSON[struct{ Format int }](c.t, string(head.Value)).Format
}

// checkPhase checks that the cluster manages instances on both hosts, serves its clients, and has restarted nothing.
func (c *upgradeCluster) checkPhase(phase string, expectedFormat int) {
	t, leader := c.t, c.WaitForLeader()
	t.Log("phase:", phase)
	standby := c.FindOtherController(leader)
	initialCounts := map[string]int64{}
	for name, count := range c.requestCounts {
		initialCounts[name] = count.Load()
	}

	// The standby writes the instance and its secret, and the leader renders and runs them.
	for _, host := range c.Hosts {
		ref := host.Name + "/service/probe"
		standby.RunInstance(ref, `{options: {command: "echo started with $API_KEY; exec regent hello"}, secrets: {API_KEY: probe-api-key}}`)
		if logs := standby.Must(http.MethodGet, "/v1/instances/"+ref+"/logs", "").Body; !strings.Contains(logs, "started with [secret]") {
			t.Errorf("%s: the logs of %s are %q", phase, ref, logs)
		}
		leader.Must(http.MethodDelete, "/v1/instances/"+ref+"?purge=true", "")
		standby.AwaitGone(ref)
	}
	for _, before := range c.instances {
		ref := before.Ref().String()
		after := leader.AwaitInstance(ref, "is running", func(i model.Instance) bool { return i.Status.State == model.StateRunning })
		if differences := golden.Diff(t, getProcessIdentity(before), getProcessIdentity(after)); len(differences) > 0 {
			t.Errorf("%s: %s was restarted: %s", phase, ref, differences)
		}
	}
	for name, count := range c.requestCounts {
		testserver.WaitUntil(t, "the "+name+" client has made progress", func() bool { return t.Failed() || count.Load() >= initialCounts[name]+10 })
	}
	for _, controller := range []*harness.Controller{leader, standby} {
		version := harness.Get[model.Status](controller.API, "/v1/status").Version
		if isOld := controller.Binary == c.oldBinary; isOld != (version == "v"+c.source.version) {
			t.Errorf("%s: controller %s reports version %s", phase, controller.Config.Name, version)
		}
	}
	if format := c.readStoreFormat(); format != expectedFormat {
		t.Errorf("%s: the store has format %d, expected %d", phase, format, expectedFormat)
	}
	if c.WaitForLeader() != leader {
		t.Errorf("%s: controller %s lost the leadership", phase, leader.Config.Name)
	}
	if t.Failed() {
		t.FailNow()
	}
}

func getProcessIdentity(instance model.Instance) map[string]any {
	status := instance.Status
	return map[string]any{
		"pid": status.Replicas[0].PID, "restarts": status.Replicas[0].Restarts, "incarnation": status.Incarnation,
		"current_hash": status.CurrentHash, "expected_hash": status.ExpectedHash, "endpoints": status.Endpoints,
	}
}

func (c *upgradeCluster) checkOldControllerIsRefused() {
	controller := c.NewController("ctl-old")
	controller.Binary = c.oldBinary
	controller.Launch()
	expected := fmt.Sprintf("the store has format %d, above %d: written by a newer release of Regent; upgrade this one", store.Format, c.source.storeFormat)
	if code := controller.Wait(); code <= 0 || !strings.Contains(controller.Output(), expected) {
		c.t.Errorf("a controller of release %s exited with status %d, expected a failure with %q:\n%s", c.source.version, code, expected, controller.Output())
	}
}

// startClients starts a client each for the API, Redis and PostgreSQL. None retries a request.
func (c *upgradeCluster) startClients(ctx context.Context) {
	c.startClient(ctx, "API", c.writeAndReadLabel)

	getURL := func(ref string) string {
		return harness.Get[map[string]string](c.Controllers[0].API, "/v1/instances/"+ref+"/outputs")["url"]
	}
	// Each response counts all the writes so far, and includes the id of the connection, which must not change.
	redis := c.startSession("redis-cli", "--no-auth-warning", "-u", getURL(redisRef))
	connectionID, err := redis("client id")
	require.NoError(c.t, err)
	c.startClient(ctx, "Redis", func(sequence int64) error {
		return errors.Join(redis.expect("rpush rows value", strconv.FormatInt(sequence, 10)), redis.expect("client id", connectionID))
	})

	postgres := c.startSession("psql", "--no-psqlrc", "--no-password", "-Atq", "-v", "ON_ERROR_STOP=1", getURL(postgresRef))
	backendPID, err := postgres("create table rows (id bigint); select pg_backend_pid();")
	require.NoError(c.t, err)
	c.startClient(ctx, "PostgreSQL", func(sequence int64) error {
		return postgres.expect(fmt.Sprintf("insert into rows values (%d); select count(*), pg_backend_pid() from rows;", sequence), fmt.Sprintf("%d|%s", sequence, backendPID))
	})
}

// writeAndReadLabel rewrites the Redis instance's record through one controller, and reads it through the other.
func (c *upgradeCluster) writeAndReadLabel(sequence int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	writer, reader := c.available[int(sequence)%len(c.available)], c.available[int(sequence+1)%len(c.available)]
	label := fmt.Sprintf(`"labels":{"sequence":"%d"}`, sequence)
	response, err := writer.Try(http.MethodPatch, "/v1/instances/"+redisRef, "{"+label+"}")
	if err != nil || response.Status != http.StatusOK {
		return errors.Join(fmt.Errorf("PATCH through %s: %d %s", writer.Config.Name, response.Status, response.Body), err)
	}
	response, err = reader.Try(http.MethodGet, "/v1/instances/"+redisRef, "")
	if err != nil || !strings.Contains(response.Body, label) {
		return errors.Join(fmt.Errorf("GET through %s: %d %s", reader.Config.Name, response.Status, response.Body), err)
	}
	return nil
}

// startClient calls request with 1, 2, 3 and so on until ctx ends. An error fails the test.
func (c *upgradeCluster) startClient(ctx context.Context, name string, request func(sequence int64) error) {
	count := new(atomic.Int64)
	c.requestCounts[name] = count
	c.clients.Go(func() {
		for clock.Sleep(ctx, clientInterval) {
			if err := request(count.Load() + 1); err != nil {
				c.t.Errorf("request %d of the %s client: %v", count.Load()+1, name, err)
				return
			}
			count.Add(1)
		}
		c.t.Logf("the %s client made %d requests", name, count.Load())
	})
}

// session sends one line to a database's command-line client, and returns the one line of its response.
type session func(request string) (string, error)

func (s session) expect(request, expected string) error {
	if response, err := s(request); err != nil || response != expected {
		return errors.Join(fmt.Errorf("%q returned %q, expected %q", request, response, expected), err)
	}
	return nil
}

func (c *upgradeCluster) startSession(program string, args ...string) session {
	cmd := exec.Command(testserver.RequireProgram(c.t, program), args...)
	input, err := cmd.StdinPipe()
	require.NoError(c.t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(c.t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(c.t, cmd.Start())
	kill := func() { _ = cmd.Process.Kill() }
	c.t.Cleanup(func() {
		kill()
		_ = cmd.Wait() // It reports the kill.
	})
	lines := bufio.NewReader(output)
	return func(request string) (string, error) {
		defer time.AfterFunc(testserver.DefaultTimeout, kill).Stop()
		if _, err := io.WriteString(input, request+"\n"); err != nil {
			return "", err
		}
		line, err := lines.ReadString('\n')
		return strings.TrimSpace(line), err
	}
}
