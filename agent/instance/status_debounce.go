package instance

import (
	"reflect"
	"time"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/model"
)

// statusDebounceInterval is how long the progress of a start may stay unstored.
// A quick start is over by then, and has cost no write for each of its steps.
const statusDebounceInterval = 250 * time.Millisecond

// deferredStatus is a status whose write has been postponed until writeAt.
type deferredStatus struct {
	status  record.Status
	writeAt time.Time
	// stored is the stored status that it succeeds.
	stored *record.Status
}

// canDeferStatus reports whether a plan and a status differ from the stored ones
// only in the progress of a start. Nothing acts on that, and any leader can recompute it.
func canDeferStatus(storedPlan, plan record.Plan, storedStatus, status record.Status) bool {
	if storedPlan.Draining && !plan.Draining {
		// The stored deadline is the later one, as it includes the stop timeout.
		plan.Draining, plan.Deadline = true, storedPlan.Deadline
	}
	status.Replicas, status.CurrentHash = storedStatus.Replicas, storedStatus.CurrentHash
	if storedStatus.Pending == model.PendingRolling && status.Pending == "" {
		status.Pending, status.PendingReason = storedStatus.Pending, storedStatus.PendingReason
	}
	return status.State == model.StateStarting && reflect.DeepEqual(status, storedStatus) && reflect.DeepEqual(plan, storedPlan)
}

// deferStatusWrite postpones a status, and requeues the instance for when the
// debounce interval ends. It returns false if that interval has already ended.
func (r *reconciliation) deferStatusWrite(status record.Status) bool {
	writeAt := time.Now().Add(statusDebounceInterval)
	if deferred := r.previous.deferredStatus; deferred != nil {
		writeAt = deferred.writeAt
	}
	if !time.Now().Before(writeAt) {
		return false
	}
	r.next.deferredStatus = &deferredStatus{status: status, writeAt: writeAt, stored: r.records.status}
	r.requeueBy(writeAt)
	return true
}

// getPreviousStatus returns the status that the previous reconciliation
// computed, stored or not, so that every crash since then gets an event.
func (r *reconciliation) getPreviousStatus() *record.Status {
	// A write that returned an error may have been committed since.
	if deferred := r.previous.deferredStatus; deferred != nil && deferred.stored == r.records.status {
		return &deferred.status
	}
	return new(record.ValueOrZero(r.records.status))
}
