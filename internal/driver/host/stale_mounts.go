//go:build linux

package host

import (
	"github.com/prometheus/procfs"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver/host/internal/process"
	"github.com/regent-cp/regent/internal/driver/host/internal/sandbox"
)

// detachStaleMounts removes the file systems that the machine unmounts from the replicas' namespaces, until the host closes.
func (h *Host) detachStaleMounts() {
	err := sandbox.WatchMounts(h.ctx, func(machineMounts []*procfs.MountInfo) {
		for _, r := range h.listReplicas() {
			if err := r.detachStaleMounts(machineMounts); err != nil {
				r.newLogger().Warn("detaching unmounted file systems from a replica failed", zap.Error(err))
			}
		}
	})
	if err != nil {
		h.log.Warn("watching the machine's mounts failed", zap.Error(err))
	}
}

func (h *Host) listReplicas() (replicas []*replica) {
	for _, d := range h.listDeployments() {
		d.mu.Lock()
		for _, r := range d.replicas {
			replicas = append(replicas, r)
		}
		d.mu.Unlock()
	}
	return replicas
}

// detachStaleMounts reads run.json, because r.state belongs to the supervise goroutine.
func (r *replica) detachStaleMounts(machineMounts []*procfs.MountInfo) error {
	state := r.host.readReplicaState(r.deployment.replicaKey(r.index))
	if state.BootID != r.host.bootID || state.PID == 0 || !state.HasMountNamespace {
		return nil
	}
	p, err := process.Find(state.PID, state.StartTime)
	if p == nil {
		return err
	}
	defer p.Release()
	if err := sandbox.DetachStaleMounts(p, machineMounts, r.volumes.ListReplicaPaths(r.workload(), r.index)); !p.HasExited() {
		return err
	}
	return nil
}
