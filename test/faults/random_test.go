package faults

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

const (
	clients    = 6
	soakLength = 20 * time.Minute
)

// Steady instances are never touched. Churned ones are changed and deleted all the time.
var (
	steady  = []string{"a/sleeper/steady", "b/sleeper/steady"}
	churned = []string{"a/sleeper/churned", "b/sleeper/churned"}
)

func getSeed(t *testing.T) uint64 {
	fallback := "1"
	if soak {
		fallback = fmt.Sprint(rand.Uint32())
	}
	n, err := strconv.ParseUint(cmp.Or(os.Getenv("REGENT_SEED"), fallback), 10, 64)
	require.NoError(t, err)
	t.Logf("REGENT_SEED=%d", n)
	return n
}

// TestRandomFaults causes each fault once in a random order, or for a soak
// again and again and two at a time, while clients use every controller.
func TestRandomFaults(t *testing.T) {
	t.Parallel()
	seed := getSeed(t)
	r := startFixture(t, fixtureConfig{controllers: 3, hosts: []string{"a", "b"}, consul: testserver.ConsulOptions{Servers: 3}})
	first := r.Controllers[0]
	untouched := []replica{r.runSleeper(first, steady[0], 1), r.runSleeper(first, steady[1], 1)}
	for n := range registers {
		first.Must(http.MethodPut, formatInstancePath(formatRegisterName(n)), buildStoppedDocument(initialValue))
	}

	h := &history{t: t, began: time.Now()}
	stop := r.startLoad(h, seed)
	defer stop()
	n := &nemesis{r, rand.New(rand.NewPCG(seed, 0))}
	for round := 0; round == 0 || soak && time.Since(h.began) < soakLength && !t.Failed(); round++ {
		for _, i := range n.random.Perm(len(faults)) {
			n.injectFaults(faults[i], round%2 == 1)
		}
	}
	stop()

	r.awaitConvergence()
	for i, ref := range steady {
		r.expectNotRestarted(ref, untouched[i])
	}
	r.checkNothingLost(h)
	r.checkLinearizable(h)
	violations, checked := r.audit.getViolations()
	if len(violations) > 0 || checked == 0 {
		t.Errorf("of %d writes by leaders, these came from an ended term: %q", checked, violations)
	}
	t.Logf("%d requests checked, %d creates kept, %d writes by leaders audited, %d terms", len(h.resolveUnknownWrites()), len(h.created), checked, getStatus(first).Epoch)
}

func (r *fixture) newClient(h *history, seed uint64, id int) *client {
	return &client{
		history: h, id: id, random: rand.New(rand.NewPCG(seed, uint64(id)+1)), controllers: r.Controllers,
		// A short wait keeps a frozen controller from idling the clients.
		http: &http.Client{Timeout: 400 * time.Millisecond, Transport: &http.Transport{}},
	}
}

// startLoad runs the clients, the churn, and the watch for replicas that run twice.
func (r *fixture) startLoad(h *history, seed uint64) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	every := func(pause time.Duration, step func()) {
		running.Go(func() {
			for clock.Sleep(ctx, pause) {
				step()
			}
		})
	}
	for id := range clients {
		every(20*time.Millisecond, r.newClient(h, seed, id).sendRandomRequest)
	}
	for i, ref := range churned {
		c := r.newClient(h, seed, clients+i)
		every(100*time.Millisecond, func() {
			if c.random.IntN(8) == 0 {
				c.do(http.MethodDelete, ref, "", nil, nil)
			} else {
				c.do(http.MethodPut, ref, r.buildSleeperDocument(ref, c.random.IntN(1e6)), nil, nil)
			}
		})
	}
	every(50*time.Millisecond, func() {
		for ref, found := range r.listProcesses() {
			// A census is not instant, so the older process must still be there after it.
			if len(found) > 1 && slices.Equal(r.listProcesses()[ref], found) {
				r.t.Errorf("%s runs twice: %+v", ref, found)
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// awaitConvergence waits, with no new write, until what runs is what is stored.
func (r *fixture) awaitConvergence() {
	for _, c := range r.Controllers {
		c.AwaitReady()
	}
	r.WaitForLeader().AwaitHealthy()
	for _, ref := range slices.Concat(steady, churned) {
		testserver.WaitUntilNoError(r.t, ref+" converges", func() error {
			c := r.newClient(&history{t: r.t}, 0, 0)
			var inst model.Instance
			code, found := c.do(http.MethodGet, ref, "", nil, &inst), r.listProcesses()[ref]
			if code == http.StatusNotFound && len(found) == 0 {
				return nil
			}
			if code != http.StatusOK || inst.Status.State != model.StateRunning || !inst.Status.Settled ||
				len(found) != 1 || fmt.Sprint(found[0].version) != string(inst.Options["version"]) {
				return fmt.Errorf("status %d, options %s, %+v, processes %+v", code, inst.Options, inst.Status, found)
			}
			return nil
		})
	}
	if orphans := getStatus(r.Controllers[0]).Orphans; orphans != 0 {
		r.t.Errorf("there are %d orphans", orphans)
	}
}

func (r *fixture) checkNothingLost(h *history) {
	if len(h.created) == 0 {
		r.t.Error("no create was acknowledged")
	}
	for _, c := range r.Controllers {
		stored := map[string]bool{}
		for after, more := "", true; more; more = after != "" {
			page := harness.Get[model.List[model.Instance]](c.API, "/v1/instances?limit=10000&after="+after)
			for _, inst := range page.Items {
				stored[inst.Name] = true
			}
			after = page.Next
		}
		if lost := slices.DeleteFunc(slices.Clone(h.created), func(name string) bool { return stored[name] }); len(lost) > 0 {
			r.t.Errorf("%s lacks acknowledged instances: %.20q", c.Config.Name, lost)
		}
		for n := range registers {
			called := h.now()
			h.add(0, registerOperation{register: formatRegisterName(n), value: c.Instance(formatRegisterName(n)).Labels["value"]}, called)
		}
	}
}

func (r *fixture) checkLinearizable(h *history) {
	if result, info := h.checkLinearizability(); result != porcupine.Ok {
		file := filepath.Join(os.TempDir(), fmt.Sprintf("regent-history-%d.html", os.Getpid()))
		r.t.Errorf("the history is not known to be linearizable (%s); see %s", result, file)
		require.NoError(r.t, porcupine.VisualizePath(registerModel, info, file))
	}
}

// TestSuiteCatchesAMissingFence shows that the random run can fail: one of its
// faults, with its audit, exposes commits whose session check a proxy has stripped.
func TestSuiteCatchesAMissingFence(t *testing.T) {
	t.Parallel()
	r := startFixture(t, fixtureConfig{controllers: 2, hosts: []string{"a"}, lease: longLease})
	n := &nemesis{r, rand.New(rand.NewPCG(1, 0))}
	for range 3 {
		n.delayCommit()
	}
	if violations, _ := r.audit.getViolations(); len(violations) > 0 {
		t.Fatalf("with the fence in place: %q", violations)
	}
	for _, l := range r.toConsul {
		l.addRule(stripFence)
	}
	testserver.WaitUntil(t, "the audit catches a late write", func() bool {
		n.delayCommit()
		violations, _ := r.audit.getViolations()
		return len(violations) > 0
	})
	t.Log(r.audit.getViolations())
}
