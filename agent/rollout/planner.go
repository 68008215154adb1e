package rollout

import (
	"fmt"
	"slices"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/model"
)

// candidate is an instance that a rollout has yet to update, or is monitoring.
type candidate struct {
	key   string
	class rolloutClass
	// failureReason is set for classFailed.
	failureReason string
}

// rolloutStep is the next record of a rollout, and the instances whose pins are updated with it.
type rolloutStep struct {
	rollout record.Rollout
	// monitored instances each take one of max_parallel slots. bulk instances need none.
	monitored, bulk []string
}

// stepInput is all that computeNextStep may know of a family.
type stepInput struct {
	target        record.Pin
	resumed       uint64
	policy        model.RolloutPolicy
	instanceCount int
	// hasLongerDeadline is true if policy has a longer deadline than the stored target's.
	hasLongerDeadline bool
	// candidates is in update order.
	candidates []candidate
	// batchSize is how many pins one write can update.
	batchSize int
}

// computeNextStep computes a rollout's next step from its stored record. It does no I/O.
func computeNextStep(in stepInput, stored record.Rollout) rolloutStep {
	r := applyTargetAndResume(in, stored)
	var byClass [classFailed + 1][]string
	var inFlight, monitored, bulk []string
	hasSlot := make(map[string]bool, len(r.InFlight))
	for _, key := range r.InFlight {
		hasSlot[key] = true
	}
	for _, c := range in.candidates {
		if c.class == classNoRestartFailing && !slices.Contains(r.Failures, c.key) {
			c.class = classNoRestart
		}
		switch {
		case c.class == classFailed && !slices.Contains(r.Failures, c.key):
			r.Failures = append(slices.Clip(r.Failures), c.key)
			r.Reason = fmt.Sprintf("%s: %s", model.RefFromKey(c.key), c.failureReason)
		case c.class == classUpdating && hasSlot[c.key]:
			inFlight = append(inFlight, c.key)
		case (c.class == classEligible || c.class == classChangeInProgress || c.class == classNoRestart) && hasSlot[c.key] && len(monitored) < in.batchSize:
			// A newer target has superseded the one that it was updating to. It keeps its slot.
			monitored = append(monitored, c.key)
		default:
			byClass[c.class] = append(byClass[c.class], c.key)
		}
	}

	r.Waiting = len(monitored)
	for _, class := range []rolloutClass{classNoRestart, classEligible, classChangeInProgress, classInactive, classUnmonitored} {
		r.Waiting += len(byClass[class])
	}
	if len(r.Failures)-r.AcknowledgedFailureCount > in.policy.MaxFailures {
		r.State, monitored = model.RolloutHalted, nil
	} else {
		freeSlotCount := min(in.policy.Parallel()-len(inFlight), in.batchSize) - len(monitored)
		monitored = append(monitored, byClass[classEligible][:max(0, min(freeSlotCount, len(byClass[classEligible])))]...)
		r.State, bulk = model.RolloutRunning, byClass[classNoRestart]
		if len(inFlight)+len(monitored)+len(byClass[classChangeInProgress]) == 0 {
			bulk = slices.Concat(bulk, byClass[classInactive], byClass[classUnmonitored])
			r.UnmonitoredCount += len(byClass[classUnmonitored])
			if len(bulk) == 0 {
				r.State = model.RolloutDone
			}
		}
	}

	r.InFlight = append(inFlight, monitored...)
	r.Waiting -= len(monitored) + len(bulk)
	if r.State != model.RolloutHalted {
		bulk = slices.Concat(bulk, byClass[classNoRestartFailing])
	}
	r.Updating, r.Skipped, r.Failed = len(r.InFlight), len(byClass[classSkipped])+r.UnmonitoredCount, len(r.Failures)
	r.Updated = max(0, in.instanceCount-r.Waiting-r.Updating-r.Skipped-r.Failed)
	return rolloutStep{rollout: r, monitored: monitored, bulk: bulk}
}

// applyTargetAndResume restarts the rollout for a new target, and acknowledges its failures if it was resumed.
func applyTargetAndResume(in stepInput, r record.Rollout) record.Rollout {
	if r.Target != in.target {
		lastGood := r.LastGoodPin
		// A target that skipped every instance is not verified.
		if r.State == model.RolloutDone && (r.Updated > 0 || r.Skipped+r.Failed == 0) {
			lastGood = r.Target
		}
		next := record.Rollout{Target: in.target, LastGoodPin: lastGood, Resumed: in.resumed, InFlight: r.InFlight}
		// A failure stands if the new target renders the workload that failed.
		for _, c := range in.candidates {
			if c.class == classNoRestartFailing && !in.hasLongerDeadline && slices.Contains(r.Failures[r.AcknowledgedFailureCount:], c.key) {
				next.Failures, next.Reason = append(next.Failures, c.key), r.Reason
			}
		}
		r = next
	}
	if r.Resumed != in.resumed {
		r.Resumed, r.AcknowledgedFailureCount, r.Reason = in.resumed, len(r.Failures), ""
	}
	return r
}
