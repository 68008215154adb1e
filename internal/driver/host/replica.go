//go:build linux

package host

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
	"github.com/regent-cp/regent/internal/driver/host/internal/logfile"
	"github.com/regent-cp/regent/internal/driver/host/internal/process"
	"github.com/regent-cp/regent/internal/driver/host/internal/sandbox"
	"github.com/regent-cp/regent/internal/driver/host/internal/statefile"
	"github.com/regent-cp/regent/internal/driver/host/internal/volume"
	"github.com/regent-cp/regent/model"
)

const defaultStopTimeout = 30 * time.Second

// replica supervises one slot: it keeps the workload running until stop is called.
type replica struct {
	host       *Host
	deployment *deployment
	index      int
	dir        string
	volumes    *volume.Set
	ports      map[string]int
	logFile    *logfile.File
	// spec keeps its WorkloadVersion. Fields that require no restart may change.
	spec atomic.Pointer[driver.Deployment]
	// ctx ends when the replica must stop, or the host is closing.
	ctx  context.Context
	stop context.CancelFunc

	// These fields are guarded by deployment.mu.
	status      driver.Replica
	usageSource *usageSource

	// These fields belong to the supervise goroutine, or to monitorReadiness while that runs.
	state              replicaState
	process            *process.Handle
	directoriesCreated bool
	// isStateLost is true if adopt found no usable run.json, so the replica may have untracked processes.
	isStateLost bool
	// passwdVersions identifies the machine's files over which the replica's were last mounted.
	passwdVersions sandbox.PasswdVersions
	// ownListeners caches, by port name, the sockets that the current process is known to own.
	ownListeners map[string]process.Listener
	// cpuCapAt is when the CPU cap applies to a replica that is still starting, or zero.
	cpuCapAt time.Time
	// probeError is the text of the latest published probe failure.
	probeError string
}

// newReplica requires d.mu.
func newReplica(d *deployment, index int) *replica {
	h, s := d.host, d.state.Slots[index]
	r := &replica{
		host: h, deployment: d, index: index, dir: h.dir.replicaDir(d.id, index), volumes: d.volumes, ports: s.Ports,
		logFile: h.logs.Register(d.id, h.dir.logFile(d.id, index)),
		state:   replicaState{WorkloadVersion: s.Current, BootID: h.bootID, Bind: h.cfg.bindAddress()},
	}
	r.spec.Store(d.state.findSpec(s.Current))
	r.ctx, r.stop = context.WithCancel(h.ctx)
	r.status = r.computeStatus()
	return r
}

func (r *replica) workload() *model.Workload { return r.spec.Load().Workload }

// adopt loads the state that an earlier daemon saved, and attaches to its process. It requires deployment.mu.
func (r *replica) adopt() error {
	var saved replicaState
	if err := statefile.Read(filepath.Join(r.dir, replicaStateFile), &saved); err != nil || saved.WorkloadVersion != r.state.WorkloadVersion {
		if filesystem.IgnoreNotExist(err) != nil {
			r.newLogger().Error("replica state is unreadable; restarting the replica", zap.Error(err))
		}
		r.isStateLost = true
		return nil
	}
	if saved.BootID == r.host.bootID {
		r.state = saved
	} else { // A power loss may have mixed two versions of the file, so none of its strings is used.
		r.state.Restarts, r.state.SetupDone = saved.Restarts, saved.SetupDone
	}
	if r.state.PID != 0 {
		p, err := process.Find(r.state.PID, r.state.StartTime)
		switch {
		case err != nil:
			return err
		case p == nil:
			r.recordExit(process.ExitStatus{})
		case p.HasExited():
			r.recordExit(p.Reap())
		default:
			r.process = p
			if len(r.state.Ports) != len(r.ports) { // Release 0.1.0 did not store them.
				r.persistState()
			}
			// A restart of the systemd unit may have disabled the controllers, which resets their counters.
			r.state.OOMKillBaseline = min(r.state.OOMKillBaseline, r.state.Processes.Cgroup.CountOOMKills())
			if err := r.host.cgroups.Ensure(r.state.Processes.Cgroup, r.workload().Resources); err != nil {
				r.newLogger().Warn("restoring the cgroup limits of an adopted replica failed", zap.Int("pid", p.PID()), zap.Error(err))
			}
		}
	}
	r.status, r.usageSource = r.computeStatus(), r.newUsageSource()
	return nil
}

