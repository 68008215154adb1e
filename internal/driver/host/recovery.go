//go:build linux

package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/regent-cp/regent/internal/driver/host/internal/allocator"
	"github.com/regent-cp/regent/internal/driver/host/internal/process"
	"github.com/regent-cp/regent/internal/driver/host/internal/statefile"
	"github.com/regent-cp/regent/model"
)

// corruptDeployment is a deployment whose state file cannot be decoded. Its replicas run on
// unsupervised. Watch omits it, so the leader applies or removes it, and that stops them first.
type corruptDeployment struct {
	// ports has an entry for each replica directory, by index. It is constant.
	ports map[int]map[string]int

	mu        sync.Mutex
	isStopped bool
}

// loadCorruptDeployment reserves the ports that the replicas' own state files list.
func (h *Host) loadCorruptDeployment(id string) *corruptDeployment {
	h.log.Error("deployment state is corrupt; its replicas run unsupervised until the leader applies it again",
		zap.String("id", id), zap.String("path", h.dir.deploymentFile(id)))
	d := &corruptDeployment{ports: map[int]map[string]int{}}
	entries, _ := os.ReadDir(h.dir.join("replicas", id)) // It is missing if no replica has started.
	for _, e := range entries {
		if index, err := strconv.Atoi(e.Name()); err == nil && index >= 0 {
			key := allocator.ReplicaKey{DeploymentID: id, Index: index}
			d.ports[index] = h.readReplicaState(key).Ports
			h.allocator.SetAllocation(key, model.Resources{}, d.ports[index])
		}
	}
	return d
}

// readReplicaState returns the zero value if run.json is missing or unreadable.
func (h *Host) readReplicaState(key allocator.ReplicaKey) (state replicaState) {
	if statefile.Read(filepath.Join(h.dir.replicaDir(key.DeploymentID, key.Index), replicaStateFile), &state) != nil {
		return replicaState{}
	}
	return state
}

// stopCorruptDeployment stops the replicas of a corrupt deployment, and returns
// their ports by index. It returns nil if id is not that of a corrupt deployment.
func (h *Host) stopCorruptDeployment(id string, stop model.Stop) (map[int]map[string]int, error) {
	h.mu.Lock()
	d := h.corruptDeployments[id]
	h.mu.Unlock()
	if d == nil {
		return nil, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.isStopped {
		return d.ports, nil
	}
	var group errgroup.Group
	for index := range d.ports {
		group.Go(func() error {
			key := allocator.ReplicaKey{DeploymentID: id, Index: index}
			set, err := h.stopUntrackedProcesses(key, stop)
			if err != nil {
				return err
			}
			return h.cleanUpReplica(key, set.Cgroup)
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("stop the replicas of deployment %s, whose state file is corrupt: %w", id, err)
	}
	d.isStopped = true
	return d.ports, nil
}

// removeCorruptDeployment does nothing if id is not that of a corrupt deployment.
func (h *Host) removeCorruptDeployment(id string) error {
	ports, err := h.stopCorruptDeployment(id, model.Stop{})
	if ports == nil {
		return err
	}
	if err := h.deleteDeploymentFiles(id); err != nil {
		return err
	}
	for index := range ports {
		h.allocator.SetAllocation(allocator.ReplicaKey{DeploymentID: id, Index: index}, model.Resources{}, nil)
	}
	h.unregisterCorruptDeployment(id)
	return nil
}

func (h *Host) unregisterCorruptDeployment(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.corruptDeployments, id)
}

// stopUntrackedProcesses stops the processes of a replica that cannot be adopted, and returns their set.
// The oldest gets the stop signal, since the others descend from it.
func (h *Host) stopUntrackedProcesses(key allocator.ReplicaKey, stop model.Stop) (set process.Set, err error) {
	if saved := h.readReplicaState(key); saved.BootID == h.bootID {
		set = saved.Processes
	} else if set, err = h.computeProcessSet(key); err != nil {
		return set, err
	}
	p, err := set.FindOldest()
	if p != nil {
		hasExited := terminateProcess(h.ctx, p, stop, h.log.With(zap.String("id", key.DeploymentID), zap.Int("replica", key.Index)))
		if !hasExited {
			p.Release()
			return set, errClosed
		}
		p.Reap()
	}
	return set, errors.Join(err, set.Kill(h.ctx))
}
