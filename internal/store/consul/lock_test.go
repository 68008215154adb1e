package consul

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

func TestLock(t *testing.T) {
	t.Parallel()
	server := testserver.StartConsul(t, testserver.ConsulOptions{})
	for name, test := range map[string]func(*testing.T, *election){
		"OneOfManyTakesOverFromASilentLeader": testOneTakesOver,
		"HeartbeatKeepsTheLock":               testHeartbeatKeepsTheLock,
		"DeadLeaderIsReplacedWithinItsLease":  testDeadLeader,
		"DeadProxyDeposesNobody":              testDeadProxy,
		"StepDownPassesTheLockOn":             testStepDown,
		"DestroyedSessionEndsTheLease":        testDestroyedSession,
		"ClusterReportsConfigConflicts":       testConfigConflicts,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, &election{t: t, server: server, prefix: name, lease: time.Minute, won: make(chan *lease, 16)})
		})
	}
}

// election is a set of locks on one prefix. By default the lease outlasts the
// test, so any takeover is by other means.
type election struct {
	t      *testing.T
	server *testserver.Consul
	prefix string
	lease  time.Duration
	won    chan *lease
}

// join starts a lock, whose name is unique to the test.
func (e *election) join(self model.Controller) *Lock {
	b, err := New(Config{Address: e.server.URL, Prefix: e.prefix, Lease: model.Duration(e.lease)})
	require.NoError(e.t, err)
	self.Name = e.prefix + "-" + self.Name
	l := NewLock(b, self, zap.NewNop(), nil)
	var running sync.WaitGroup
	running.Go(func() { l.Run(e.t.Context()) })
	e.t.Cleanup(running.Wait)
	testserver.WaitUntil(e.t, "the controller is listed", func() bool {
		pair, _, _ := e.server.Client.KV().Get(l.prefix+membersPrefix+l.id, nil)
		return pair != nil
	})
	return l
}

func (e *election) startCampaign(l *Lock) {
	go func() {
		if held, err := l.Acquire(e.t.Context()); err == nil {
			e.won <- held.(*lease)
		}
	}()
}

func (e *election) waitForLeader() *lease {
	e.t.Helper()
	select {
	case held := <-e.won:
		e.t.Cleanup(held.Release)
		return held
	case <-time.After(time.Minute / 2):
		e.t.Fatal("nobody won the lock")
		return nil
	}
}

func (e *election) expectNoLeader(d time.Duration) {
	e.t.Helper()
	select {
	case held := <-e.won:
		held.Release()
		e.t.Fatalf("%s won the lock", held.lock.self.Name)
	case <-time.After(d):
	}
}

func (e *election) acquireLock(l *Lock) *lease {
	e.startCampaign(l)
	return e.waitForLeader()
}

func (e *election) countSessions() (n int) {
	all, _, err := e.server.Client.Session().List(nil)
	require.NoError(e.t, err)
	for _, s := range all {
		if strings.Contains(s.Name, e.prefix) {
			n++
		}
	}
	return n
}

func waitForLeaseEnd(t *testing.T, held *lease, cause error) {
	t.Helper()
	testserver.WaitUntil(t, "the lease ends", func() bool { return !held.Held() })
	if got := context.Cause(held.ctx); !errors.Is(got, cause) {
		t.Fatalf("the lease ended with %v, want %v", got, cause)
	}
}

func testOneTakesOver(t *testing.T, e *election) {
	silent := e.acquireLock(e.join(model.Controller{Name: "silent"}))
	silent.cancel(errReleased)
	silent.workers.Wait()
	state, err := silent.lock.readLock(t.Context(), 0, 0)
	require.NoError(t, err)
	var standbys []*Lock
	for i := range 5 {
		standbys = append(standbys, e.join(model.Controller{Name: fmt.Sprint(i)}))
	}
	// A heartbeat that arrives at the last moment keeps the lock.
	_, err = runTransaction(t.Context(), silent.lock.lockClient, silent.lock.buildHeartbeatOp(silent.session, -1))
	require.NoError(t, err)
	if _, err = standbys[0].tryAcquire(t.Context(), state, reasonLeaderSilent); !errors.Is(err, store.ErrConflict) {
		t.Fatalf("a takeover past a new heartbeat gave %v", err)
	}
	state, err = silent.lock.readLock(t.Context(), 0, 0)
	require.NoError(t, err)
	var race sync.WaitGroup
	for _, l := range standbys {
		race.Go(func() {
			if held, err := l.tryAcquire(t.Context(), state, reasonLeaderSilent); err == nil {
				e.won <- held
			}
		})
	}
	race.Wait()
	e.waitForLeader()
	e.expectNoLeader(time.Millisecond)
	for _, token := range []string{silent.session, ""} {
		if err := silent.lock.Fenced(t.Context(), token, nil); !errors.Is(err, store.ErrNotLeader) {
			t.Errorf("a write fenced by %q gave %v", token, err)
		}
	}
}