// supervise returns when the replica has stopped, or the host is closing.
func (r *replica) supervise() {
	defer r.stop()
	if r.isStateLost {
		var err error
		if r.state.Processes, err = r.host.stopUntrackedProcesses(r.deployment.replicaKey(r.index), r.workload().Stop); err != nil && r.host.ctx.Err() == nil {
			r.newLogger().Warn("stopping a replica's untracked processes failed", zap.Error(err))
		}
	}
	for r.process != nil || r.startWithBackoff() {
		if !r.waitForExit() {
			r.process.Release()
			return
		}
		status := r.process.Reap()
		r.process = nil
		if r.ctx.Err() != nil && r.host.ctx.Err() == nil {
			break
		}
		r.recordExit(status)
	}
	if !r.killRemainingProcesses() {
		return
	}
	r.logFile.Trim(r.host.log)
	if err := r.host.cleanUpReplica(r.deployment.replicaKey(r.index), r.state.Processes.Cgroup); r.host.ctx.Err() != nil {
		return
	} else if err != nil {
		r.newLogger().Warn("replica cleanup failed", zap.String("directory", r.dir), zap.Error(err))
	}
	r.deployment.updateAndReconcile(func() { delete(r.deployment.replicas, r.index) })
}

// startWithBackoff retries until it has started a process. It returns false if r.ctx ends first.
func (r *replica) startWithBackoff() bool {
	for r.killRemainingProcesses() {
		if delay := r.state.computeRestartDelay(); delay > 0 && (!r.state.InSetup || !r.state.SetupDone) {
			r.publishStatus()
			r.persistState()
			clock.Sleep(r.ctx, delay)
		}
		if r.ctx.Err() != nil {
			return false
		}
		p, err := r.start()
		if err == nil {
			r.process = p
			if !r.state.InSetup && r.state.StartFailures > 0 {
				r.state.StartFailures, r.state.Reason = 0, ""
			}
			r.publishStatus()
			return true
		}
		if r.ctx.Err() == nil && err.Error() != r.state.Reason {
			r.newLogger().Warn("replica start failed", zap.Int("attempt", r.state.StartFailures+1), zap.Error(err))
		}
		r.state.PID, r.state.InSetup, r.state.Reason = 0, false, err.Error()
		r.state.StartFailures++
	}
	return false
}

// killRemainingProcesses retries until no process of the replica is left. It returns false if the host is closing.
func (r *replica) killRemainingProcesses() bool {
	const retryInterval = time.Second
	for {
		err := r.state.Processes.Kill(r.host.ctx)
		if err == nil || r.host.ctx.Err() != nil {
			return r.host.ctx.Err() == nil
		}
		r.newLogger().Error("killing a replica's remaining processes failed", zap.Duration("retry_in", retryInterval), zap.Error(err))
		clock.Sleep(r.host.ctx, retryInterval)
	}
}

// waitForExit monitors readiness until the process exits, and terminates the process
// when r.ctx ends. It returns false if the host closes before the process has exited.
func (r *replica) waitForExit() bool {
	defer r.scheduleCPUCap().Stop()
	monitorCtx, stopMonitor := context.WithCancel(r.ctx)
	var monitor sync.WaitGroup
	if !r.state.InSetup {
		monitor.Go(func() { r.monitorReadiness(monitorCtx) })
	}
	exited := r.process.Wait(r.ctx)
	stopMonitor()
	monitor.Wait()
	if exited || r.host.ctx.Err() != nil {
		return exited
	}
	return terminateProcess(r.host.ctx, r.process, r.workload().Stop, r.newLogger())
}

// terminateProcess sends the stop signal, and SIGKILL after the timeout. It returns false if ctx ends before p has exited.
func terminateProcess(ctx context.Context, p *process.Handle, stop model.Stop, log *zap.Logger) bool {
	signal, timeout := cmp.Or(unix.SignalNum(stop.Signal), unix.SIGTERM), stop.Timeout.Or(defaultStopTimeout)
	stopCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	p.Signal(signal)
	if exited := p.Wait(stopCtx); exited || ctx.Err() != nil {
		return exited
	}
	log.Warn("replica did not exit within stop.timeout; sending SIGKILL",
		zap.Int("pid", p.PID()), zap.String("signal", unix.SignalName(signal)), zap.Duration("timeout", timeout))
	p.Signal(unix.SIGKILL)
	return p.Wait(ctx)
}

