//go:build linux

package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/host/internal/allocator"
	"github.com/regent-cp/regent/internal/driver/host/internal/statefile"
	"github.com/regent-cp/regent/internal/driver/host/internal/volume"
	"github.com/regent-cp/regent/internal/driver/rollingupdate"
	"github.com/regent-cp/regent/model"
)

// errUnregistered tells Apply to retry, because the deployment was removed after Apply had looked it up.
var errUnregistered = errors.New("the deployment has been unregistered")

// deployment decides which of an instance's replicas run, and with which workload.
type deployment struct {
	host *Host
	id   string

	mu      sync.Mutex
	state   *deploymentState // It is nil until the first Apply has been saved.
	volumes *volume.Set
	// replicas holds the supervisor of each occupied slot, until it has returned.
	replicas      map[int]*replica
	blockedReason string
	unregistered  bool
}

func (d *deployment) replicaKey(index int) allocator.ReplicaKey {
	return allocator.ReplicaKey{DeploymentID: d.id, Index: index}
}

// apply saves spec. recoveredPorts holds the ports, by replica index, of a deployment whose file was corrupt.
func (d *deployment) apply(ctx context.Context, f driver.FencingToken, spec *driver.Deployment, recoveredPorts map[int]map[string]int) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.unregistered {
		return errUnregistered
	}
	next := &deploymentState{Cluster: f.Cluster}
	if d.state != nil {
		if err := d.validateUpdate(f, spec); err != nil {
			return err
		}
		next = d.state.clone()
	} else {
		defer func() {
			if d.state == nil {
				d.unregister()
			} else {
				d.host.unregisterCorruptDeployment(d.id)
			}
		}()
		for index, ports := range recoveredPorts {
			next.Slots = append(next.Slots, make([]slot, max(index+1-len(next.Slots), 0))...)
			next.Slots[index].Ports = ports
		}
		if d.volumes, err = d.host.volumes.Attach(f.Cluster, d.id, spec.Storage, 0); err != nil {
			return err
		}
	}
	if err := d.volumes.EnsureVolumes(spec.Workload, spec.Used); err != nil {
		return err
	}
	if d.state != nil && d.state.Expected.WorkloadVersion != spec.WorkloadVersion {
		for i, r := range d.replicas {
			next.Slots[i].UnreadyBeforeUpdate = r.status.Phase != driver.Ready
		}
	}
	next.Epoch, next.UID = f.Epoch, d.volumes.UID()
	next.setExpected(spec)
	return d.host.fence.runFenced(ctx, f, func() error { return d.commitState(next) })
}

// validateUpdate returns an error if spec may not replace the stored spec.
func (d *deployment) validateUpdate(f driver.FencingToken, spec *driver.Deployment) error {
	switch stored := d.state.Expected; {
	case d.state.Cluster != f.Cluster:
		return model.Errorf(model.CodeConflict, "deployment %s belongs to another Regent installation", d.id)
	case stored.Storage != spec.Storage:
		return model.Errorf(model.CodeConflict, "deployment %s cannot change its storage from %s to %s", d.id, stored.Storage, spec.Storage)
	case d.state.Epoch == f.Epoch && spec.Serial < stored.Serial:
		return fmt.Errorf("deployment %s has serial %d, so a stale request with serial %d is ignored", d.id, stored.Serial, spec.Serial)
	}
	return nil
}

func (d *deployment) remove(ctx context.Context, f driver.FencingToken) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.unregistered || d.state == nil || d.state.Cluster != f.Cluster {
		return nil
	}
	next := d.state.clone()
	next.Removing = true
	if err := d.host.fence.runFenced(ctx, f, func() error { return d.commitState(next) }); err != nil {
		return err
	}
	d.finalizeIfRemoved()
	return nil
}

// adoptReplicas supervises the replicas of a stored deployment. Supervisors start only after
// reconcile has cancelled the replicas that must stop; otherwise those would be restarted.
func (d *deployment) adoptReplicas() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.replicas = map[int]*replica{}
	var adopted []*replica
	for i, s := range d.state.Slots {
		if s.isOccupied() {
			r := newReplica(d, i)
			if err := r.adopt(); err != nil {
				return fmt.Errorf("adopt replica %d of %s: %w", i, d.state.Expected.Owner, err)
			}
			d.replicas[i], adopted = r, append(adopted, r)
		}
	}
	d.reconcile()
	for _, r := range adopted {
		d.host.startTask(r.supervise)
	}
	return nil
}

