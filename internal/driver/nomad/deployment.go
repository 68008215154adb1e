package nomad

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/rollingupdate"
)

// deployment is a watch's state for one job.
type deployment struct {
	cluster  string
	metadata driver.DeploymentMetadata
	// job is nil once it has been purged.
	job    *api.Job
	groups groupSet
	// allocations has those that have not ended, and the failed ones that explain a replica's state.
	allocations       map[string]*allocation
	blockedEvaluation *api.Evaluation
	lastObservation   *driver.Observation
	// needsCleanup is true if an allocation has ended, which may leave secrets unused.
	needsCleanup, writeInFlight bool
	// secretsDrifted is true if someone has edited or deleted the Variables with its secrets.
	secretsDrifted bool
	update         rollingupdate.Tracker
}

// allocation is one run of a replica.
type allocation struct {
	*api.AllocationListStub
	replica int
	task    string

	probeTarget probeTarget
	stopProbe   context.CancelFunc
	probeResult probeResult
	// awaitingProbe is true until the first probe result of an allocation from the initial listing.
	awaitingProbe bool
	// minReadyAt is the time for which a wake-up is scheduled, if the workload has no check.
	minReadyAt time.Time

	crashes rollingupdate.CrashCounter
	// totalCrashes counts the main task's exits up to the event at lastCrashTime. Nomad
	// keeps the events of only three, and its Restarts also counts failures of the node.
	totalCrashes  int
	lastCrashTime int64

	// output is what the task had printed by the failure at outputAt.
	output         string
	outputAt       time.Time
	awaitingOutput bool
}

// setJob keeps the last valid metadata if the job's cannot be decoded, which is also reported as drift.
func (d *deployment) setJob(job *api.Job) {
	d.job, d.groups = job, parseGroupSet(job)
	if job == nil {
		return
	}
	d.needsCleanup = d.needsCleanup || isRemoving(job)
	if metadata, err := driver.DecodeMetadata(job.Meta[metaLabel]); err == nil && metadata.ID == d.metadata.ID {
		d.metadata = metadata
	}
}

func (d *deployment) setAllocation(stub *api.AllocationListStub) {
	replica, ok := parseGroup(livePrefix, stub.TaskGroup)
	if !ok {
		return
	}
	a := d.allocations[stub.ID]
	if a == nil {
		a = &allocation{replica: replica, stopProbe: func() {}}
		d.allocations[stub.ID] = a
	} else if isTerminal(stub) {
		d.needsCleanup = true
	}
	a.AllocationListStub = stub
	if stub.AllocatedResources != nil {
		for name := range stub.AllocatedResources.Tasks {
			if _, ok := parseMainTask(name); ok {
				a.task = name
			}
		}
	}
	failed := d.findLastFailed(replica)
	d.dropAllocations(func(a *allocation) bool {
		return a.replica == replica && isTerminal(a.AllocationListStub) && a != failed
	})
}

func (d *deployment) dropAllocations(drop func(*allocation) bool) {
	for id, a := range d.allocations {
		if drop(a) {
			a.stopProbe()
			delete(d.allocations, id)
		}
	}
}

func (d *deployment) findLastFailed(replica int) (last *allocation) {
	for _, a := range d.allocations {
		if a.replica == replica && a.ClientStatus == api.AllocClientStatusFailed && (last == nil || a.CreateIndex > last.CreateIndex) {
			last = a
		}
	}
	return last
}

// currentAllocations returns each replica's oldest non-terminal allocation, since Nomad starts a
// replacement only after that one has ended.
func (d *deployment) currentAllocations() map[int]*allocation {
	current := map[int]*allocation{}
	for _, a := range d.allocations {
		if other := current[a.replica]; !isTerminal(a.AllocationListStub) && (other == nil || a.CreateIndex < other.CreateIndex) {
			current[a.replica] = a
		}
	}
	return current
}

func (d *deployment) occupiedIndexes() map[int]bool {
	occupied := map[int]bool{}
	for i := range d.currentAllocations() {
		occupied[i] = true
	}
	return occupied
}

func (d *deployment) isDrifted() bool { return d.job != nil && (d.secretsDrifted || isDrifted(d.job)) }

