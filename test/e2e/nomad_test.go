package e2e

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/internal/testserver/kubetest"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

func formatNomadLocation(agent *testserver.Nomad) string {
	return fmt.Sprintf("{name: dc1, nomad: {address: %q, task_driver: raw_exec}}", agent.URL)
}

// runRedisCommand runs a command on an instance, through its url output.
func runRedisCommand(t *testing.T, c *harness.Controller, ref string, command ...string) string {
	t.Helper()
	url := harness.Get[map[string]string](c.API, "/v1/instances/"+ref+"/outputs")["url"]
	args := append([]string{"-e", "--no-auth-warning", "-u", url}, command...)
	return strings.TrimSpace(harness.MustRun(t, exec.Command(testserver.RequireProgram(t, "redis-cli"), args...)))
}

// getRedisRunID differs each time that the server starts.
func getRedisRunID(t *testing.T, c *harness.Controller, ref string) string {
	t.Helper()
	_, rest, found := strings.Cut(runRedisCommand(t, c, ref, "info", "server"), "run_id:")
	if !found {
		t.Fatal("Redis gave no run id")
	}
	return strings.Fields(rest)[0]
}

func TestRedisOnNomad(t *testing.T) {
	t.Parallel()
	testserver.RequireProgram(t, "redis-server")
	agent := testserver.StartNomad(t, testserver.NomadOptions{})
	c := harness.NewCluster(t, nil).NewController("solo")
	c.Config.Locations = append(c.Config.Locations, formatNomadLocation(agent))
	c.Config.Monitoring["health_expiry"] = "3s"
	c.Start()
	c.AwaitHealthy()

	const ref, path = "dc1/redis/cache", "/v1/instances/dc1/redis/cache"
	port := testserver.ReservePort(t)
	c.RunInstance(ref, fmt.Sprintf("ports: {redis: %d}", port))
	runRedisCommand(t, c, ref, "set", "kept", "yes")
	run := getRedisRunID(t, c, ref)
	// replaced waits for another run of Redis, which must have the data and the port.
	replaced := func(why string) {
		t.Helper()
		testserver.WaitUntilNoError(t, "Redis runs again after "+why, func() error {
			inst := c.AwaitState(ref, model.StateRunning)
			url := harness.Get[map[string]string](c.API, path+"/outputs")["url"]
			out, err := exec.Command("redis-cli", "--no-auth-warning", "-u", url, "info", "server").Output()
			if err != nil || !strings.Contains(string(out), "run_id:") || strings.Contains(string(out), run) {
				return fmt.Errorf("%+v", inst.Status)
			}
			return nil
		})
		endpoints := c.AwaitState(ref, model.StateRunning).Status.Endpoints["redis"]
		if got := runRedisCommand(t, c, ref, "get", "kept"); got != "yes" || endpoints[0] != fmt.Sprint("127.0.0.1:", port) {
			t.Fatalf("after %s the key holds %q, at %v", why, got, endpoints)
		}
		run = getRedisRunID(t, c, ref)
	}
	job := func() *nomad.Job {
		t.Helper()
		jobs, _, err := agent.Client.Jobs().List(nil)
		if err != nil || len(jobs) != 1 {
			t.Fatalf("Nomad has %d jobs: %v", len(jobs), err)
		}
		job, _, err := agent.Client.Jobs().Info(jobs[0].ID, nil)
		if err != nil {
			t.Fatal(err)
		}
		return job
	}

	c.Must(http.MethodPost, path+"/restart", "")
	replaced("a restart")

	c.Must(http.MethodPatch, path, `{"options": {"memory_mb": 64}}`)
	replaced("a change")
	if got := runRedisCommand(t, c, ref, "config", "get", "maxmemory"); got != fmt.Sprint("maxmemory\n", 64<<20) {
		t.Errorf("after the change Redis has %q", got)
	}
	if logs := c.Must(http.MethodGet, path+"/logs", "").Body; !strings.Contains(logs, "Ready to accept connections") {
		t.Errorf("the logs are %q", logs)
	}

	for _, purge := range []bool{false, true} {
		if _, _, err := agent.Client.Jobs().Deregister(*job().ID, purge, nil); err != nil {
			t.Fatal(err)
		}
		replaced(fmt.Sprint("the job was stopped behind Regent's back, with purge ", purge))
	}

	secrets := func() []*nomad.VariableMetadata {
		listed, _, _ := agent.Client.Variables().PrefixList("nomad/jobs/", nil)
		return listed
	}
	version := *job().JobModifyIndex
	if _, err := agent.Client.Variables().Delete(secrets()[0].Path, nil); err != nil {
		t.Fatal(err)
	}
	testserver.WaitUntil(t, "the deleted secrets are put back", func() bool { return len(secrets()) == 1 && *job().JobModifyIndex > version })

	version = *job().JobModifyIndex
	agent.Kill()
	c.AwaitInstance(ref, "is unknown", func(i model.Instance) bool { return i.Status.State == model.StateUnknown })
	testserver.WaitUntil(t, "the location is unhealthy", func() bool { return c.Probe("/is_healthy/dc1") != nil })
	c.RunInstance("local/hello/web", "{}")
	if err := c.Probe("/is_healthy/local"); err != nil {
		t.Errorf("Nomad's outage reaches another location: %v", err)
	}
	agent.Start()
	c.AwaitHealthy()
	c.AwaitState(ref, model.StateRunning)
	if getRedisRunID(t, c, ref) != run || *job().JobModifyIndex != version {
		t.Error("Nomad's return restarted Redis, or rewrote its job")
	}

	c.Must(http.MethodDelete, path, "")
	c.AwaitGone(ref)
	c.RunInstance(ref, fmt.Sprintf("ports: {redis: %d}", port))
	replaced("the instance was deleted and created again")

	c.Must(http.MethodPut, "/v1/families/greedy", "workload: {command: [sleep, '600'], resources: {memory_mb: 100000}}")
	c.Must(http.MethodPut, "/v1/instances/dc1/greedy/one", "{}")
	c.AwaitInstance("dc1/greedy/one", "gives Nomad's reason", func(i model.Instance) bool {
		return strings.Contains(i.Status.Reason, "memory exhausted")
	})
	c.Must(http.MethodPut, "/v1/families/sharing", "workload: {command: [sleep, '600'], volumes: {all: {class: shared, size_mb: 1}}}")
	if r := c.Do(http.MethodPut, "/v1/instances/dc1/sharing/one", "{}"); r.Status != http.StatusUnprocessableEntity || !strings.Contains(r.Body, "no shared storage") {
		t.Errorf("a shared volume gets %d %s", r.Status, r.Body)
	}

	c.Must(http.MethodDelete, path+"?purge=true", "")
	testserver.WaitUntil(t, "the volume is destroyed", func() bool {
		volumes, _, err := agent.Client.HostVolumes().List(nil, nil)
		return err == nil && len(volumes) == 0
	})
}

