package instance

import (
	"cmp"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/regent-cp/regent/agent/location"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/model"
)

// plannerFixture is one instance, its engine and a clock, with computePlan and computeStatus in between.
type plannerFixture struct {
	planInput
	t        *testing.T
	plan     record.Plan
	status   record.Status
	events   []string
	revision uint64
}

func newPlannerFixture(t *testing.T) *plannerFixture {
	f := &plannerFixture{t: t, revision: 10}
	f.now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	f.storeFormat = 2
	f.inst = &record.Instance{ID: "id", Revision: f.revision}
	f.setExpected("v1", 1)
	return f
}

func newRevision(version string, replicas int) *record.WorkloadRevision {
	w := &model.Workload{Replicas: replicas, Check: &model.Check{Port: "main"}}
	w.Command = []model.Text{model.Literal(version)}
	return &record.WorkloadRevision{Hash: w.Hash(), Workload: w}
}

func computeHash(version string) string { return newRevision(version, 1).Hash }

// edit is a write by the owner.
func (f *plannerFixture) edit(change func(*record.Instance)) *plannerFixture {
	f.revision++
	f.inst.Revision = f.revision
	change(f.inst)
	return f.reconcile()
}

func (f *plannerFixture) setExpected(version string, replicas int) *plannerFixture {
	f.expected = newRevision(version, replicas)
	return f
}

func (f *plannerFixture) change(version string, replicas int) *plannerFixture {
	return f.setExpected(version, replicas).edit(func(*record.Instance) {})
}

func (f *plannerFixture) restart() *plannerFixture {
	return f.edit(func(i *record.Instance) { i.Restart = i.Revision })
}

func (f *plannerFixture) setActive(active bool) *plannerFixture {
	return f.edit(func(i *record.Instance) { i.Spec.Active = &active })
}

func (f *plannerFixture) advanceClock(d time.Duration) *plannerFixture {
	f.now = f.now.Add(d)
	return f.reconcile()
}

// reconcile runs the planner, and checks that a second would change nothing.
func (f *plannerFixture) reconcile() *plannerFixture {
	f.t.Helper()
	d := computePlan(&f.planInput, f.plan)
	f.plan = d.plan
	if f.plan.Serial == serialUnassigned && f.plan.Target != nil && f.plan.Hold == nil {
		f.revision = max(f.revision, record.ValueOrZero(f.observed.Observation).Serial) + 1
		f.plan.Serial, f.driverError = f.revision, nil
	}
	for _, e := range d.events {
		f.events = append(f.events, e.Type)
	}
	f.status = computeStatus(&f.planInput, &f.plan)
	again := computePlan(&f.planInput, f.plan)
	again.plan.Progress = f.plan.Progress
	if !reflect.DeepEqual(again.plan, f.plan) || len(again.events) > 0 {
		f.t.Fatalf("the plan is not stable:\n%+v\n%+v", f.plan, again.plan)
	}
	return f
}

// observeReplicas makes the engine report the plan as applied, with these replicas.
func (f *plannerFixture) observeReplicas(replicas ...driver.Replica) *plannerFixture {
	for i := range replicas {
		replicas[i].Index = i
	}
	label := driver.DeploymentMetadata{ID: f.inst.ID, Serial: f.plan.Serial, WorkloadVersion: f.plan.Target.WorkloadVersion}
	f.observed = location.TimedObservation{Observation: &driver.Observation{DeploymentMetadata: label, Replicas: replicas}, ObservedAt: f.now}
	return f.reconcile()
}

func (f *plannerFixture) newReplica(phase driver.Phase) driver.Replica {
	return driver.Replica{WorkloadVersion: f.plan.Target.WorkloadVersion, Phase: phase, Reason: "exit status 3"}
}

// converge makes the engine do all that the plan asks.
func (f *plannerFixture) converge() *plannerFixture {
	replicas := make([]driver.Replica, f.plan.ExpectedReplicaCount())
	for i := range replicas {
		replicas[i] = f.newReplica(driver.Ready)
	}
	return f.observeReplicas(replicas...)
}

func (f *plannerFixture) startAndConverge() *plannerFixture { return f.reconcile().converge() }

func (f *plannerFixture) enterCrashLoop() *plannerFixture {
	return f.observeReplicas(f.newReplica(driver.Failed))
}

func (f *plannerFixture) becomeUnready() *plannerFixture {
	return f.observeReplicas(f.newReplica(driver.Starting))
}

// observeNewerDeployment makes the engine report a deployment that is newer than the stored plan, as after a restore.
func (f *plannerFixture) observeNewerDeployment(version string, replicas int) *plannerFixture {
	o := &driver.Observation{Serial: 1000, Hash: computeHash(version), Incarnation: 7}
	for i := range replicas {
		o.Replicas = append(o.Replicas, driver.Replica{Index: i, WorkloadVersion: o.WorkloadVersion, Phase: driver.Ready})
	}
	f.observed = location.TimedObservation{Observation: o, ObservedAt: f.now}
	return f.reconcile()
}

var errConnectionRefused = errors.New("connection refused")

// outcome is what a scenario should come to.
type outcome struct {
	// target is the version that the plan asks for.
	target      string
	incarnation uint64
	replicas    int
	state       model.State
	settled     bool
	pending     model.Pending
	// reason is part of the reason, or else of the pending reason.
	reason string
	// events is all of them, separated by spaces.
	events string
}

func (f *plannerFixture) expectOutcome(want outcome) {
	f.t.Helper()
	got := outcome{
		replicas: f.plan.ExpectedReplicaCount(), state: f.status.State, settled: f.status.Settled, pending: f.status.Pending,
		reason: cmp.Or(f.status.Reason, f.status.PendingReason), events: strings.Join(f.events, " "),
	}
	if target := f.plan.Target; target != nil {
		got.target, got.incarnation = target.Workload.Command[0].String(), target.Incarnation
	}
	if want.reason != "" && strings.Contains(got.reason, want.reason) {
		got.reason = want.reason
	}
	if got != want {
		f.t.Errorf("\n got %+v\nwant %+v", got, want)
	}
	if s := f.status; s.ExpectedHash != s.CurrentHash && s.PendingReason == "" {
		f.t.Errorf("the hashes differ with no reason: %+v", s)
	}
}
