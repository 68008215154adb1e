//go:build linux

package host

import (
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver/host/internal/cgroup"
	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
)

// A starting replica has only its CPU weight, because a small cap multiplies the time that a
// program takes to start. The cap applies once it is ready, or after Host.startupTimeout.

// setStartupCPUCap removes the cap before a start, unless r.cpuCapAt has passed. Only readiness
// resets that time, so a replica that keeps crashing before it is ready gains no CPU from that.
func (r *replica) setStartupCPUCap() error {
	if r.cpuCapAt.IsZero() {
		r.cpuCapAt = time.Now().Add(r.host.startupTimeout)
	}
	if time.Now().Before(r.cpuCapAt) {
		return r.state.Processes.Cgroup.SetCPUCap(0)
	}
	return r.state.Processes.Cgroup.SetCPUCap(r.workload().Resources.CPU)
}

// scheduleCPUCap applies the cap at r.cpuCapAt, which for an adopted process is immediately, unless the timer is stopped.
func (r *replica) scheduleCPUCap() *time.Timer {
	group := r.state.Processes.Cgroup
	return time.AfterFunc(time.Until(r.cpuCapAt), func() { r.host.startTask(func() { r.applyCPUCap(group) }) })
}

// applyCPUCap may be called from any goroutine.
func (r *replica) applyCPUCap(group cgroup.Group) {
	cores := r.workload().Resources.CPU
	if err := filesystem.IgnoreNotExist(group.SetCPUCap(cores)); err != nil {
		r.newLogger().Error("setting a replica's CPU cap failed", zap.Float64("cpu", cores), zap.Error(err))
	}
}
