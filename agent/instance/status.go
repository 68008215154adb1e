package instance

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/endpoints"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/model"
)

// maxReplicaReasonLength keeps the status of the largest instance within one write.
const maxReplicaReasonLength = 200

var reasonPaused = record.Reason{Code: model.ReasonLocationPaused, Message: "the location is paused"}

// computeStatus computes the status of an instance from its plan. It does no I/O.
func computeStatus(in *planInput, plan *record.Plan) record.Status {
	s := record.Status{ObservedRevision: in.inst.Revision, Incarnation: plan.Incarnations, Pin: in.inst.Pin, SuspensionSerial: in.suspension.Serial}
	if in.expected != nil && in.shouldRun() && in.expected.Workload.Replicas > 0 {
		s.ExpectedHash = in.expected.Hash
	}
	for _, r := range in.replicas() {
		s.Replicas = append(s.Replicas, model.ReplicaStatus{
			Index: r.Index, Ready: r.Phase == driver.Ready, Restarts: r.Restarts, Node: r.Node, Hash: r.Hash, PID: r.PID,
			Reason: fmt.Sprintf("%.*s", maxReplicaReasonLength, record.NewReason("", r.Reason, "").Message),
		})
		if len(r.Endpoints) > 0 { // An empty map would differ from the stored status, which omits it.
			s.Replicas[len(s.Replicas)-1].Endpoints = r.Endpoints
		}
		// CurrentHash differs from ExpectedHash as long as any replica's does.
		if s.CurrentHash == "" || s.CurrentHash == s.ExpectedHash {
			s.CurrentHash = r.Hash
		}
	}
	endpoints.Summarize(&s, plan)

	var reason, pendingReason record.Reason
	s.State, reason, s.Settled = computeState(in, plan)
	s.Pending, pendingReason = computePending(in, plan, s.ExpectedHash != s.CurrentHash)
	s.PendingReason, s.PendingOutput = pendingReason.Message, pendingReason.Output
	// A pending change that is routine has no code, and is no reason for the state.
	if reason.Code == "" && pendingReason.Code != "" {
		reason = pendingReason
	}
	s.SetReason(reason)
	return s
}

func computeState(in *planInput, plan *record.Plan) (state model.State, reason record.Reason, settled bool) {
	replicas, readyCount, expectedCount := in.replicas(), 0, plan.ExpectedReplicaCount()
	for _, replica := range replicas {
		if replica.Phase == driver.Ready {
			readyCount++
		}
	}
	unhealthyState := model.StateDegraded
	if readyCount == 0 {
		unhealthyState = model.StateFailed
	}

	switch {
	case in.inst.Deleting && in.isPaused:
		return model.StateDeleting, reasonPaused, true
	case in.inst.Deleting:
		return model.StateDeleting, in.getNotReadyReason(), false
	case plan.Target == nil && in.renderError != nil && len(replicas) == 0 && in.shouldRun():
		return model.StateFailed, newRenderReason(in), true
	case plan.Hold != nil || plan.Target == nil || in.isBlocked():
		// No plan is being applied, so the state follows from the ready replica count alone.
		settled = plan.Hold != nil || in.volumeConflict.Code != model.ReasonPreviousTerminating
		switch {
		case len(replicas) == 0:
			return getInactiveState(in), record.Reason{}, settled
		case readyCount == len(replicas):
			return model.StateRunning, record.Reason{}, settled
		}
		return unhealthyState, in.getNotReadyReason(), settled
	case expectedCount == 0 && in.isConverged(plan):
		return getInactiveState(in), record.Reason{}, true
	case expectedCount == 0:
		return model.StateStopping, in.getNotReadyReason(), false
	}

	if reason, failed := in.detectFailure(plan); failed {
		return unhealthyState, reason, true
	}
	switch {
	case !plan.Verified:
		return model.StateStarting, in.getNotReadyReason(), false
	case readyCount < expectedCount:
		return model.StateDegraded, in.getNotReadyReason(), in.isApplied(plan)
	}
	return model.StateRunning, record.Reason{}, in.isApplied(plan)
}

func getInactiveState(in *planInput) model.State {
	if in.isSuspended && in.inst.Spec.IsActive() {
		return model.StateSuspended
	}
	return model.StateStopped
}

func newRenderReason(in *planInput) record.Reason {
	return record.NewReason(model.ReasonRenderFailed, in.renderError.Error(), "")
}

// computePending returns what keeps the expected workload from being the current one.
func computePending(in *planInput, plan *record.Plan, hashesDiffer bool) (model.Pending, record.Reason) {
	switch {
	case in.inst.Deleting:
		return "", record.Reason{}
	case plan.Hold != nil:
		return model.PendingHeld, record.Reason{Code: model.ReasonHeld, Message: plan.Hold.Reason}
	case in.volumeConflict.Code != "":
		return model.PendingHeld, in.volumeConflict
	case in.isPaused && (hashesDiffer || hasPendingRestartOrScaling(in, plan)):
		return model.PendingPaused, reasonPaused
	case in.renderError != nil && in.shouldRun():
		return model.PendingInvalid, newRenderReason(in)
	case !hashesDiffer:
		return "", record.Reason{}
	case plan.ExpectedReplicaCount() == 0:
		return model.PendingRolling, record.Reason{Message: "stopping"}
	case plan.Rejected != nil:
		summary := "the change was reverted" + describeRevertedSecrets(in.expected, plan.Target)
		return model.PendingReverted, record.NewReason("", plan.Rejected.Reason, plan.Rejected.Output).Wrap(model.ReasonReverted, summary)
	case plan.Target.Hash != in.expected.Hash:
		return model.PendingManual, record.Reason{Message: fmt.Sprintf("a change of %s waits for a restart", formatRestartCauses(plan.Target, in.expected))}
	case plan.Fallback != nil && plan.Fallback.Hash != plan.Target.Hash:
		return model.PendingRolling, record.Reason{Message: "restarting for a change of " + formatRestartCauses(plan.Fallback, plan.Target)}
	}
	return model.PendingRolling, record.Reason{Message: "starting"}
}

func hasPendingRestartOrScaling(in *planInput, plan *record.Plan) bool {
	return in.shouldRun() && in.expected != nil &&
		(in.inst.Restart != plan.Restart || len(in.replicas()) != in.expected.Workload.Replicas)
}

func newEvent(at time.Time, eventType string, reason record.Reason) record.Event {
	return record.Event{Time: at, Type: eventType, Message: reason.Message, Output: reason.Output}
}

// computeStatusEvents returns the events that a change of status implies.
func computeStatusEvents(in *planInput, previous, current *record.Status) (events []record.Event) {
	for _, replica := range in.replicas() {
		i := slices.IndexFunc(previous.Replicas, func(r model.ReplicaStatus) bool { return r.Index == replica.Index })
		// A crash loop is one failed event, so that it does not evict every other event.
		if i >= 0 && replica.Restarts > previous.Replicas[i].Restarts && replica.Phase != driver.Failed {
			events = append(events, newEvent(in.now, "crashed", newReplicaReason(replica)))
		}
	}
	if current.State == previous.State {
		return events
	}
	var reason record.Reason
	switch current.State {
	case model.StateRunning:
		reason = record.Reason{Message: "every replica is ready"}
	case model.StateStopped, model.StateSuspended:
		reason = cmp.Or(current.GetReason(), record.Reason{Message: "no replica runs"})
	case model.StateFailed, model.StateDegraded:
		reason = cmp.Or(current.GetReason(), record.Reason{Message: "not every replica is ready"})
	default:
		return events
	}
	return append(events, newEvent(in.now, string(current.State), reason))
}
