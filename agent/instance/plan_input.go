package instance

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/regent-cp/regent/agent/location"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/model"
)

// planInput is all that computePlan and computeStatus may know of an instance.
type planInput struct {
	now         time.Time
	storeFormat int
	inst        *record.Instance
	isSuspended bool
	suspension  record.Suspension
	policy      model.RolloutPolicy
	// expected is the instance as it renders now. It is nil if renderError is not.
	expected    *record.WorkloadRevision
	renderError error
	// inherited is the first start's fallback, if the volumes last ran with other secrets.
	inherited *record.WorkloadRevision
	// observed is the engine's deployment. Its Observation is nil if there is none.
	observed location.TimedObservation
	// syncedAt is when this leader's driver watch last completed a listing.
	syncedAt time.Time
	// driverError is the result of the last driver call for the stored plan or the deletion.
	driverError error
	isPaused    bool
	// volumeConflict says why the instance's volumes cannot be used now.
	volumeConflict record.Reason
}

func (in *planInput) shouldRun() bool { return in.inst.IsEnabled() && !in.isSuspended }

// isBlocked reports whether the engine must be left as it is.
func (in *planInput) isBlocked() bool { return in.isPaused || in.volumeConflict.Code != "" }

// getRequester returns the principal whose request was the last to change or wake the instance.
func (in *planInput) getRequester() string {
	if in.suspension.Serial > in.inst.Revision && in.suspension.By != "" {
		return in.suspension.By
	}
	return in.inst.UpdatedBy
}

func (in *planInput) replicas() []driver.Replica {
	if in.observed.Observation == nil {
		return nil
	}
	return in.observed.Replicas
}

// isApplied reports whether the engine has the plan's deployment, unmodified.
func (in *planInput) isApplied(plan *record.Plan) bool {
	o := in.observed
	return o.Observation != nil && o.Serial == plan.Serial && !o.Drifted && !o.Removing
}

// countReady counts the ready replicas that run a workload version.
func (in *planInput) countReady(version driver.WorkloadVersion) (count int) {
	for _, replica := range in.replicas() {
		if replica.Phase == driver.Ready && replica.WorkloadVersion == version {
			count++
		}
	}
	return count
}

// isConverged reports whether the replicas are exactly the plan's, and all ready.
func (in *planInput) isConverged(plan *record.Plan) bool {
	expected := plan.ExpectedReplicaCount()
	return in.isApplied(plan) && len(in.replicas()) == expected && in.countReady(plan.Target.WorkloadVersion) == expected
}

// isDraining reports whether the engine is stopping a replica that the plan replaces or removes.
func (in *planInput) isDraining(plan *record.Plan) bool {
	return in.isApplied(plan) && slices.ContainsFunc(in.replicas(), func(replica driver.Replica) bool {
		return replica.Phase == driver.Stopping && isOutgoing(replica, plan)
	})
}

// isOutgoing reports whether the plan replaces or removes a replica.
func isOutgoing(replica driver.Replica, plan *record.Plan) bool {
	return replica.Index >= plan.ExpectedReplicaCount() || replica.WorkloadVersion != plan.Target.WorkloadVersion
}

// detectFailure returns why the plan's target has failed, if it has. The driver
// reports a crash loop as the phase Failed.
func (in *planInput) detectFailure(plan *record.Plan) (reason record.Reason, failed bool) {
	for _, replica := range in.replicas() {
		if replica.Phase == driver.Failed && replica.WorkloadVersion == plan.Target.WorkloadVersion {
			return newReplicaReason(replica), true
		}
	}
	// An unavailable or busy engine says nothing about the workload.
	if code := model.CodeOf(in.driverError); code != "" && code != model.CodeUnavailable && code != model.CodeBusy {
		return in.getNotReadyReason(), true
	}
	if !plan.Verified && !plan.Deadline.IsZero() && !in.now.Before(plan.Deadline) && !in.isConverged(plan) {
		return in.getNotReadyReason().Wrap(model.ReasonDeadlineExceeded, fmt.Sprintf("not ready within %s", in.policy.EffectiveDeadline())), true
	}
	return record.Reason{}, false
}

// getNotReadyReason returns the driver's reason for which not every replica is ready, if it has one.
func (in *planInput) getNotReadyReason() record.Reason {
	if in.driverError != nil {
		return record.NewReason(model.ReasonDriverError, in.driverError.Error(), "")
	}
	if in.observed.Observation != nil && in.observed.Blocked != "" {
		return record.NewReason(model.ReasonUnschedulable, in.observed.Blocked, "")
	}
	for _, replica := range in.replicas() {
		if replica.Phase != driver.Ready && replica.Reason != "" {
			return newReplicaReason(replica)
		}
	}
	return record.Reason{}
}

func newReplicaReason(replica driver.Replica) record.Reason {
	code := model.ReasonReplicaNotReady
	if replica.Phase == driver.Failed {
		code = model.ReasonReplicaFailed
	}
	message := strings.TrimSpace(fmt.Sprintf("replica %d: %s", replica.Index, replica.Reason))
	return record.NewReason(code, message, strings.TrimRight(replica.Output, " \t\r\n"))
}
