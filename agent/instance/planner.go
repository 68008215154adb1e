package instance

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/model"
)

// minVerifyDuration is how long a changed workload with no check must stay
// ready to be verified, since its readiness shows only that it runs.
const minVerifyDuration = time.Second

// serialUnassigned is the Serial of a plan that has changed. The commit assigns a real one.
const serialUnassigned = 0

// planner holds a plan while it is computed, and then the result.
type planner struct {
	input  *planInput
	plan   record.Plan
	events []record.Event
	// requeueAt is when time alone may change the plan, or zero.
	requeueAt time.Time
}

// computePlan computes an instance's next plan from its stored one. It does no I/O.
func computePlan(input *planInput, stored record.Plan) *planner {
	p := &planner{input: input, plan: stored}
	switch {
	case !p.canApplyPlan():
	case input.isBlocked():
		if !p.plan.Verified {
			p.plan.Deadline = time.Time{} // It restarts when the change can continue.
		}
	case !input.shouldRun():
		p.stop()
	default:
		// The target is evaluated first, so that it becomes the fallback only if it is verified.
		p.evaluateTarget()
		p.updateTarget()
		if p.requeueAt.IsZero() && p.plan.Deadline.After(input.now) {
			p.requeueAt = p.plan.Deadline
		}
	}
	if input.storeFormat >= 2 {
		p.trackOutgoing(&stored)
	}
	return p
}

func (p *planner) addEvent(eventType, format string, args ...any) {
	p.events = append(p.events, newEvent(p.input.now, eventType, record.Reason{Message: fmt.Sprintf(format, args...)}))
}

func (p *planner) stop() {
	in, plan := p.input, &p.plan
	if plan.Target == nil || plan.Stopped {
		return
	}
	plan.Stopped, plan.Serial, plan.Deadline = true, serialUnassigned, time.Time{}
	if getInactiveState(in) == model.StateSuspended {
		p.addEvent("suspending", "idle for %s", in.inst.Spec.IdleTimeout)
	} else {
		p.addEvent("stopping", "stopped by %s", in.inst.UpdatedBy)
	}
}

// updateTarget moves the plan towards the expected workload, as far as the update policy allows.
func (p *planner) updateTarget() {
	in, plan := p.input, &p.plan
	isRestartRequested := in.inst.Restart != plan.Restart
	if plan.Rejected != nil && in.expected != nil && (isRestartRequested || in.expected.Hash != plan.Rejected.Hash) {
		plan.Rejected = nil
	}
	next := p.selectNextWorkload()
	if next == nil {
		return
	}
	plan.Restart = in.inst.Restart

	switch {
	case plan.Target == nil || plan.Stopped:
		if plan.Target == nil && in.inherited != nil {
			plan.Fallback = p.withNewIncarnation(in.inherited)
		}
		p.setTarget(p.withNewIncarnation(next))
		p.addEvent("starting", "started by %s", in.getRequester())
	case isRestartRequested:
		p.setTarget(p.withNewIncarnation(next))
		p.addEvent("restarting", "restarted by %s", in.inst.UpdatedBy)
	case next.Hash != plan.Target.Hash:
		p.addEvent("changing", "restarting for a change of %s", formatRestartCauses(plan.Target, next))
		if !plan.Verified && plan.Fallback != nil && next.Hash == plan.Fallback.Hash {
			// An unfinished change is undone, so the replicas that it had not replaced keep running.
			p.setTarget(withVersion(next, plan.Fallback.WorkloadVersion))
		} else {
			p.setTarget(p.withNewIncarnation(next))
		}
	case next.Workload.Replicas != plan.Target.Workload.Replicas:
		p.addEvent("scaling", "from %d to %d replicas", plan.Target.Workload.Replicas, next.Workload.Replicas)
		p.setTarget(withVersion(next, plan.Target.WorkloadVersion))
	case !next.Workload.Equal(plan.Target.Workload) || !maps.EqualFunc(next.Secrets, plan.Target.Secrets, record.Secret.SameVersion):
		plan.Target, plan.Serial = withVersion(next, plan.Target.WorkloadVersion), serialUnassigned
	}
}

// selectNextWorkload returns the expected workload if it may run now, and
// otherwise the target at the expected scale. It is nil if there is neither.
func (p *planner) selectNextWorkload() *record.WorkloadRevision {
	switch in := p.input; {
	case in.expected == nil:
		return p.plan.Target
	case p.plan.AllowsWorkload(in.inst, in.expected.Hash):
		return in.expected
	default:
		return withScaleOf(p.plan.Target, in.expected.Workload)
	}
}

// setTarget makes next the unverified target, with a new deadline.
func (p *planner) setTarget(next *record.WorkloadRevision) {
	plan := &p.plan
	if plan.Verified {
		plan.Fallback = plan.Target
	}
	plan.Target, plan.Serial = next, serialUnassigned
	plan.Stopped, plan.Verified, plan.Progress, plan.Draining = false, false, 0, false
	p.resetDeadline()
}

// resetDeadline allows the next replica rollout.deadline, plus the stop timeout of a replica that is draining.
func (p *planner) resetDeadline() {
	var stopTimeout model.Duration
	if p.plan.Draining {
		for _, revision := range p.plan.ListRevisions() {
			stopTimeout = max(stopTimeout, revision.Workload.Stop.Timeout)
		}
	}
	p.plan.Deadline = p.input.now.Add(p.input.policy.EffectiveDeadline() + time.Duration(stopTimeout))
}