func testHeartbeatKeepsTheLock(t *testing.T, e *election) {
	e.lease = 2 * time.Second
	held := e.acquireLock(e.join(model.Controller{Name: "a", Monitoring: testserver.ReserveAddress(t)}))
	e.startCampaign(e.join(model.Controller{Name: "b"}))
	e.expectNoLeader(e.lease + e.lease/2)
	if !held.Held() {
		t.Fatal(context.Cause(held.ctx))
	}
	held.cancel(errReleased)
	e.waitForLeader()
}

// acquireWithLivenessPort leads, and waits until a standby holds a connection to the
// monitoring port, which advertise may put behind something.
func (e *election) acquireWithLivenessPort(advertise func(*httptest.Server) *httptest.Server) (*Lock, *httptest.Server) {
	leader := e.join(model.Controller{Name: "leader"})
	attended := make(chan struct{}, 16)
	port := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		attended <- struct{}{}
		leader.ServeHTTP(w, r)
	}))
	e.t.Cleanup(port.Close)
	front := advertise(port)
	leader.Announce(model.Controller{Name: e.prefix, Monitoring: front.Listener.Addr().String()})
	e.acquireLock(leader)
	e.startCampaign(e.join(model.Controller{Name: "standby"}))
	<-attended
	e.expectNoLeader(200 * time.Millisecond)
	return leader, front
}

func testDeadLeader(_ *testing.T, e *election) {
	leader, port := e.acquireWithLivenessPort(func(port *httptest.Server) *httptest.Server { return port })
	port.Close()
	leader.liveness.close()
	e.waitForLeader()
}

func testDeadProxy(t *testing.T, e *election) {
	_, proxy := e.acquireWithLivenessPort(func(port *httptest.Server) *httptest.Server {
		target, err := url.Parse(port.URL)
		require.NoError(t, err)
		return httptest.NewServer(httputil.NewSingleHostReverseProxy(target))
	})
	require.NoError(t, proxy.Listener.Close())
	proxy.CloseClientConnections()
	e.expectNoLeader(2 * redialWindow)
}

func testStepDown(t *testing.T, e *election) {
	a := e.join(model.Controller{Name: "a"})
	if err := a.StepDown(t.Context()); !errors.Is(err, store.ErrNoLeader) {
		t.Fatalf("with no leader, got %v", err)
	}
	stepDown := func(held *lease, via *Lock) *lease {
		done := make(chan error)
		go func() { done <- via.StepDown(t.Context()) }()
		waitForLeaseEnd(t, held, store.ErrSteppedDown)
		held.Release()
		next := e.acquireLock(held.lock)
		require.NoError(t, <-done)
		return next
	}
	held := stepDown(e.acquireLock(a), a)
	b := e.join(model.Controller{Name: "b"})
	e.startCampaign(b)
	if held = stepDown(held, b); held.lock != b {
		t.Fatal("the controller that stepped down won again")
	}
	if held = stepDown(held, b); held.lock != a {
		t.Fatal("the lock did not come back")
	}
}

func testDestroyedSession(t *testing.T, e *election) {
	l := e.join(model.Controller{Name: "a"})
	for range 3 {
		held := e.acquireLock(l)
		_, err := e.server.Client.Session().Destroy(held.session, nil)
		require.NoError(t, err)
		waitForLeaseEnd(t, held, errLockLost)
		held.Release()
	}
	testserver.WaitUntil(t, "one session is left", func() bool { return e.countSessions() == 1 })
}

func testConfigConflicts(t *testing.T, e *election) {
	a := e.join(model.Controller{Name: "a", Version: "v1", Locations: []string{"x", "y"}})
	b := e.join(model.Controller{Name: "b", Version: "v2", Locations: []string{"y", "x"}})
	e.acquireLock(a)
	c, err := b.Cluster(t.Context())
	require.NoError(t, err)
	if len(c.Controllers) != 2 || !c.Controllers[0].Leader || c.Controllers[1].Leader || c.Controllers[1].Version != "v2" ||
		c.Leader != a.self.Name || c.LeaderSince.IsZero() || len(c.Problems) != 0 {
		t.Fatalf("got %+v", c)
	}
	b.Announce(model.Controller{Name: a.self.Name, Locations: []string{"x"}, Problems: []string{"its own trouble"}})
	testserver.WaitUntilNoError(t, "the problems are reported", func() error {
		c, err := b.Cluster(t.Context())
		require.NoError(t, err)
		for _, want := range []string{"two controllers are named", "different locations", "its own trouble"} {
			if !strings.Contains(strings.Join(c.Problems, "\n"), want) {
				return fmt.Errorf("%q lacks %q", c.Problems, want)
			}
		}
		return nil
	})
}

