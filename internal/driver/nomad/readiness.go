package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/driver/probe"
	"github.com/regent-cp/regent/internal/driver/rollingupdate"
)

// checkReadsPerSecond caps the reads of native checks, whose results are not in the event stream.
const checkReadsPerSecond = 100

// nodeReportDelay is the interval at which a node sends changes of its tasks to the servers.
const nodeReportDelay = 200 * time.Millisecond

// probeTarget identifies the readiness check of one run of a task. Nomad's check runs at most once a
// second, so until it passes the driver also runs the same probe itself. The driver does not need to be
// able to reach the replica.
type probeTarget struct {
	allocation string
	restarts   uint64
	// startedAt is the task's start in Unix seconds by its node's clock, or 0 until Nomad reports it.
	startedAt int64
	// address is empty if the job no longer describes this allocation's check.
	address, path string
}

type probeResult struct {
	ready  bool
	reason string
}

// syncProbes starts and stops the deployment's probes and log reads, and updates its crash counters. wait
// is true while a result is pending that the next observation needs.
func (w *watch) syncProbes(ctx context.Context, id string, dep *deployment, now time.Time) (wait bool) {
	current := dep.currentAllocations()
	for _, a := range dep.allocations {
		p, checked := buildProbeTarget(a, dep.groups.live[a.replica], a == current[a.replica])
		if p != a.probeTarget {
			w.startProbe(ctx, id, a, p)
		}
		if !checked {
			a.probeResult = probeResult{ready: w.checkMinReadyTime(ctx, id, a, now)}
		}
		if !a.awaitingProbe {
			a.observeCrashes(now)
		}
		if source, f := dep.findFailure(a.replica, a, a.task); source == a && !f.at.Equal(a.outputAt) {
			w.fetchOutput(ctx, id, a, f)
		}
		wait = wait || a.awaitingProbe || a.awaitingOutput
	}
	return wait
}

// checkMinReadyTime reports whether a task with no check has run long enough to be
// ready. If it has not, the job is marked dirty when it will have.
func (w *watch) checkMinReadyTime(ctx context.Context, id string, a *allocation, now time.Time) (ready bool) {
	if !a.isRunning() {
		return false
	}
	readyAt := a.state().StartedAt.Add(rollingupdate.MinReadyTime + nodeReportDelay)
	if now.Before(readyAt) && !readyAt.Equal(a.minReadyAt) {
		a.minReadyAt = readyAt
		w.background.Go(func() {
			clock.Sleep(ctx, time.Until(readyAt))
			w.post(ctx, func() error {
				w.markDirty(id)
				return nil
			})
		})
	}
	return !now.Before(readyAt)
}

// buildProbeTarget returns the zero target if there is nothing to probe at present. checked is false if the
// workload has no check.
func buildProbeTarget(a *allocation, g *api.TaskGroup, current bool) (p probeTarget, checked bool) {
	described := g != nil && findMainTask(g).Name == a.task
	var service *api.Service
	if described {
		services := findMainTask(g).Services
		if len(services) == 0 || len(services[0].Checks) == 0 {
			return probeTarget{}, false
		}
		service = services[0]
	}
	if !current || a.isStopping() {
		return probeTarget{}, true
	}
	p = probeTarget{allocation: a.ID, restarts: a.state().Restarts}
	if described {
		p.address, p.path = a.endpoints()[service.PortLabel], service.Checks[0].Path
	}
	if a.isRunning() {
		p.startedAt = a.state().StartedAt.Unix()
		return p, true
	}
	// A node reports a start up to nodeReportDelay late. There is no need to wait for
	// that if only this task can be what listens on its newly assigned port.
	if described && p.restarts == 0 && len(g.Tasks) == 1 && len(g.Networks) > 0 && len(g.Networks[0].ReservedPorts) == 0 {
		return p, true
	}
	return probeTarget{}, true
}