// evaluateTarget records the target's progress, and reverts it if it has failed.
func (p *planner) evaluateTarget() {
	in, plan := p.input, &p.plan
	if plan.Target == nil || plan.Stopped || plan.Serial == serialUnassigned {
		return
	}
	if plan.Verified && plan.Fallback != nil && !in.now.Before(plan.Deadline) {
		plan.Fallback, plan.Deadline = nil, time.Time{}
	}
	isChange := plan.Fallback != nil && plan.Fallback.Hash != plan.Target.Hash
	if !plan.Verified {
		p.recordProgress(isChange)
	}
	if reason, failed := in.detectFailure(plan); failed && isChange && in.policy.Reverts() {
		summary := "the last good workload is put back" + describeRevertedSecrets(plan.Target, plan.Fallback)
		p.events = append(p.events, newEvent(in.now, "reverted", reason.Wrap(model.ReasonReverted, summary)))
		plan.Rejected, plan.Verified = record.NewRejection(plan.Target.Hash, reason, in.storeFormat), false
		p.setTarget(withScaleOf(plan.Fallback, plan.Target.Workload))
	}
}

// recordProgress updates the progress and the deadline of an unverified target, or verifies it.
func (p *planner) recordProgress(isChange bool) {
	in, plan := p.input, &p.plan
	timeout, verifiedAt := in.policy.EffectiveDeadline(), in.observed.ObservedAt.Add(minVerifyDuration)
	if isDraining := in.isDraining(plan); isDraining != plan.Draining {
		plan.Draining = isDraining
		p.resetDeadline()
	}
	switch readyCount, isConverged := in.countReady(plan.Target.WorkloadVersion), in.isConverged(plan); {
	case isConverged && isChange && plan.Target.Workload.Check == nil && in.now.Before(verifiedAt):
		p.requeueAt = verifiedAt
	case isConverged && isChange:
		plan.Verified, plan.Progress, plan.Deadline = true, 0, in.now.Add(timeout)
	case isConverged:
		plan.Verified, plan.Progress, plan.Deadline, plan.Fallback = true, 0, time.Time{}, nil
	case readyCount > plan.Progress:
		plan.Progress = readyCount
		p.resetDeadline()
	case plan.Deadline.IsZero(), isChange && in.policy.Reverts() && plan.Deadline.Before(in.syncedAt):
		// The location was paused, or the deadline passed while no leader watched it.
		p.resetDeadline()
	case !in.isApplied(plan) && in.driverError == nil && plan.Deadline.Sub(in.now) < timeout/2:
		// The plan has not reached the engine, so the elapsed time is not the workload's.
		p.resetDeadline()
	}
}

// trackOutgoing keeps the reservation of the replicas that a new plan stops or
// shrinks, so that they count against the quota until they have exited.
func (p *planner) trackOutgoing(stored *record.Plan) {
	in, plan := p.input, &p.plan
	switch {
	case plan.Serial != stored.Serial:
		plan.Outgoing = stored.Outgoing.Max(getTargetResources(stored))
		if target := getTargetResources(plan); target.Max(plan.Outgoing) == target {
			plan.Outgoing = model.Resources{}
		}
	case (in.isApplied(plan) || in.driverError != nil) && !slices.ContainsFunc(in.replicas(), func(r driver.Replica) bool { return isOutgoing(r, plan) }):
		plan.Outgoing = model.Resources{}
	}
}

func getTargetResources(plan *record.Plan) model.Resources {
	if plan.ExpectedReplicaCount() == 0 {
		return model.Resources{}
	}
	return plan.Target.Workload.TotalResources()
}

// withNewIncarnation returns revision with an incarnation that no replica has had.
func (p *planner) withNewIncarnation(revision *record.WorkloadRevision) *record.WorkloadRevision {
	p.plan.Incarnations++
	return withVersion(revision, driver.WorkloadVersion{Hash: revision.Hash, Incarnation: p.plan.Incarnations})
}

func withVersion(revision *record.WorkloadRevision, version driver.WorkloadVersion) *record.WorkloadRevision {
	return &record.WorkloadRevision{WorkloadVersion: version, Workload: revision.Workload, Secrets: revision.Secrets}
}

// withScaleOf returns revision with the replica count of other, and volumes no smaller than
// other's. If its replicas are larger than other's their count does not grow, as no quota check allowed that.
func withScaleOf(revision *record.WorkloadRevision, other *model.Workload) *record.WorkloadRevision {
	w := *revision.Workload
	w.Replicas, w.Volumes = other.Replicas, maps.Clone(w.Volumes)
	if w.Resources.CPU > other.Resources.CPU || w.Resources.MemoryMB > other.Resources.MemoryMB {
		w.Replicas = min(other.Replicas, revision.Workload.Replicas)
	}
	for name, volume := range w.Volumes {
		volume.SizeMB = max(volume.SizeMB, other.Volumes[name].SizeMB)
		w.Volumes[name] = volume
	}
	return &record.WorkloadRevision{WorkloadVersion: revision.WorkloadVersion, Workload: &w, Secrets: revision.Secrets}
}

func formatRestartCauses(from, to *record.WorkloadRevision) string {
	return strings.Join(from.Workload.RestartCauses(to.Workload), ", ")
}

// describeRevertedSecrets returns a clause that names the secrets whose rotation
// is undone when restored runs in place of rejected, or "" if there are none.
func describeRevertedSecrets(rejected, restored *record.WorkloadRevision) string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(restored.Workload.Secrets)) {
		if rejected.Workload.Secrets[name] != restored.Workload.Secrets[name] {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return ", with the previous value of secret " + strings.Join(names, ", ")
}