// updateAndReconcile runs update under d.mu, and then reconciles.
func (d *deployment) updateAndReconcile(update func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	update()
	if d.state != nil && !d.unregistered && d.host.ctx.Err() == nil {
		d.reconcile()
	}
}

func (d *deployment) reconcile() {
	next := d.state.clone()
	next.UID = d.volumes.UID()
	if err := d.commitState(next); err != nil {
		d.setBlocked(err)
		return
	}
	d.finalizeIfRemoved()
}

// finalizeIfRemoved must run outside the fence, or a slow disk would block a new leader.
func (d *deployment) finalizeIfRemoved() {
	if d.state.Removing && len(d.replicas) == 0 {
		if err := d.finalize(); err != nil {
			d.setBlocked(fmt.Errorf("remove the deployment: %w", err))
		}
	}
}

func (d *deployment) setBlocked(err error) {
	if d.blockedReason != err.Error() {
		d.host.log.Error("deployment reconciliation failed", zap.String("id", d.id), zap.Stringer("instance", d.state.Expected.Owner), zap.Error(err))
	}
	d.blockedReason = err.Error()
	d.host.trackBlocked(d, true)
	d.publishObservation()
}

// commitState plans the next steps towards next.Expected, saves them, and then
// executes them. If saving fails, nothing has changed.
func (d *deployment) commitState(next *deploymentState) error {
	capacityErr := d.assignSlots(next)
	toReplace, err := d.selectReplicasToReplace(next)
	capacityErr = cmp.Or(capacityErr, err)
	next.prunePrevious()
	if !reflect.DeepEqual(next, d.state) {
		if err := statefile.WriteDurable(d.host.dir.deploymentFile(d.id), next); err != nil {
			d.releaseAllocations(next)
			d.restoreAllocations()
			return fmt.Errorf("save the deployment: %w", err)
		}
		d.volumes.SetInUse(next.listVolumeNames())
	}
	d.state, d.blockedReason = next, ""
	if capacityErr != nil {
		d.blockedReason = capacityErr.Error()
	}
	d.host.trackBlocked(d, capacityErr != nil)
	d.syncSupervisors(toReplace)
	d.publishObservation()
	return nil
}

// assignSlots clears the surplus slots whose replicas have exited, and assigns the
// expected workload to each empty slot for which the host has capacity.
func (d *deployment) assignSlots(next *deploymentState) (capacityErr error) {
	expectedCount := next.expectedReplicaCount()
	for i := range next.Slots {
		s := &next.Slots[i]
		if d.replicas[i] != nil || i < expectedCount {
			continue
		}
		s.Current, s.UnreadyBeforeUpdate = driver.WorkloadVersion{}, false
		if expectedCount > 0 { // Scaling down releases the ports, and stopping does not.
			s.Ports = nil
		}
		d.host.allocator.SetAllocation(d.replicaKey(i), model.Resources{}, s.Ports)
	}
	for i := range expectedCount {
		s := &next.Slots[i]
		if d.replicas[i] != nil {
			continue
		}
		ports, err := d.host.allocator.Allocate(d.replicaKey(i), next.Expected.Workload, s.Ports)
		if err != nil {
			*s, capacityErr = slot{Ports: s.Ports}, err
			d.host.allocator.SetAllocation(d.replicaKey(i), model.Resources{}, s.Ports)
			continue
		}
		*s = slot{Ports: ports, Current: next.Expected.WorkloadVersion}
	}
	return capacityErr
}

