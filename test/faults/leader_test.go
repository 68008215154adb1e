package faults

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/test/harness"
)

func TestFrozenLeaderIsFencedOut(t *testing.T) {
	t.Parallel()
	r := startFixture(t, fixtureConfig{controllers: 2, hosts: []string{"a"}, lease: shortLease})
	const ordered, planned = "a/sleeper/ordered", "a/sleeper/planned"
	r.runSleeper(r.Controllers[0], ordered, 1)
	old := r.WaitForLeader()
	other := r.FindOtherController(old)

	// The leader freezes with a request to its host and a commit in flight.
	order := r.toHosts[old][0].delay(isHostWrite)
	other.Must(http.MethodPut, formatInstancePath(ordered), r.buildSleeperDocument(ordered, 2))
	order.awaitArrival("the order to the host")
	commit := r.toConsul[old].delay(isLeaderCommit)
	other.Must(http.MethodPut, formatInstancePath(planned), r.buildSleeperDocument(planned, 2))
	commit.awaitArrival("the leader's commit")
	resume := freezeProcess(old.Process)

	r.WaitForLeader(old).AwaitHealthy()
	current := map[string]replica{ordered: r.runSleeper(other, ordered, 3), planned: r.runSleeper(other, planned, 3)}
	if toHost, toStore := order.deliver(), commit.deliver(); toHost != http.StatusConflict || toStore != http.StatusConflict {
		t.Errorf("the deposed leader's writes got %d from the host and %d from Consul", toHost, toStore)
	}

	// This request waits in the kernel, so it is the first thing that the process sees.
	conn, err := net.Dial("tcp", old.MonitoringAddr)
	require.NoError(t, err)
	defer conn.Close()
	_, err = fmt.Fprint(conn, "GET /is_leader HTTP/1.0\r\n\r\n")
	require.NoError(t, err)
	resume()
	answer, err := bufio.NewReader(conn).ReadString('\n')
	if require.NoError(t, err); !strings.Contains(answer, " 503 ") {
		t.Errorf("/is_leader first answered %q", answer)
	}

	r.awaitManaged(old, "a")
	for ref, want := range current {
		r.expectNotRestarted(ref, want)
	}
	if violations, _ := r.audit.getViolations(); len(violations) > 0 {
		t.Error(violations)
	}
}

func TestPartitionedLeaderEndsItsOwnTerm(t *testing.T) {
	t.Parallel()
	r := startFixture(t, fixtureConfig{controllers: 2, hosts: []string{"a"}, lease: shortLease})
	want := r.runSleeper(r.Controllers[0], steady[0], 1)
	old := r.WaitForLeader()
	heal := r.toConsul[old].dropTraffic()
	if r.WaitForLeader(old); old.Probe("/is_leader") == nil {
		t.Error("two controllers say that they lead")
	}
	heal()
	r.awaitManaged(old, "a")
	r.expectNotRestarted(steady[0], want)
}

func TestSingleControllerOutlivesItsSessions(t *testing.T) {
	t.Parallel()
	r := startFixture(t, fixtureConfig{controllers: 1, hosts: []string{"a"}, lease: longLease, direct: true})
	c := r.Controllers[0]
	want := r.runSleeper(c, steady[0], 1)
	for range 3 {
		epoch := getStatus(c).Epoch
		require.NoError(t, destroySession(r.Consul.Client))
		testserver.WaitUntil(t, "a new term begins", func() bool { return getStatus(c).Epoch > epoch })
		c.AwaitHealthy()
		testserver.WaitUntil(t, "there is one session", func() bool { return r.countSessions() == 1 })
	}
	c.CLI("step-down")
	c.AwaitHealthy()
	if code := c.Stop(); code != 0 || r.countSessions() != 0 {
		t.Errorf("exit status %d, and %d sessions are left", code, r.countSessions())
	}
	r.expectNotRestarted(steady[0], want)
}

