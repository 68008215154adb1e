package instance

import (
	"fmt"
	"slices"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
)

// canApplyPlan reports whether the plan may be applied to the engine. It may
// not if the engine's deployment is newer than the stored plan, as after a
// restore, unless that deployment is the expected one or the owner has since
// changed the instance. It sets or ends the plan's Hold accordingly.
func (p *planner) canApplyPlan() bool {
	in, plan, observed := p.input, &p.plan, p.input.observed.Observation
	if plan.Hold == nil && (observed == nil || observed.Serial <= plan.Serial) {
		return true
	}
	isExpected := observed != nil && in.expected != nil && observed.Hash == in.expected.Hash
	isAdoptedOrphan := in.inst.Adopted != 0 && plan.Target == nil
	var canAdopt bool
	switch {
	case in.expected == nil:
	case plan.Hold != nil:
		canAdopt = in.inst.Revision != plan.Hold.Revision || isExpected && in.hasExpectedScale()
	case isAdoptedOrphan:
		canAdopt = isExpected || len(in.expected.Workload.Secrets) == 0 || in.inst.Revision != in.inst.Adopted || !in.shouldRun()
	default:
		canAdopt = isExpected && in.hasExpectedScale()
	}
	if !canAdopt && plan.Hold == nil {
		reason := fmt.Sprintf("the engine's deployment (serial %d) is newer than the stored record (serial %d), as after a restore", observed.Serial, plan.Serial)
		if isAdoptedOrphan && in.expected != nil {
			reason = "the engine's deployment has secrets that the store no longer has"
		}
		plan.Hold = &record.Hold{Revision: in.inst.Revision, Reason: reason + "; it is left as it is until the instance is changed or restarted"}
		p.addEvent("held", "%s", plan.Hold.Reason)
	}
	if !canAdopt || in.isBlocked() {
		return false
	}
	p.adoptObservedState(isExpected)
	return true
}

// hasExpectedScale reports whether the engine has the expected number of replicas, none of them stopping.
func (in *planInput) hasExpectedScale() bool {
	replicas := in.replicas()
	if !in.shouldRun() {
		return len(replicas) == 0
	}
	return len(replicas) == in.expected.Workload.Replicas &&
		!slices.ContainsFunc(replicas, func(r driver.Replica) bool { return r.Phase == driver.Stopping })
}

// adoptObservedState replaces the plan with one that starts from the engine's deployment.
func (p *planner) adoptObservedState(isExpected bool) {
	in, stored := p.input, p.plan
	p.plan = record.Plan{Incarnations: stored.Incarnations, Restart: in.inst.Restart}
	if in.observed.Observation != nil {
		p.plan.Incarnations = max(stored.Incarnations, in.observed.Incarnation)
	}
	if !isExpected {
		p.setTarget(p.withNewIncarnation(in.expected))
		p.addEvent("changing", "replacing a workload that the store did not know, for %s", in.inst.UpdatedBy)
		return
	}
	if stored.Hold != nil && in.inst.Restart > stored.Hold.Revision {
		p.plan.Restart = stored.Restart // The restart request that ended the hold is still pending.
	}
	p.setTarget(withVersion(in.expected, in.observed.WorkloadVersion))
	p.addEvent("adopted", "the running workload is the expected one")
}
