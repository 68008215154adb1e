package registry

import (
	"maps"
	"slices"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// portClaim is the pinned ports that a write newly needs on a host. Other engines
// have several addresses, so only they can tell whether a port is free.
type portClaim struct {
	// names maps each port number to the port's name.
	names map[int]string
	// conflicts holds the keys of the instances that held one of the ports when the write was validated.
	conflicts []string
}

// computePortClaim scans the location's instances, but only for a write that needs a pinned port which its instance lacks.
func (p *pendingWrite) computePortClaim() (claim portClaim) {
	if p.next.Engine != model.EngineHost {
		return claim
	}
	if claim.names = listPinnedPorts(&p.next); len(claim.names) > 0 {
		for _, port := range listHeldPorts(p.view, p.next.Key()) {
			delete(claim.names, port)
		}
	}
	if len(claim.names) == 0 {
		return claim
	}
	for key := range record.Instances.Keys(p.view, "") {
		if p.findClaimedPort(p.view, claim, key) != 0 {
			claim.conflicts = append(claim.conflicts, key)
		}
	}
	return claim
}

// checkPortClaim fails if another instance holds a port of p.ports. It reads
// only the known conflicts and the instances that have changed since the validation.
func (p *pendingWrite) checkPortClaim(tx *store.Txn) error {
	if len(p.ports.names) == 0 {
		return nil
	}
	for _, key := range slices.Concat(p.ports.conflicts, slices.Collect(maps.Keys(record.ListChangedInstances(tx, p.view, "")))) {
		port := p.findClaimedPort(tx, p.ports, key)
		if port == 0 {
			continue
		}
		holder := "another instance"
		if ref := model.RefFromKey(key); ref.Tenant == p.next.Tenant {
			holder = "instance " + ref.String()
		}
		// A conflict, unlike an invalid document, does not stop a manifest from deleting the holder.
		return model.Errorf(model.CodeConflict, "ports.%s: port %d is held by %s: pin another port, or free that one first", p.ports.names[port], port, holder)
	}
	return nil
}

// findClaimedPort returns a port of claim that the instance with key holds in the write's location, or 0.
func (p *pendingWrite) findClaimedPort(v store.View, claim portClaim, key string) int {
	if ref := model.RefFromKey(key); ref.Location != p.next.Location || ref == p.next.Ref {
		return 0
	}
	for _, port := range listHeldPorts(v, key) {
		if claim.names[port] != "" {
			return port
		}
	}
	return 0
}

// listPinnedPorts returns the name of each port that inst needs on a host, where
// replica i listens on the pinned port plus i. A stopped instance needs none.
func listPinnedPorts(inst *record.Instance) map[int]string {
	if !inst.IsEnabled() || len(inst.Spec.Ports) == 0 {
		return nil
	}
	names := map[int]string{}
	for name, first := range inst.Spec.Ports {
		for index := range inst.Request.Replicas {
			names[first+index] = name
		}
	}
	return names
}

// listHeldPorts returns the ports that the instance with key has or is about to get.
// Ports that a deletion or an unsettled change may release are omitted, since a replica can wait for them.
func listHeldPorts(v store.View, key string) []int {
	inst := record.Instances.Get(v, key)
	if inst == nil || inst.Deleting {
		return nil
	}
	ports := slices.Collect(maps.Keys(listPinnedPorts(inst)))
	if status := record.Statuses.Get(v, key); status != nil && status.Settled && status.ObservedRevision == inst.Revision {
		ports = append(ports, status.ListPorts()...)
	}
	return ports
}