// startRequestLoop writes and reads through controllers until stop, and fails the test if a call does.
func startRequestLoop(t testing.TB, pause time.Duration, controllers ...*harness.Controller) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for i, c := range controllers {
		api := harness.NewAPI(t, c.URL, c.Token)
		api.HTTP.Transport = &http.Transport{}
		running.Go(func() {
			for n := 0; clock.Sleep(ctx, pause); n++ {
				for _, call := range [][2]string{{http.MethodPut, buildStoppedDocument(fmt.Sprint(n))}, {http.MethodGet, ""}} {
					if answer, err := api.Try(call[0], formatInstancePath(formatRegisterName(i)), call[1]); err != nil || answer.Status/100 != 2 {
						t.Errorf("%s on %s: %v %+v", call[0], c.Config.Name, err, answer)
						return
					}
				}
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// awaitLivenessConnections waits until every standby holds a connection to the leader.
func (r *fixture) awaitLivenessConnections(leader *harness.Controller) {
	r.t.Helper()
	testserver.WaitUntil(r.t, "the standbys watch the leader", func() bool {
		return int(sumMetric(leader, "regent_lock_standbys")) == len(r.Controllers)-1
	})
}

func TestCleanHandoverChangesTheLeaderOnce(t *testing.T) {
	t.Parallel()
	r := startFixture(t, fixtureConfig{controllers: 3, hosts: []string{"a"}, lease: longLease, direct: true})
	want := r.runSleeper(r.Controllers[0], steady[0], 1)
	for name, handOver := range map[string]func(old *harness.Controller){
		"SIGTERM":   func(old *harness.Controller) { old.Stop() },
		"kill -9":   func(old *harness.Controller) { old.Kill() },
		"step-down": func(old *harness.Controller) { r.FindOtherController(old).CLI("step-down") },
	} {
		old := r.WaitForLeader()
		a := r.FindOtherController(old)
		r.awaitLivenessConnections(old)
		before, stop := getStatus(a), startRequestLoop(t, 5*time.Millisecond, a, r.FindOtherController(old, a))
		handOver(old)
		next := r.WaitForLeader(old)
		r.awaitManaged(next, "a")
		stop()
		if !old.Running() {
			old.Start()
		}
		r.awaitLivenessConnections(next)
		after := getStatus(a)
		if after.Epoch != before.Epoch+1 || after.Leader != next.Config.Name || !after.LeaderSince.After(before.LeaderSince) {
			t.Errorf("%s: from %+v to %+v", name, before.Cluster, after.Cluster)
		}
		if len(after.Controllers) != 3 || len(after.Problems) > 0 {
			t.Errorf("%s: status shows %+v", name, after.Cluster)
		}
		testserver.WaitUntil(t, "each controller has one session", func() bool { return r.countSessions() == 3 })
	}
	r.expectNotRestarted(steady[0], want)
}

// expectNoFailover fails the test if the leader changes while during runs.
func (r *fixture) expectNoFailover(during func(leader *harness.Controller)) {
	r.t.Helper()
	leader := r.WaitForLeader()
	before := getStatus(leader).Epoch
	during(leader)
	if after := getStatus(leader).Epoch; after != before || leader.Probe("/is_leader") != nil {
		r.t.Errorf("a healthy leader was deposed: the epoch went from %d to %d", before, after)
	}
}

func TestWrongAdvertisedAddressDeposesNobody(t *testing.T) {
	t.Parallel()
	r := startFixture(t, fixtureConfig{controllers: 2, hosts: []string{"a"}, lease: longLease, direct: true, edit: func(c *harness.Controller) {
		// The first advertises a port that refuses, and the second the first's real one.
		c.Config.Monitoring["advertise"] = testserver.ReserveAddress(t)
		if first := c.Cluster.Controllers[0]; c != first {
			c.Config.Monitoring["advertise"] = first.MonitoringAddr
		}
	}})
	first, second := r.Controllers[0], r.Controllers[1]
	if r.WaitForLeader() != first {
		first.CLI("step-down")
	}
	r.expectNoFailover(func(*harness.Controller) { time.Sleep(2 * time.Second) })
	first.CLI("step-down")
	third := r.NewController("ctl-3")
	third.Config.Consul["lease"] = longLease
	third.Start()
	r.expectNoFailover(func(leader *harness.Controller) {
		if leader != second {
			t.Fatalf("%s leads", leader.Config.Name)
		}
		first.Kill()
		time.Sleep(2 * time.Second)
	})
}
