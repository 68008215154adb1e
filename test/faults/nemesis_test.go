package faults

import (
	"math/rand/v2"
	"net/http"
	"slices"
	"syscall"
	"time"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/test/harness"
)

// fault breaks something, and returns the way to heal it.
type fault struct {
	name string
	// target keeps two faults from hitting the same kind of thing at once.
	target string
	begin  func(*nemesis) (heal func())
}

var faults = []fault{
	{"kill the leader", "controller", func(n *nemesis) func() { return killController(n.WaitForLeader()) }},
	{"kill a controller", "controller", func(n *nemesis) func() { return killController(pickRandom(n, n.Controllers)) }},
	{"freeze the leader", "controller", func(n *nemesis) func() { return freezeProcess(n.WaitForLeader().Process) }},
	{"stop the leader", "controller", func(n *nemesis) func() {
		c := n.WaitForLeader()
		c.Stop()
		return c.Launch
	}},
	{"cut the leader off from Consul", "controller", func(n *nemesis) func() { return n.toConsul[n.WaitForLeader()].dropTraffic() }},
	{"delay the leader's commit past its term", "controller", (*nemesis).delayCommit},
	{"delay the leader's order to a host past its term", "controller", func(n *nemesis) func() {
		c := n.WaitForLeader()
		order := pickRandom(n, n.toHosts[c]).delay(isHostWrite)
		receiveWithTimeout(2*time.Second, order.arrived)
		order.stop()
		_, _ = n.newAPI(c).Try(http.MethodPost, "/v1/leader/step-down", "")
		return order.release
	}},
	{"cut a host off", "host", func(n *nemesis) func() { return pickRandom(n, n.toHosts[n.WaitForLeader()]).dropTraffic() }},
	{"kill a host", "host", func(n *nemesis) func() {
		h := pickRandom(n, n.Hosts)
		h.Kill()
		return h.Start
	}},
	{"freeze a host", "host", func(n *nemesis) func() { return freezeProcess(pickRandom(n, n.Hosts).Process) }},
	{"kill Consul's leader", "consul", func(n *nemesis) func() {
		s := n.findRaftLeader()
		s.Kill()
		return func() {
			s.Start()
			s.AwaitReady()
		}
	}},
	{"freeze a Consul server", "consul", func(n *nemesis) func() { return freezeProcess(pickRandom(n, n.Consul.Servers).Process) }},
}

func killController(c *harness.Controller) (heal func()) {
	c.Kill()
	return c.Launch
}

func freezeProcess(p *testserver.Process) (heal func()) {
	p.Signal(syscall.SIGSTOP)
	return func() { p.Signal(syscall.SIGCONT) }
}

// nemesis causes faults. Its seed fixes their order, length and random
// targets; how they fall against the processes' own timing still varies.
type nemesis struct {
	*fixture
	random *rand.Rand
}

func pickRandom[T any](n *nemesis, among []T) T { return among[n.random.IntN(len(among))] }

// newAPI calls a controller that may never respond.
func (n *nemesis) newAPI(c *harness.Controller) *harness.API {
	a := harness.NewAPI(n.t, c.URL, c.Token)
	a.HTTP.Timeout = 2 * time.Second
	return a
}

func (n *nemesis) findRaftLeader() (leader *testserver.ConsulServer) {
	testserver.WaitUntil(n.t, "Consul has a leader", func() bool {
		addr, _ := n.Consul.Client.Status().Leader()
		i := slices.IndexFunc(n.Consul.Servers, func(s *testserver.ConsulServer) bool { return s.RaftAddr == addr })
		leader = n.Consul.Servers[max(i, 0)]
		return i >= 0
	})
	return leader
}

// delayCommit commits a leader's commit in the one gap where only the fence
// stops it: after the lock is lost, and before any other commit moves the head.
func (n *nemesis) delayCommit() (heal func()) {
	c := n.WaitForLeader()
	for _, other := range n.Controllers {
		if other != c {
			defer n.toConsul[other].delay(isCommit).release()
		}
	}
	commit := n.toConsul[c].delay(isLeaderCommit)
	defer commit.release()
	go func(body string) { _, _ = n.newAPI(c).Try(http.MethodPut, formatInstancePath(churned[0]), body) }(n.buildSleeperDocument(churned[0], n.random.IntN(1e6)))
	if _, ok := receiveWithTimeout(2*time.Second, commit.arrived); ok && destroySession(n.Consul.Client) == nil {
		commit.release()
		receiveWithTimeout(2*time.Second, commit.statuses)
	}
	return func() {}
}

// injectFaults causes a fault, then perhaps a second, and heals them after a while.
func (n *nemesis) injectFaults(first fault, overlap bool) {
	n.t.Log(time.Now().Format(time.TimeOnly), first.name)
	defer first.begin(n)()
	// The faults that look for the leader come first, as they need one.
	second := pickRandom(n, faults[len(faults)-4:])
	if overlap && second.target != first.target && first.target != "consul" {
		n.t.Log("  and", second.name)
		defer second.begin(n)()
	}
	// From well under a lease to well over.
	time.Sleep(time.Duration(300+n.random.IntN(2500)) * time.Millisecond)
}