func TestRestartedControllerIsListedOnce(t *testing.T) {
	at := func(name string, joined, reported uint64, silent bool) memberStatus {
		return memberStatus{member{Name: name, Silent: silent, ID: fmt.Sprint(joined)}, joined, reported}
	}
	c := describeCluster(member{}, []memberStatus{at("a", 1, 5, false), at("a", 6, 9, false), at("b", 2, 3, true)})
	if len(c.Controllers) != 2 || len(c.Problems) != 1 || c.Problems[0] != "controller b has stopped reporting" {
		t.Errorf("got %+v", c)
	}
}

func TestHeartbeatTimerCountsOnlyHealthyReads(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		at           time.Duration
		delay        time.Duration
		beats        uint64
		wantTakeover time.Duration
	}{
		"undisturbed":          {at: -1, wantTakeover: 1500 * ms},
		"a heartbeat":          {at: 750 * ms, beats: 1, wantTakeover: 2500 * ms},
		"a slow read":          {at: 750 * ms, delay: 300 * ms, wantTakeover: 2800 * ms},
		"a slightly late read": {at: 750 * ms, delay: 100 * ms, wantTakeover: 1500 * ms},
	} {
		start, state, quiet := time.Now(), lockState{session: "s"}, &heartbeatTimer{lease: DefaultLease}
		now, wait := start, time.Duration(0)
		for !quiet.observe(state, wait, now) {
			if wait = quiet.computeWaitTime(now); now.Sub(start) == c.at {
				now, state.heartbeat = now.Add(c.delay), state.heartbeat+c.beats
			}
			now = now.Add(wait)
		}
		if got := now.Sub(start); got != c.wantTakeover {
			t.Errorf("%s: takeover after %v, want %v", name, got, c.wantTakeover)
		}
	}
}

// TestPolicy uses every right that a controller needs, over TLS with default deny.
func TestPolicy(t *testing.T) {
	t.Parallel()
	server := testserver.StartConsul(t, testserver.ConsulOptions{ACL: true, TLS: true})
	shipped, err := os.ReadFile("../../../configs/consul-policy.hcl")
	require.NoError(t, err)
	var tokens int
	open := func(rules string) *Backend {
		tokens++
		file := testserver.WriteFile(t, t.TempDir(), "token", server.NewToken(fmt.Sprint("policy-", tokens), rules))
		b, err := New(Config{Address: server.Addr, TokenFile: file, TLS: &TLS{CAFile: server.CA.CertFile}, Lease: model.Duration(time.Minute)})
		require.NoError(t, err)
		return b
	}
	use := func(b *Backend) error {
		l := NewLock(b, model.Controller{Name: "a"}, zap.NewNop(), nil)
		defer l.sessions.close(t.Context())
		if err := l.renewRegistration(t.Context(), new("")); err != nil {
			return err
		}
		held, err := l.tryAcquire(t.Context(), lockState{}, reasonFree)
		if err != nil {
			return err
		}
		defer held.Release()
		return b.Fenced(t.Context(), held.session, api.TxnOps{
			{Node: &api.NodeTxnOp{Verb: api.NodeSet, Node: api.Node{Node: "regent-id", Address: "127.0.0.1"}}},
			{Service: &api.ServiceTxnOp{Verb: api.ServiceSet, Node: "regent-id", Service: api.AgentService{ID: "one", Service: "regent"}}},
		})
	}
	full := open(string(shipped))
	require.NoError(t, use(full))
	for i, rules := 1, strings.Split(string(shipped), `"write"`); i < len(rules); i++ {
		weaker := strings.Join(rules[:i], `"write"`) + `"read"` + strings.Join(rules[i:], `"write"`)
		if err := use(open(weaker)); err == nil || !strings.Contains(err.Error(), "Permission denied") {
			t.Errorf("without rule %d of the policy, got %v", i, err)
		}
	}

	_, err = full.Do(t.Context(), store.Op{Verb: store.Set, Key: "head", Value: []byte("x")})
	require.NoError(t, err)
	blind := open(`key_prefix "other/" { policy = "write" }`)
	_, getErr := blind.Get(t.Context(), "head")
	_, waitErr := blind.Wait(t.Context(), "head", 0)
	_, listErr := blind.Do(t.Context(), store.Op{Verb: store.List})
	for _, err := range []error{getErr, waitErr, listErr} {
		if err == nil || !strings.Contains(err.Error(), "Permission denied") {
			t.Errorf("a read that the token may not make gave %v", err)
		}
	}

	stranger, err := New(Config{Address: server.Addr, TLS: &TLS{CAFile: testserver.NewCA(t).CertFile}})
	require.NoError(t, err)
	if _, err := stranger.Get(t.Context(), "head"); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("a server that another CA signed gave %v", err)
	}
}
