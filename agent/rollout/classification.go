package rollout

import (
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// rolloutClass says how a rollout treats an instance.
type rolloutClass int

const (
	// The classes of an instance that is not on the target pin.
	classSkipped          rolloutClass = iota // Paused, unreachable, degraded, held or invalid. It is updated once that ends.
	classNoRestart                            // The change neither restarts nor scales it.
	classNoRestartFailing                     // The same, but it is failing, perhaps because of the previous change.
	classEligible                             // It serves, and needs a slot.
	classChangeInProgress                     // The rollout waits for another change of it.
	classInactive                             // Stopped or suspended. It is updated once the change is verified.
	classUnmonitored                          // Manual or failing. It is updated then too, with no health gate.

	// The classes of an instance whose pin the rollout has updated.
	classUpdating
	classUpdated
	classFailed
)

// pinUpdate is an instance, and what the target pin would make of it.
type pinUpdate struct {
	from *record.Instance
	// isValid is false if the instance fails validation on the target pin.
	isValid       bool
	isErrorLogged bool
	// hash and replicaCount describe the workload on the target pin.
	hash         string
	replicaCount int
	// isSameWorkload is true if the current pin gives the same hash and replicaCount.
	isSameWorkload bool
	class          rolloutClass
}

func planPinUpdate(cfg *Config, v store.View, inst *record.Instance, target record.Pin) (*pinUpdate, error) {
	update := &pinUpdate{from: inst}
	repinned, err := cfg.Repinner.Repin(v, inst, target)
	if err != nil {
		return update, err
	}
	next, err := cfg.Render(v, repinned)
	if err != nil {
		return update, err
	}
	update.isValid, update.hash, update.replicaCount = true, next.Hash(), next.Replicas
	current, err := cfg.Render(v, inst)
	update.isSameWorkload = err == nil && current.Hash() == update.hash && current.Replicas == update.replicaCount
	return update, nil
}

// classifyOutdated classifies an instance that is not on the target pin.
func classifyOutdated(v store.View, settings *model.Settings, update *pinUpdate) rolloutClass {
	inst := update.from
	plan, status := record.ValueOrZero(record.Plans.Get(v, inst.Key())), record.GetStatus(v, inst)
	isReverted := status.Pending == model.PendingReverted
	switch {
	case update.isSameWorkload && (isReverted || isFailing(status.State)):
		return classNoRestartFailing
	case update.isSameWorkload:
		return classNoRestart
	case plan.Hold != nil && update.isValid && status.CurrentHash == update.hash:
		return classNoRestart // It already runs the change, which a restore removed from the store.
	case !update.isValid || inst.Deleting || status.Pending == model.PendingHeld:
		return classSkipped
	case !record.ShouldRun(v, inst):
		return classInactive
	case settings.Paused(inst.Location) || status.State == model.StateUnknown:
		return classSkipped
	case plan.Verified && plan.Target.Hash == update.hash && plan.ExpectedReplicaCount() == update.replicaCount:
		return classNoRestart // It was reverted to the workload that the family now renders again.
	case inst.Spec.Updates == model.UpdatesManual || status.State == model.StateFailed:
		return classUnmonitored
	case isReverted && !isLastChangedByRollout(inst):
		return classUnmonitored // Its owner's change would fail again, and halt the rollout for every tenant.
	case !status.Settled:
		return classChangeInProgress
	case status.State == model.StateDegraded:
		return classSkipped
	}
	return classEligible
}

// classifyUpdated classifies an instance whose pin the rollout has updated, and
// returns the reason of a failure. Once the instance has settled only a revert
// counts as one, since it may fail for unrelated reasons.
func classifyUpdated(v store.View, settings *model.Settings, inst *record.Instance, isInFlight bool) (rolloutClass, string) {
	plan, status := record.ValueOrZero(record.Plans.Get(v, inst.Key())), record.GetStatus(v, inst)
	switch {
	case !record.ShouldRun(v, inst) || settings.Paused(inst.Location) || status.State == model.StateUnknown:
		return classUpdated, ""
	case !status.Settled:
		return classUpdating, ""
	case status.Pending == model.PendingReverted:
		return classFailed, status.GetPendingReason().Message
	case !isInFlight || !isFailing(status.State):
		return classUpdated, ""
	case status.State == model.StateDegraded && plan.Verified && !plan.Deadline.IsZero():
		return classUpdating, "" // A replica that was ready has until the deadline to be ready again.
	}
	return classFailed, status.GetReason().Message
}

func isFailing(s model.State) bool { return s == model.StateFailed || s == model.StateDegraded }

func isLastChangedByRollout(inst *record.Instance) bool { return inst.RolloutRevision == inst.Revision }
