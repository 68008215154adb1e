package faults

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

var soak = os.Getenv("REGENT_SOAK") != ""

const (
	// longLease outlasts a test, so a takeover has to come by other means, and a
	// slow machine causes none.
	longLease = "1m"
	// shortLease is for tests that wait one out, and need the leader to last until then.
	shortLease = "4s"
)

// sleeperFamily's replicas show in the process table which instance and version they
// are. sleep adds its arguments up.
const sleeperFamily = `
options:
  mark: {type: string}
  version: {type: integer}
workload:
  command: [sleep, "7200", "${options.mark}", "0.${options.version}"]
  resources: {cpu: 0.1, memory_mb: 16}
  stop: {timeout: 2s}
`

// fixtureConfig describes an installation.
type fixtureConfig struct {
	controllers int
	hosts       []string
	consul      testserver.ConsulOptions
	// lease is empty for the default.
	lease string
	// direct leaves the proxies out.
	direct bool
	// edit changes a controller's config before it starts.
	edit func(*harness.Controller)
}

// fixture is an installation whose controllers reach Consul and the hosts through proxies.
type fixture struct {
	*harness.Cluster
	t        testing.TB
	toConsul map[*harness.Controller]*faultProxy
	toHosts  map[*harness.Controller][]*faultProxy
	audit    *fenceAudit
	// marks holds the mark of each sleeper, by its instance's name.
	marks sync.Map
}

func newFixture(t testing.TB, consul *testserver.Consul) *fixture {
	return &fixture{
		Cluster: harness.NewCluster(t, consul), t: t, audit: &fenceAudit{epochs: map[string]uint64{}},
		toConsul: map[*harness.Controller]*faultProxy{}, toHosts: map[*harness.Controller][]*faultProxy{},
	}
}

// startFixture runs an installation that has the sleeper family, and a healthy leader.
func startFixture(t testing.TB, s fixtureConfig) *fixture {
	t.Helper()
	r := newFixture(t, testserver.StartConsul(t, s.consul))
	for _, name := range s.hosts {
		r.NewHost(name).Start()
	}
	for i := range s.controllers {
		c := r.NewController(fmt.Sprint("ctl-", i+1))
		if s.lease != "" {
			c.Config.Consul["lease"] = s.lease
		}
		if !s.direct {
			r.connect(c, i)
		}
		if s.edit != nil {
			s.edit(c)
		}
		c.Launch()
	}
	for _, c := range r.Controllers {
		c.AwaitReady()
	}
	r.WaitForLeader().AwaitHealthy()
	r.Controllers[0].Must(http.MethodPut, "/v1/families/sleeper", sleeperFamily)
	return r
}

// connect routes the nth controller through proxies. Each prefers a Consul server of its own.
func (r *fixture) connect(c *harness.Controller, n int) {
	var servers []string
	for i := range r.Consul.Servers {
		servers = append(servers, r.Consul.Servers[(n+i)%len(r.Consul.Servers)].Addr)
	}
	r.toConsul[c] = newFaultProxy(r.t, r.audit.newConsulRule(c.Config.Name), servers...)
	c.Config.Consul["address"], c.Config.Locations = r.toConsul[c].addr, nil
	for _, h := range r.Hosts {
		l := newFaultProxy(r.t, r.audit.newHostRule(h.Name), h.Addr)
		r.toHosts[c] = append(r.toHosts[c], l)
		c.Config.Locations = append(c.Config.Locations, harness.HostLocation(h.Name, l.addr))
	}
}

func formatInstancePath(ref string) string { return "/v1/instances/" + ref }

// buildSleeperDocument is the document of a sleeper at a version.
func (r *fixture) buildSleeperDocument(ref string, version int) string {
	mark, _ := r.marks.LoadOrStore(ref, fmt.Sprintf("0.%018d", rand.Int64N(1e18)))
	return fmt.Sprintf(`{"options": {"mark": %q, "version": %d}}`, mark, version)
}

// replica is a sleeper's process, as the kernel shows it.
type replica struct{ pid, version int }

// listProcesses finds this fixture's sleepers in the process table, by their instances' names.
func (r *fixture) listProcesses() map[string][]replica {
	procs, err := procfs.AllProcs()
	if err != nil {
		r.t.Error(err)
	}
	byMark := map[string][]replica{}
	for _, p := range procs {
		if args, _ := p.CmdLine(); len(args) == 4 && filepath.Base(args[0]) == "sleep" {
			version, _ := strconv.Atoi(strings.TrimPrefix(args[3], "0."))
			byMark[args[2]] = append(byMark[args[2]], replica{p.PID, version})
		}
	}
	found := map[string][]replica{}
	for ref, mark := range r.marks.Range {
		found[ref.(string)] = byMark[mark.(string)]
	}
	return found
}

// runSleeper makes a sleeper runSleeper at a version, and returns its process.
func (r *fixture) runSleeper(c *harness.Controller, ref string, version int) replica {
	r.t.Helper()
	c.RunInstance(ref, r.buildSleeperDocument(ref, version))
	return r.awaitReplica(ref, version)
}

func (r *fixture) awaitReplica(ref string, version int) replica {
	r.t.Helper()
	var found []replica
	testserver.WaitUntilNoError(r.t, fmt.Sprintf("%s runs once, at version %d", ref, version), func() error {
		if found = r.listProcesses()[ref]; len(found) != 1 || found[0].version != version {
			return fmt.Errorf("its processes are %+v", found)
		}
		return nil
	})
	return found[0]
}

func (r *fixture) expectNotRestarted(ref string, want replica) {
	r.t.Helper()
	if found := r.listProcesses()[ref]; !slices.Equal(found, []replica{want}) {
		r.t.Errorf("%s ran as %+v, and now as %+v", ref, want, found)
	}
}

// awaitManaged waits until a leader has seen to a new instance, and so to all before it.
func (r *fixture) awaitManaged(c *harness.Controller, location string) {
	r.t.Helper()
	c.AwaitReady()
	r.runSleeper(c, fmt.Sprintf("%s/sleeper/probe-%d", location, rand.Uint32()), 1)
}

func getStatus(c *harness.Controller) model.Status {
	return harness.Get[model.Status](c.API, "/v1/status")
}

// sumMetric adds up a controller's series of one name.
func sumMetric(c *harness.Controller, name string) (sum float64) {
	for _, m := range regexp.MustCompile(`(?m)^`+name+`(?:\{.*\})? (\S+)$`).FindAllStringSubmatch(c.Metrics(), -1) {
		value, _ := strconv.ParseFloat(m[1], 64)
		sum += value
	}
	return sum
}

// destroySession ends the session that holds the lock, as an operator might.
func destroySession(consul *api.Client) error {
	lock, _, err := consul.KV().Get(leaderKey, nil)
	if err == nil && (lock == nil || lock.Session == "") {
		err = fmt.Errorf("nobody holds %s", leaderKey)
	}
	if err == nil {
		_, err = consul.Session().Destroy(lock.Session, nil)
	}
	return err
}

func (r *fixture) countSessions() int {
	all, _, err := r.Consul.Client.Session().List(nil)
	require.NoError(r.t, err)
	return len(all)
}

// buildStoppedDocument is the document of an instance that never runs, and only holds a value.
func buildStoppedDocument(value string) string {
	return fmt.Sprintf(`{"active": false, "options": {"mark": "0", "version": 0}, "labels": {"value": %q}}`, value)
}