func (w *watch) startProbe(ctx context.Context, id string, a *allocation, p probeTarget) {
	a.stopProbe()
	if p.allocation != a.probeTarget.allocation || p.restarts != a.probeTarget.restarts {
		a.probeResult = probeResult{}
	}
	// Without this wait, a new leader would see every replica as not ready for a moment.
	a.awaitingProbe = p != probeTarget{} && !w.synced
	a.probeTarget = p
	if p == (probeTarget{}) {
		return
	}
	probing, cancel := context.WithCancel(ctx)
	a.stopProbe = cancel
	last := a.probeResult
	w.background.Go(func() {
		w.runProbe(probing, p, last, func(v probeResult) {
			w.post(probing, func() error {
				if probing.Err() == nil {
					a.probeResult, a.awaitingProbe = v, false
					w.markDirty(id)
				}
				return nil
			})
		})
	})
}

// runProbe calls report with its first result and with each change, until ctx ends.
func (w *watch) runProbe(ctx context.Context, p probeTarget, last probeResult, report func(probeResult)) {
	var nativeAt time.Time
	began := time.Now()
	for first := true; ; first = false {
		now := last
		switch {
		case last.ready && p.startedAt == 0:
		case last.ready:
			if native, known := w.readNativeResult(ctx, p); known && !native.ready && !p.run(ctx) {
				now, began = native, time.Now()
			}
		case p.run(ctx):
			now = probeResult{ready: true}
		case p.startedAt != 0 && time.Since(nativeAt) >= checkInterval:
			now, _ = w.readNativeResult(ctx, p)
			nativeAt = time.Now()
		}
		if first || now != last {
			report(now)
		}
		last = now
		if !w.waitForNextProbe(ctx, now.ready, time.Since(began)) {
			return
		}
	}
}

// waitForNextProbe sleeps between two probes, and returns false if ctx has ended. While unready, the
// interval is unreadyFor/40, which adds little latency, and grows with the number of unready replicas, so
// that probes do not slow their start.
func (w *watch) waitForNextProbe(ctx context.Context, ready bool, unreadyFor time.Duration) bool {
	if ready {
		return clock.Sleep(ctx, checkInterval) && w.checkReadLimiter.Wait(ctx) == nil
	}
	unready := w.unreadyProbeCount.Add(1)
	defer w.unreadyProbeCount.Add(-1)
	return clock.Sleep(ctx, min(max(unreadyFor/40, time.Duration(unready)*5*time.Millisecond), checkInterval))
}

// readNativeResult reads the result of Nomad's check. It is not known if the node
// cannot be asked, or has not checked since the task started.
func (w *watch) readNativeResult(ctx context.Context, p probeTarget) (v probeResult, known bool) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	results, err := w.nodeClient.Allocations().Checks(p.allocation, queryOptions(ctx))
	if err != nil {
		return probeResult{}, false
	}
	for _, r := range results {
		switch {
		case r.Timestamp <= p.startedAt || r.Status == "pending":
			return probeResult{}, false
		case r.Status == "success":
		case r.StatusCode != 0: // The output is the service's own response, which may hold a secret.
			return probeResult{reason: fmt.Sprintf("readiness check failed: HTTP status %d", r.StatusCode)}, true
		case strings.Contains(r.Output, "connection refused"):
			return probeResult{reason: "readiness check failed: connection refused"}, true
		default:
			return probeResult{reason: "readiness check failed: no response"}, true
		}
	}
	known = len(results) > 0 || p.address == ""
	return probeResult{ready: known}, known
}

func (p probeTarget) run(ctx context.Context) bool {
	if p.address == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, checkInterval)
	defer cancel()
	return probe.Run(ctx, p.address, p.path) == nil
}

// waitUntilClosed waits until every endpoint refuses connections, or else for the whole timeout.
func waitUntilClosed(ctx context.Context, endpoints map[string]string, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if len(endpoints) == 0 {
		<-ctx.Done()
	}
	for _, address := range endpoints {
		for clock.Sleep(ctx, 100*time.Millisecond) && !errors.Is(probe.TCP(ctx, address), syscall.ECONNREFUSED) {
		}
	}
}

// fetchOutput reads a failed task's last output in the background. Only the first read delays the observation.
func (w *watch) fetchOutput(ctx context.Context, id string, a *allocation, f failure) {
	a.awaitingOutput = a.awaitingOutput || a.outputAt.IsZero()
	a.outputAt = f.at
	allocation := a.ID
	w.background.Go(func() {
		output := w.readLastOutput(ctx, allocation, f.task)
		w.post(ctx, func() error {
			a.output, a.awaitingOutput = cmp.Or(output, a.output), false
			w.markDirty(id)
			return nil
		})
	})
}
