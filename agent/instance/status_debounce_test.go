package instance

import (
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
)

func TestOnlyTheProgressOfAStartIsDeferred(t *testing.T) {
	starting := func(f *plannerFixture) *plannerFixture {
		return f.observeReplicas(driver.Replica{WorkloadVersion: f.plan.Target.WorkloadVersion, Phase: driver.Starting})
	}
	changed := func(f *plannerFixture) *plannerFixture { return f.startAndConverge().change("v2", 1) }
	drains := func(f *plannerFixture) *plannerFixture {
		return f.observeReplicas(driver.Replica{WorkloadVersion: f.plan.Fallback.WorkloadVersion, Phase: driver.Stopping})
	}
	draining := func(f *plannerFixture) *plannerFixture { return drains(changed(f)) }
	for name, c := range map[string]struct {
		stored, next func(*plannerFixture) *plannerFixture
		want         bool
	}{
		"a replica appears":          {(*plannerFixture).reconcile, starting, true},
		"it follows one that stops":  {draining, starting, true},
		"the first plan":             {func(f *plannerFixture) *plannerFixture { return f }, (*plannerFixture).reconcile, false},
		"it becomes ready":           {(*plannerFixture).reconcile, (*plannerFixture).converge, false},
		"it fails":                   {(*plannerFixture).reconcile, (*plannerFixture).enterCrashLoop, false},
		"it gives a reason":          {(*plannerFixture).reconcile, (*plannerFixture).becomeUnready, false},
		"the old one begins to stop": {changed, drains, false},
		"one that was ready is not":  {(*plannerFixture).startAndConverge, starting, false},
		"its owner acts":             {(*plannerFixture).reconcile, (*plannerFixture).restart, false},
	} {
		f := c.stored(newPlannerFixture(t))
		stored, before := f.plan, f.status
		f.now = f.now.Add(time.Second)
		c.next(f)
		if got := canDeferStatus(stored, f.plan, before, f.status); got != c.want {
			t.Errorf("%s: canDeferStatus is %t", name, got)
		}
	}
}

func TestFurtherChangesDoNotExtendTheDebounceInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		status, due := newPlannerFixture(t).reconcile().status, time.Now().Add(statusDebounceInterval)
		p := &reconciliation{}
		for range 2 {
			if p = (&reconciliation{previous: p.next}); !p.deferStatusWrite(status) || !p.requeueAt.Equal(due) {
				t.Fatalf("the next reconciliation is at %s, want %s", p.requeueAt, due)
			}
			time.Sleep(statusDebounceInterval / 2)
		}
		if (&reconciliation{previous: p.next}).deferStatusWrite(status) {
			t.Error("it was deferred when it was due")
		}
	})
}

func TestCrashOfAReplicaThatWasNeverStoredGetsAnEvent(t *testing.T) {
	const key = "default/edge/db/a"
	f := newPlannerFixture(t).reconcile()
	st, lock := storetest.Open(t, nil)
	cfg := &Config{Limits: NewTenantLimits(), Term: storetest.AcquireTerm(t, st, lock), Log: zap.NewNop()}
	if err := cfg.Term.Write(t.Context(), func(tx *store.Txn) error {
		record.Instances.Put(tx, key, f.inst)
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	var previous retryState
	save := func() *record.Status {
		p := &reconciliation{cfg: cfg, key: key, records: readRecords(st.CachedState(), key), previous: previous}
		if err := p.save(t.Context(), &planner{input: &f.planInput, plan: f.plan}); err != nil {
			t.Fatal(err)
		}
		previous = p.next
		return record.Statuses.Get(st.CachedState(), key)
	}
	initial := save()
	replica := driver.Replica{WorkloadVersion: f.plan.Target.WorkloadVersion, Phase: driver.Starting}
	if f.observeReplicas(replica); save() != initial {
		t.Error("the replica was stored at once")
	}
	replica.Restarts++
	f.observeReplicas(replica)
	if eventCount := save().EventCount - initial.EventCount; eventCount != 1 {
		t.Errorf("%d events are stored", eventCount)
	}
}

func TestStoredStatusSupersedesADeferredOne(t *testing.T) {
	f := newPlannerFixture(t).reconcile()
	first := &reconciliation{records: instanceRecords{status: new(f.status)}}
	first.deferStatusWrite(f.observeReplicas(f.newReplica(driver.Starting)).status)
	// The write that made it running reported a failure, and yet it was committed.
	f.converge()
	next := &reconciliation{records: instanceRecords{status: new(f.status)}, previous: first.next}
	if events := computeStatusEvents(&f.planInput, next.getPreviousStatus(), &f.status); len(events) != 0 {
		t.Errorf("the events %+v are repeated", events)
	}
}
