//go:build linux

package host

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/driver/host/internal/allocator"
	"github.com/regent-cp/regent/internal/driver/host/internal/process"
	"github.com/regent-cp/regent/internal/driver/probe"
	"github.com/regent-cp/regent/internal/driver/rollingupdate"
	"github.com/regent-cp/regent/model"
)

const (
	probeTimeout = 5 * time.Second
	// failureThreshold is the number of consecutive failed probes that makes a ready replica unready.
	failureThreshold   = 3
	probeRetryInterval = 250 * time.Millisecond
)

// probeCounts counts the replicas that are being probed. Intervals grow with the
// counts, which bounds a host's total cost of probing; see BenchmarkFullHost.
type probeCounts struct{ unready, network, command atomic.Int64 }

// monitorReadiness keeps r.state.Ready up to date until ctx ends.
func (r *replica) monitorReadiness(ctx context.Context) {
	r.ownListeners = map[string]process.Listener{}
	for (r.state.Ready || r.waitUntilReady(ctx)) && r.waitUntilUnready(ctx) {
	}
}

// waitUntilReady probes at an interval that grows with the elapsed time. It returns false if ctx ends or the process exits.
func (r *replica) waitUntilReady(ctx context.Context) bool {
	if r.workload().Check == nil && !clock.Sleep(ctx, rollingupdate.MinReadyTime) {
		return false
	}
	unreadyCount := &r.host.probeCounts.unready
	unreadyCount.Add(1)
	defer unreadyCount.Add(-1)
	for start := time.Now(); ; {
		probeStart := time.Now()
		ranCommand, err := r.runProbe(ctx)
		if ctx.Err() != nil || r.process.HasExited() {
			return false
		}
		if err == nil {
			r.cpuCapAt = time.Time{}
			r.applyCPUCap(r.state.Processes.Cgroup)
			r.setReadiness(nil)
			return true
		}
		elapsed := time.Since(start)
		if elapsed > time.Second && r.probeError != err.Error() { // Failures in the first second are expected, and are not published.
			r.probeError = err.Error()
			r.publishStatus()
		}
		interval := max(min(elapsed/200, 2*time.Second), time.Duration(unreadyCount.Load())*time.Millisecond)
		if ranCommand {
			interval = max(interval, min(elapsed/20+time.Since(probeStart), 2*time.Second))
		}
		if !clock.Sleep(ctx, interval) {
			return false
		}
	}
}

// waitUntilUnready probes a ready replica, and resets its crash count after
// rollingupdate.CrashResetTime. It returns false if ctx ends.
func (r *replica) waitUntilUnready(ctx context.Context) bool {
	count, minInterval, intervalPerReplica := &r.host.probeCounts.network, 2*time.Second, 30*time.Millisecond
	if c := r.workload().Check; c != nil && len(c.Command) > 0 {
		count, minInterval, intervalPerReplica = &r.host.probeCounts.command, 5*time.Second, 300*time.Millisecond
	}
	count.Add(1)
	defer count.Add(-1)
	crashResetAt := time.Now().Add(rollingupdate.CrashResetTime)
	for failureCount := 0; ; {
		interval := jitterInterval(max(minInterval, time.Duration(count.Load())*intervalPerReplica))
		if failureCount > 0 {
			interval = probeRetryInterval
		} else if r.state.Crashes > 0 {
			interval = time.Until(crashResetAt)
		}
		if !clock.Sleep(ctx, interval) {
			return false
		}
		r.remountPasswd()
		r.recordOOMKills()
		_, err := r.runProbe(ctx)
		switch failureCount++; {
		case ctx.Err() != nil:
			return false
		case err != nil && failureCount == failureThreshold:
			r.setReadiness(err)
			return true
		case err != nil:
			continue
		case r.state.Crashes > 0:
			r.state.Crashes = 0
			r.setReadiness(nil)
		}
		failureCount = 0
	}
}

// jitterInterval varies an interval by up to 25%, and aligns its end so that one
// timer wake-up serves many replicas; see idle-%cpu in BenchmarkFullHost.
func jitterInterval(interval time.Duration) time.Duration {
	const timerAlignment = 500 * time.Millisecond
	return time.Until(time.Now().Add(interval*3/4 + rand.N(interval/2)).Round(timerAlignment))
}

// setReadiness marks the replica as ready if probeErr is nil, and otherwise as unready.
func (r *replica) setReadiness(probeErr error) {
	r.state.Ready, r.probeError = probeErr == nil, ""
	if probeErr != nil {
		r.probeError = probeErr.Error()
	}
	r.publishStatus()
	r.persistState()
}

// runProbe returns why the replica is not ready. The error never quotes the replica's output, which may contain secrets.
func (r *replica) runProbe(ctx context.Context) (ranCommand bool, err error) {
	w := r.workload()
	if err := cmp.Or(r.volumes.VerifyDirectories(w, r.index), r.verifyListeners()); err != nil || w.Check == nil {
		return false, err
	}
	if ranCommand, err = r.runCheck(ctx, w); err == nil && !r.state.Ready {
		err = r.verifyListeners() // Another program may have started to listen during the check.
	}
	return ranCommand, err
}

// verifyListeners fails if a socket that is not the replica's listens on one of its ports.
func (r *replica) verifyListeners() error {
	for _, name := range slices.Sorted(maps.Keys(r.ports)) {
		listener, found := process.FindListener(r.getProbeAddress(name))
		if !found || listener == r.ownListeners[name] {
			continue
		}
		if !r.state.Processes.OwnsListener(listener, r.volumes.UID(), r.state.PID) {
			return allocator.NewPortInUseError(r.ports[name])
		}
		r.ownListeners[name] = listener
	}
	return nil
}

func (r *replica) runCheck(ctx context.Context, w *model.Workload) (ranCommand bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	switch c := w.Check; {
	case len(c.Command) == 0:
		return false, probe.Run(ctx, r.getProbeAddress(c.Port).String(), c.Path)
	case c.Port != "" && !r.state.Ready: // Polling the port costs far less than starting a process.
		if err := probe.TCP(ctx, r.getProbeAddress(c.Port).String()); err != nil {
			return false, err
		}
	}
	return true, r.runCommandProbe(ctx, w.Check.Command)
}

func (r *replica) getProbeAddress(portName string) netip.AddrPort {
	addr := netip.MustParseAddr(r.state.Bind)
	if addr.IsUnspecified() && addr.Is4() {
		addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	} else if addr.IsUnspecified() {
		addr = netip.IPv6Loopback()
	}
	return netip.AddrPortFrom(addr, uint16(r.ports[portName]))
}

// runCommandProbe runs args as a process of the replica, and discards its output.
func (r *replica) runCommandProbe(ctx context.Context, args []model.Text) error {
	var p *process.Handle
	err := r.host.withLaunchSlot(ctx, func() (err error) {
		p, err = r.newLauncher().launch(launchRequest{args: args})
		return err
	})
	if err != nil {
		return fmt.Errorf("start the check command: %w", err)
	}
	if status, exited := p.WaitAndKillGroup(ctx); !exited {
		return fmt.Errorf("the check did not exit within %s", probeTimeout)
	} else if !status.Success() {
		return fmt.Errorf("the check %s", status)
	}
	return nil
}
