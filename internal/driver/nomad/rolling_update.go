package nomad

import (
	"iter"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/rollingupdate"
)

// groupSet holds a job's groups by replica index. Live groups run, and staged groups are their pending replacements.
type groupSet struct{ live, staged map[int]*api.TaskGroup }

// parseGroupSet returns the groups of job, which may be nil.
func parseGroupSet(job *api.Job) groupSet {
	l := groupSet{live: map[int]*api.TaskGroup{}, staged: map[int]*api.TaskGroup{}}
	if job == nil || *job.Stop {
		return l
	}
	for _, g := range job.TaskGroups {
		if i, ok := parseGroup(livePrefix, *g.Name); ok && *g.Count > 0 {
			l.live[i] = g
		} else if i, ok := parseGroup(stagedPrefix, *g.Name); ok {
			l.staged[i] = g
		}
	}
	return l
}

// all returns each group, live or staged, with its replica.
func (l groupSet) all() iter.Seq2[int, *api.TaskGroup] {
	return func(yield func(int, *api.TaskGroup) bool) {
		for _, groups := range []map[int]*api.TaskGroup{l.live, l.staged} {
			for i, g := range groups {
				if !yield(i, g) {
					return
				}
			}
		}
	}
}

// toTaskGroups is the inverse of parseGroupSet.
func (l groupSet) toTaskGroups() []*api.TaskGroup {
	var groups []*api.TaskGroup
	add := func(from map[int]*api.TaskGroup, name func(int) string, count int) {
		for _, i := range slices.Sorted(maps.Keys(from)) {
			g := *from[i]
			g.Name, g.Count = new(name(i)), &count
			// Only the agent sets deadlines and reverts, so Nomad runs no deployment of its own.
			g.Update = &api.UpdateStrategy{MaxParallel: new(0), ProgressDeadline: new(time.Duration(0))}
			groups = append(groups, &g)
		}
	}
	add(l.live, liveGroupName, 1)
	add(l.staged, stagedGroupName, 0)
	return groups
}

// isDrifted reports whether another client wrote the job last. Each write by Regent stores the version that
// it will get in metaVersion, and Nomad increments the version on any edit.
func isDrifted(job *api.Job) bool {
	return *job.Stop || job.Meta[metaVersion] != strconv.FormatUint(*job.Version, 10)
}

func isRemoving(job *api.Job) bool {
	return !isDrifted(job) && job.LookupTaskGroup(removedGroup) != nil
}

// planGroups merges the desired groups into job, which may be nil. An outdated replica gets a staged group,
// unless it is the only replica and paused is false. occupied has the replicas with a non-terminal
// allocation, since two allocations must never share a volume.
func planGroups(job *api.Job, desiredGroups []*api.TaskGroup, occupied map[int]bool, paused bool) groupSet {
	current, next := parseGroupSet(job), parseGroupSet(nil)
	for i, desired := range desiredGroups {
		switch live := current.live[i]; {
		case live == nil && occupied[i]:
			next.staged[i] = desired
		case live == nil:
			next.live[i] = desired
		case findMainTask(live).Name != findMainTask(desired).Name && (len(desiredGroups) > 1 || paused):
			next.live[i], next.staged[i] = live, desired
		case findMainTask(live).Name != findMainTask(desired).Name, isDrifted(job):
			next.live[i] = desired
		default:
			next.live[i] = withStopSettings(live, desired)
		}
	}
	return next
}

// withStopSettings returns the up-to-date group live with the stop signal and timeout of desired, which
// Nomad updates in place. Any other field of desired could differ after an upgrade or a change of config,
// and would restart the replica.
func withStopSettings(live, desired *api.TaskGroup) *api.TaskGroup {
	kept := *live
	kept.Tasks = nil
	for _, task := range live.Tasks {
		t := *task
		t.KillSignal, t.KillTimeout = findMainTask(desired).KillSignal, findMainTask(desired).KillTimeout
		kept.AddTask(&t)
	}
	return &kept
}

// restrictionTimeout is how long a replica that is not ready delays the next
// restriction. Without it, one failing replica would let the others keep their privileges.
const restrictionTimeout = 10 * time.Minute

// updateStep lists the replicas that one write of a job replaces.
type updateStep struct {
	// promote has the replicas whose staged group becomes live.
	promote []int
	// restrict has the replicas whose live group keeps its workload version and loses its excess
	// privileges. Such a replacement is never staged: release 0.1.0 cannot tell it
	// from its predecessor, and as leader would promote all of them at once.
	restrict []int
}

func (s updateStep) isEmpty() bool { return len(s.promote) == 0 && len(s.restrict) == 0 }

// updateState is what planStep needs to know about a job besides its groups.
type updateState struct {
	// replicas is the result of deployment.describeUpdate.
	replicas []rollingupdate.Replica
	// occupied has the replicas that have an allocation which has not ended.
	occupied map[int]bool
	// sinceLastWrite is the age of the job's current version.
	sinceLastWrite time.Duration
	paused         bool
}

// planStep returns the replicas to replace now. Restrictions wait while there is a replica to promote.
func (l groupSet) planStep(state updateState) updateStep {
	promote := rollingupdate.SelectReplicas(state.replicas, state.paused)
	var restrictions []rollingupdate.Replica
	for _, r := range state.replicas {
		switch group := l.live[r.Index]; {
		case group == nil:
			// An added replica replaces nothing, and waits only for the previous allocation of its index to end.
			if !state.occupied[r.Index] && !state.paused {
				promote = append(promote, r.Index)
			}
		case hasExcessPrivileges(group):
			// A restriction keeps the workload, so an unready replica never has to wait for it.
			restrictions = append(restrictions, rollingupdate.Replica{Index: r.Index, Phase: r.Phase, Outdated: true, UnreadyBeforeUpdate: true})
		case state.sinceLastWrite < restrictionTimeout:
			restrictions = append(restrictions, rollingupdate.Replica{Index: r.Index, Phase: r.Phase})
		}
	}
	if len(promote) > 0 {
		return updateStep{promote: promote}
	}
	return updateStep{restrict: rollingupdate.SelectReplicas(restrictions, state.paused)}
}

// describeUpdate returns the state of each replica that has a group, as of the last observation.
func (d *deployment) describeUpdate() []rollingupdate.Replica {
	var replicas []rollingupdate.Replica
	current := d.currentAllocations()
	for _, r := range d.lastObservation.Replicas {
		live, staged, a := d.groups.live[r.Index], d.groups.staged[r.Index], current[r.Index]
		if live == nil && staged == nil {
			continue
		}
		// The live group is what a promotion replaces. Until an allocation runs it, it is starting.
		if live == nil || a == nil || !a.runsGroup(live) {
			r.Phase = driver.Starting
		}
		replicas = append(replicas, rollingupdate.Replica{Index: r.Index, Phase: r.Phase, Outdated: live != nil && staged != nil})
	}
	d.update.Observe(d.metadata.WorkloadVersion, replicas)
	return replicas
}

func (l groupSet) hasExcessPrivileges() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(l.live)), hasExcessPrivileges)
}

func (l groupSet) applyStep(step updateStep) {
	// No allocation runs a staged group, so this restarts nothing.
	for i, group := range l.staged {
		l.staged[i] = restrictGroup(group)
	}
	for _, i := range step.promote {
		l.live[i] = l.staged[i]
		delete(l.staged, i)
	}
	for _, i := range step.restrict {
		l.live[i] = restrictGroup(l.live[i])
	}
}