// recordExit updates the state after an exit that the host did not request. It counts crashes.
func (r *replica) recordExit(status process.ExitStatus) {
	pid := r.state.PID
	r.state.PID, r.state.Ready, r.probeError = 0, false, ""
	reason := status.String()
	if !status.Success() && r.hasOOMKills() {
		reason = r.formatOOMReason()
	}
	switch {
	case !r.state.InSetup:
		r.state.Restarts++
		r.state.Crashes++
		r.state.Reason = "the process " + reason
	case status.Success():
		r.state.SetupDone = true
		return
	case !status.Known: // Setup runs again, to determine whether it succeeds.
		return
	default:
		r.state.StartFailures++
		r.state.Reason = "setup " + reason
	}
	r.newLogger().Warn("replica exited unexpectedly", zap.Int("pid", pid), zap.Int("restarts", r.state.Restarts), zap.String("reason", r.state.Reason))
}

// recordOOMKills reports descendants that the kernel killed while the main process keeps running.
func (r *replica) recordOOMKills() {
	if !r.hasOOMKills() {
		return
	}
	if reason := "one of its processes " + r.formatOOMReason(); reason != r.state.Reason {
		r.state.Reason = reason
		r.newLogger().Warn("a descendant of a replica was OOM-killed", zap.String("reason", reason))
		r.publishStatus()
		r.persistState()
	}
}

func (r *replica) hasOOMKills() bool {
	return r.state.Processes.Cgroup.CountOOMKills() > r.state.OOMKillBaseline
}

func (r *replica) formatOOMReason() string {
	return fmt.Sprintf("%s, at its limit of %d MiB", driver.OutOfMemory, r.workload().Resources.MemoryMB)
}

func (r *replica) saveState() error {
	r.state.Ports = r.ports
	return statefile.WriteNoSync(filepath.Join(r.dir, replicaStateFile), &r.state)
}

// persistState writes run.json and only logs an error. Use saveState when a
// failure must abort the operation, as when recording a new PID.
func (r *replica) persistState() {
	if err := filesystem.IgnoreNotExist(r.saveState()); err != nil {
		r.newLogger().Warn("saving a replica's state failed", zap.Error(err))
	}
}

func (r *replica) publishStatus() {
	status, source := r.computeStatus(), r.newUsageSource()
	r.deployment.updateAndReconcile(func() {
		if r.status.Phase == driver.Stopping {
			status.Phase = driver.Stopping
		}
		if r.status.PID != status.PID {
			r.usageSource = source
		}
		r.status = status
	})
}

func (r *replica) computeStatus() driver.Replica {
	s := driver.Replica{
		Index: r.index, WorkloadVersion: r.state.WorkloadVersion, Phase: driver.Starting, Restarts: r.state.Restarts,
		Node: r.host.nodeName, PID: r.state.PID, Reason: cmp.Or(r.probeError, r.state.Reason),
	}
	switch {
	case r.state.isFailed():
		s.Phase, s.Reason, s.Output = driver.Failed, r.state.Reason, r.logFile.ReadLastLines()
	case r.state.Ready:
		s.Phase = driver.Ready
	case r.state.InSetup && s.Reason == "":
		s.Reason = "setup is running"
	}
	if len(r.ports) > 0 {
		s.Endpoints = make(map[string]string, len(r.ports))
	}
	address := r.state.Bind
	if netip.MustParseAddr(address).IsUnspecified() {
		address = r.host.nodeName
	}
	for name, port := range r.ports {
		s.Endpoints[name] = net.JoinHostPort(cmp.Or(r.host.cfg.Advertise, address), strconv.Itoa(port))
	}
	return s
}

func (r *replica) newLogger() *zap.Logger {
	owner := r.spec.Load().Owner
	return r.host.log.With(zap.String("tenant", owner.Tenant), zap.Stringer("instance", owner), zap.Int("replica", r.index))
}