func TestShippedDatabasesOnNomadExecDriver(t *testing.T) {
	t.Parallel()
	agent := testserver.StartNomad(t, testserver.NomadOptions{Exec: true})
	c := harness.NewCluster(t, nil).NewController("solo")
	c.Config.Locations = append(c.Config.Locations, fmt.Sprintf("{name: dc1, nomad: {address: %q}}", agent.URL))
	c.Start()
	c.AwaitHealthy()
	// Only the system's programs are in the chroot.
	for family, serverPattern := range map[string]string{"redis": "/usr/bin/redis-server", "postgres": "/usr/lib/postgresql/*/bin/postgres"} {
		t.Run(family, func(t *testing.T) {
			t.Parallel()
			if matches, _ := filepath.Glob(serverPattern); len(matches) == 0 {
				testserver.Skip(t, "%s is not installed", serverPattern)
			}
			server, ref, client := shippedServers[family], "dc1/"+family+"/db", c.As(t, c.Token)
			testserver.RequireProgram(t, server.program)
			// Nomad checks only the port, which opens before the server accepts requests.
			awaitResponse := func(request, expected string) {
				t.Helper()
				client.AwaitState(ref, model.StateRunning)
				testserver.WaitUntilNoError(t, request, func() error {
					if response, err := server.ask(getOutputs(client, ref), request); err != nil || !strings.Contains(response, expected) {
						return fmt.Errorf("the response is %q, expected %q: %w", response, expected, err)
					}
					return nil
				})
			}
			client.RunInstance(ref, "{}")
			for _, request := range server.write {
				awaitResponse(request, "")
			}
			harness.MustRun(t, c.Command("set", ref, server.change))
			awaitResponse(server.readChanged, server.changed)
			awaitResponse(server.read, persistedValue)
		})
	}
}

func TestOneFamilyOnEveryEngineAcrossFailover(t *testing.T) {
	t.Parallel()
	testserver.RequireProgram(t, "redis-server")
	agent := testserver.StartNomad(t, testserver.NomadOptions{})
	namespace := kubetest.Start(t).NewNamespace(t)
	site := harness.NewCluster(t, testserver.StartConsul(t, testserver.ConsulOptions{}))
	site.NewHost("edge").Start()
	for _, name := range []string{"ctl-1", "ctl-2"} {
		c := site.NewController(name)
		c.Config.Locations = append(c.Config.Locations, formatNomadLocation(agent), fmt.Sprintf("{name: prod, kubernetes: {kubeconfig: %q}}", namespace.Kubeconfig))
		c.Start()
	}
	leader := site.WaitForLeader()
	leader.AwaitHealthy()
	c := site.FindOtherController(leader)
	refs := []string{"edge/redis/cache", "dc1/redis/cache", "prod/redis/cache"}
	for _, ref := range refs {
		c.Must(http.MethodPut, "/v1/instances/"+ref, "{}")
	}
	// A Kubernetes endpoint cannot be dialled here, so its pod stands for the process.
	runs := func() []string {
		for _, ref := range refs {
			c.AwaitState(ref, model.StateRunning)
		}
		pod := namespace.Pods(t)[0]
		return []string{getRedisRunID(t, c, refs[0]), getRedisRunID(t, c, refs[1]), fmt.Sprint(pod.UID, pod.Status.ContainerStatuses[0].RestartCount)}
	}
	// change waits until the leader has acted on a patch to each instance.
	change := func(patch string) {
		for _, ref := range refs {
			c.Must(http.MethodPatch, "/v1/instances/"+ref, patch)
		}
		for _, ref := range refs {
			c.AwaitInstance(ref, "has taken the patch", func(i model.Instance) bool {
				return i.Status.Settled && i.Status.ObservedRevision >= i.Revision && i.Status.CurrentHash == i.Status.ExpectedHash
			})
		}
	}
	before := runs()

	leader.Kill()
	c.AwaitHealthy()
	change(`{"labels": {"leader": "second"}}`)
	if after := runs(); !reflect.DeepEqual(after, before) {
		t.Fatalf("failover restarted something: %q, then %q", before, after)
	}

	change(`{"options": {"memory_mb": 64}}`)
	for i, run := range runs() {
		if run == before[i] {
			t.Errorf("the new leader's change did not reach %s", refs[i])
		}
	}
}
