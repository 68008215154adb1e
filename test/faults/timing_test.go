package faults

import (
	"fmt"
	"net/http"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/test/harness"
)

func reportTimes(b *testing.B, name string, times []time.Duration) {
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[len(times)/2].Seconds()*1000, name+"-median-ms")
	b.ReportMetric(times[len(times)-1].Seconds()*1000, name+"-max-ms")
}

// pollUntil is tighter than the tests' waits, whose pauses would show in the figures.
func pollUntil(b *testing.B, done func() bool) {
	for began := time.Now(); !done(); time.Sleep(500 * time.Microsecond) {
		if time.Since(began) > testserver.DefaultTimeout {
			b.Fatal("timed out")
		}
	}
}

func (r *fixture) hasStandbyTakenOver(old *harness.Controller) bool {
	return slices.ContainsFunc(r.Controllers, func(c *harness.Controller) bool { return c != old && c.Probe("/is_leader") == nil })
}

// BenchmarkTakeover times from a fault until a standby's /is_leader is 200, with default settings.
func BenchmarkTakeover(b *testing.B) {
	end := func(signal syscall.Signal) func(*fixture, *harness.Controller) func() {
		return func(_ *fixture, c *harness.Controller) func() {
			c.Signal(signal)
			return func() {
				c.Wait()
				c.Start()
			}
		}
	}
	for _, f := range []struct {
		name  string
		begin func(*fixture, *harness.Controller) (heal func())
	}{
		{"step-down", func(r *fixture, c *harness.Controller) func() {
			r.FindOtherController(c).Must(http.MethodPost, "/v1/leader/step-down", "")
			return func() {}
		}},
		{"SIGTERM", end(syscall.SIGTERM)},
		{"SIGKILL", end(syscall.SIGKILL)},
		{"SIGSTOP", func(_ *fixture, c *harness.Controller) func() { return freezeProcess(c.Process) }},
		{"dropped", func(r *fixture, c *harness.Controller) func() { return r.toConsul[c].dropTraffic() }},
	} {
		b.Run(f.name, func(b *testing.B) {
			r := startFixture(b, fixtureConfig{controllers: 3, hosts: []string{"a"}, direct: f.name != "dropped"})
			var times []time.Duration
			for b.Loop() {
				old := r.WaitForLeader()
				r.awaitLivenessConnections(old)
				// The fault falls at each phase of the heartbeat in turn.
				time.Sleep(time.Duration(len(times)*37%250) * time.Millisecond)
				began := time.Now()
				heal := f.begin(r, old)
				pollUntil(b, func() bool { return r.hasStandbyTakenOver(old) })
				times = append(times, time.Since(began))
				heal()
			}
			reportTimes(b, "takeover", times)
		})
	}
}

// BenchmarkFirstChange times from a takeover until the new leader has started
// a new instance's process, with 10,000 instances stored.
func BenchmarkFirstChange(b *testing.B) {
	r := startFixture(b, fixtureConfig{controllers: 3, hosts: []string{"a"}, direct: true})
	var creates errgroup.Group
	creates.SetLimit(32)
	api := harness.NewAPI(b, r.Controllers[0].URL, r.AdminToken)
	api.HTTP.Transport = &http.Transport{MaxIdleConnsPerHost: 32}
	for n := range 10_000 {
		creates.Go(func() error {
			answer, err := api.Try(http.MethodPut, formatInstancePath(formatRegisterName(n)), buildStoppedDocument("stored"))
			if err == nil && answer.Status != http.StatusCreated {
				err = fmt.Errorf("%d %s", answer.Status, answer.Body)
			}
			return err
		})
	}
	require.NoError(b, creates.Wait())
	var times []time.Duration
	for b.Loop() {
		old, ref := r.WaitForLeader(), fmt.Sprint("a/sleeper/z-", len(times))
		r.awaitLivenessConnections(old)
		old.Kill()
		pollUntil(b, func() bool { return r.hasStandbyTakenOver(old) })
		began := time.Now()
		r.FindOtherController(old).Must(http.MethodPut, formatInstancePath(ref), r.buildSleeperDocument(ref, 1))
		pollUntil(b, func() bool { return len(r.listProcesses()[ref]) == 1 })
		times = append(times, time.Since(began))
		old.Start()
	}
	reportTimes(b, "change", times)
}

// TestSaturatedLeaderKeepsTheLock runs clients flat out beside a busy loop on
// every core, for ten minutes in a soak. Otherwise it checks only that this
// still works, as other tests share the machine.
func TestSaturatedLeaderKeepsTheLock(t *testing.T) {
	length, lease := 10*time.Minute, ""
	if !soak {
		length, lease = time.Second, longLease
	}
	r := startFixture(t, fixtureConfig{controllers: 3, hosts: []string{"a"}, lease: lease, direct: true})
	r.expectNoFailover(func(*harness.Controller) {
		for range runtime.NumCPU() {
			defer testserver.Start(t, exec.Command("sh", "-c", "while :; do :; done")).Kill()
		}
		defer startRequestLoop(t, 0, slices.Repeat(r.Controllers, 16)...)()
		time.Sleep(length)
	})
}