// selectReplicasToReplace returns the indexes of the replicas to stop for an update. It reserves
// each replacement's capacity first, so an update that does not fit stops nothing.
func (d *deployment) selectReplicasToReplace(next *deploymentState) (indexes []int, capacityErr error) {
	// A slot that waits for capacity is omitted, because replacing the others may free some.
	var candidates []rollingupdate.Replica
	for i := range next.expectedReplicaCount() {
		if r, s := d.replicas[i], &next.Slots[i]; r != nil {
			s.UnreadyBeforeUpdate = s.UnreadyBeforeUpdate && r.status.Phase != driver.Ready
			candidates = append(candidates, rollingupdate.Replica{
				Index: i, Phase: r.status.Phase, Outdated: s.Current != next.Expected.WorkloadVersion, UnreadyBeforeUpdate: s.UnreadyBeforeUpdate,
			})
		} else if s.isOccupied() { // assignSlots has just assigned it.
			candidates = append(candidates, rollingupdate.Replica{Index: i, Phase: driver.Starting})
		}
	}
	paused, skippedUnready := d.host.pauses.isPaused(next.Cluster), false
	for {
		selected := rollingupdate.SelectReplicas(candidates, paused)
		for _, i := range selected {
			isReady := d.replicas[i].status.Phase == driver.Ready
			if isReady && skippedUnready { // No ready replica stops while an unready one waits for capacity.
				return nil, capacityErr
			}
			if err := d.host.allocator.ReserveForUpdate(d.replicaKey(i), next.Expected.Workload); err != nil {
				capacityErr, skippedUnready = err, !isReady
			} else {
				indexes = append(indexes, i)
			}
		}
		if len(indexes) > 0 {
			return indexes, nil
		}
		if len(selected) == 0 {
			return nil, capacityErr
		}
		// Another replica may fit, as when it holds the pinned port that the selected one needs.
		candidates = slices.DeleteFunc(candidates, func(r rollingupdate.Replica) bool { return slices.Contains(selected, r.Index) })
	}
}

// syncSupervisors starts and stops supervisors to match d.state, and stops those in toReplace.
func (d *deployment) syncSupervisors(toReplace []int) {
	if d.replicas == nil {
		d.replicas = map[int]*replica{}
	}
	for i, s := range d.state.Slots {
		r := d.replicas[i]
		switch {
		case r != nil:
			r.spec.Store(d.state.findSpec(s.Current))
			if slices.Contains(toReplace, i) || i >= d.state.expectedReplicaCount() {
				r.status.Phase = driver.Stopping
				r.stop()
			}
		case s.isOccupied():
			d.replicas[i] = newReplica(d, i)
			d.host.startTask(d.replicas[i].supervise)
		}
	}
}

// restoreAllocations registers the memory and ports in d.state with the allocator, without a capacity check.
func (d *deployment) restoreAllocations() {
	if d.state == nil {
		return
	}
	for i, s := range d.state.Slots {
		var resources model.Resources
		if s.isOccupied() {
			resources = d.state.findSpec(s.Current).Workload.Resources
		}
		d.host.allocator.SetAllocation(d.replicaKey(i), resources, s.Ports)
	}
}

func (d *deployment) releaseAllocations(s *deploymentState) {
	for i := range s.Slots {
		d.host.allocator.SetAllocation(d.replicaKey(i), model.Resources{}, nil)
	}
}

// finalize deletes a removed deployment's files and allocations.
func (d *deployment) finalize() error {
	if err := d.host.deleteDeploymentFiles(d.id); err != nil {
		return err
	}
	d.releaseAllocations(d.state)
	d.host.volumes.Detach(d.volumes)
	d.volumes = nil
	d.host.broadcaster.publish(driver.EventDeleted, &driver.Observation{Cluster: d.state.Cluster, ID: d.id})
	d.unregister()
	return nil
}

// deleteDeploymentFiles deletes the state file last, so that the next daemon completes the removal if this one is killed.
func (h *Host) deleteDeploymentFiles(id string) error {
	h.logs.Unregister(id)
	if err := h.trash.discard(h.ctx, h.dir.join("replicas", id)); err != nil {
		return err
	}
	return statefile.RemoveDurable(h.dir.deploymentFile(id))
}

func (d *deployment) unregister() {
	if d.volumes != nil {
		d.host.volumes.Detach(d.volumes)
	}
	d.unregistered = true
	d.host.mu.Lock()
	defer d.host.mu.Unlock()
	delete(d.host.deployments, d.id)
	delete(d.host.blockedSince, d)
}

func (d *deployment) publishObservation() {
	o := &driver.Observation{Cluster: d.state.Cluster, DeploymentMetadata: d.state.Expected.DeploymentMetadata, Blocked: d.blockedReason, Removing: d.state.Removing}
	o.Replicas = slices.Grow(o.Replicas, len(d.replicas))
	for i := range d.state.Slots {
		if r := d.replicas[i]; r != nil {
			o.Replicas = append(o.Replicas, r.status)
		}
	}
	d.host.broadcaster.publish(driver.EventChanged, o)
}