func (d *deployment) observe(now time.Time) *driver.Observation {
	o := &driver.Observation{Cluster: d.cluster, DeploymentMetadata: d.metadata, Removing: d.job == nil || isRemoving(d.job), Drifted: d.isDrifted()}
	current := d.currentAllocations()
	indexes := slices.Concat(
		slices.Collect(maps.Keys(current)), slices.Collect(maps.Keys(d.groups.live)), slices.Collect(maps.Keys(d.groups.staged)))
	slices.Sort(indexes)
	for _, i := range slices.Compact(indexes) {
		r := d.observeReplica(i, current[i])
		reason, transient := d.describeUnplaced(i, now)
		if transient {
			r.Reason = reason
		} else {
			o.Blocked = cmp.Or(o.Blocked, reason)
		}
		o.Replicas = append(o.Replicas, r)
	}
	return o
}

// observeReplica describes a replica, whose allocation may be nil.
func (d *deployment) observeReplica(index int, a *allocation) driver.Replica {
	r := driver.Replica{Index: index, Phase: driver.Starting}
	group := cmp.Or(d.groups.live[index], d.groups.staged[index])
	var task string
	if a == nil {
		task = findMainTask(group).Name
	} else {
		task = a.task
		r.Node, r.Restarts, r.Endpoints, r.Reason = a.NodeName, int(a.state().Restarts), a.endpoints(), describeLastExit(a.state())
	}
	r.WorkloadVersion, _ = parseMainTask(task)
	if a != nil && a.isStopping() || d.job == nil || isRemoving(d.job) {
		r.Phase = driver.Stopping
		return r
	}
	if source, f := d.findFailure(index, a, task); source != nil {
		r.Phase, r.Output = driver.Failed, source.output
		r.Reason = f.reason + buildInstallHint(group, f, source.output)
	} else if a != nil && a.probeResult.ready {
		r.Phase = driver.Ready
	} else if a != nil {
		r.Reason = cmp.Or(a.probeResult.reason, describePending(a))
	} else if last := d.findLastFailed(index); last != nil && last.task == task {
		f, _ := classifyFailure(last)
		r.Reason = f.reason
	}
	return r
}

// findFailure returns the error that makes a replica Failed and the allocation that had it, or a nil allocation.
func (d *deployment) findFailure(index int, a *allocation, task string) (*allocation, failure) {
	if a != nil && a.isRunning() && a.crashes.IsStable() {
		return nil, failure{}
	}
	for _, source := range []*allocation{a, d.findLastFailed(index)} {
		if source != nil && source.task == task {
			if f, failed := classifyFailure(source); failed {
				return source, f
			}
		}
	}
	return nil, failure{}
}

// describeUnplaced returns the scheduler's reason for not having placed a replica's live group.
func (d *deployment) describeUnplaced(index int, now time.Time) (reason string, transient bool) {
	g := d.groups.live[index]
	if g == nil || d.blockedEvaluation == nil || d.blockedEvaluation.ModifyIndex < *d.job.JobModifyIndex {
		return "", false
	}
	for _, a := range d.allocations {
		if a.replica == index && a.runsGroup(g) && (!isTerminal(a.AllocationListStub) || a.CreateIndex > d.blockedEvaluation.ModifyIndex) {
			return "", false
		}
	}
	return describePlacementFailure(d.blockedEvaluation.FailedTGAllocs[*g.Name], now.Sub(time.Unix(0, *d.job.SubmitTime)))
}

// runsGroup reports whether the allocation has the workload version and the privileges of group. See restrictedExtraDiskMB.
func (a *allocation) runsGroup(group *api.TaskGroup) bool {
	return a.task == findMainTask(group).Name && a.AllocatedResources != nil &&
		a.AllocatedResources.Shared.DiskMB == int64(*group.EphemeralDisk.SizeMB)
}

func (a *allocation) state() *api.TaskState { return cmp.Or(a.TaskStates[a.task], &api.TaskState{}) }

func (a *allocation) isRunning() bool { return a.state().State == "running" }

func (a *allocation) isStopping() bool { return a.DesiredStatus != api.AllocDesiredStatusRun }

func (a *allocation) endpoints() map[string]string {
	if a.AllocatedResources == nil || len(a.AllocatedResources.Shared.Ports) == 0 {
		return nil
	}
	endpoints := map[string]string{}
	for _, p := range a.AllocatedResources.Shared.Ports {
		endpoints[p.Label] = net.JoinHostPort(p.HostIP, strconv.Itoa(p.Value))
	}
	return endpoints
}
