// Package rollingupdate is the update policy of every driver: which replicas to
// replace next, when a replica with no check is ready, and what a crash loop is.
// It does no I/O. docs/changes.md states the same policy for users.
package rollingupdate

import (
	"slices"

	"github.com/regent-cp/regent/internal/driver"
)

// Replica is the state of one replica that SelectReplicas decides on.
type Replica struct {
	Index int
	// Phase is the phase that the driver reports. A replica that the engine has
	// yet to create is driver.Starting.
	Phase driver.Phase
	// Outdated is true if the replica's WorkloadVersion is not the deployment's.
	Outdated bool
	// UnreadyBeforeUpdate is true if the replica was not ready when the
	// deployment's WorkloadVersion last changed, and has not been ready since.
	UnreadyBeforeUpdate bool
}

// SelectReplicas returns, in ascending order, the indexes of the outdated
// replicas to replace now. The first rule that applies decides:
//
//  1. While paused is true, none.
//  2. All that are UnreadyBeforeUpdate. They serve no client, and a fix or a
//     revert must not wait for replicas whose readiness may depend on them.
//  3. None, while a replica is stopping or an up-to-date replica is not ready. A
//     replica that crashes during an update therefore restarts with its own
//     workload, and does not receive one that may not work.
//  4. The unready replica with the lowest index.
//  5. The ready replica with the lowest index.
//
// replicas holds, in any order, those with an index below the deployment's
// replica count. A driver that reserves a replacement's capacity before it stops
// a replica may omit the replicas that wait for capacity, which the update may free.
//
// The driver calls SelectReplicas again after each change of state, so it may act
// on only a part of the result.
func SelectReplicas(replicas []Replica, paused bool) []int {
	if paused {
		return nil
	}
	var unreadyBefore, unready, ready []int
	inProgress := false
	for _, r := range replicas {
		switch {
		case r.Phase == driver.Stopping:
			inProgress = true
		case !r.Outdated:
			inProgress = inProgress || r.Phase != driver.Ready
		case r.Phase == driver.Ready:
			ready = append(ready, r.Index)
		case r.UnreadyBeforeUpdate:
			unreadyBefore = append(unreadyBefore, r.Index)
		default:
			unready = append(unready, r.Index)
		}
	}
	switch {
	case len(unreadyBefore) > 0 || inProgress:
		slices.Sort(unreadyBefore)
		return unreadyBefore
	case len(unready) > 0:
		return []int{slices.Min(unready)}
	case len(ready) > 0:
		return []int{slices.Min(ready)}
	}
	return nil
}

// Tracker derives Replica.UnreadyBeforeUpdate for a driver that cannot store it.
// The zero value is ready to use. It takes the first state that it observes for
// the start of an update, so a new leader replaces the outdated replicas that it finds unready.
type Tracker struct {
	version driver.WorkloadVersion
	// unready holds UnreadyBeforeUpdate by index. It is nil before the first Observe.
	unready map[int]bool
}

// Observe sets UnreadyBeforeUpdate in replicas. version is the deployment's. The
// driver calls it on every change of the deployment's state, also while paused.
func (t *Tracker) Observe(version driver.WorkloadVersion, replicas []Replica) {
	isNewUpdate := t.unready == nil || version != t.version
	if isNewUpdate {
		t.version, t.unready = version, map[int]bool{}
	}
	for i, r := range replicas {
		t.unready[r.Index] = r.Phase != driver.Ready && (isNewUpdate || t.unready[r.Index])
		replicas[i].UnreadyBeforeUpdate = t.unready[r.Index]
	}
}
