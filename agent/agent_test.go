package agent_test

import (
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

func isHeld(status *model.InstanceStatus) bool { return status.Pending == model.PendingHeld }

func TestOutputsPairEachReplicaWithItsOwnSecret(t *testing.T) {
	const first, second = "first-0123456789ab", "second-0123456789ab"
	s := newFixture(t)
	s.driver.replacementLimit = 1
	a := s.putInstance("a", "options: {replicas: 3}, secrets: {password: "+first+"}")
	expect := func(when, want string) {
		t.Helper()
		if got := lo.Must(s.reg.Outputs(s.store.CachedState(), admin, ref("a")))["url"]; got != want {
			t.Errorf("%s the output is %s, want %s", when, got, want)
		}
	}

	lo.Must(s.reg.SetSecrets(t.Context(), admin, ref("a"), map[string]*string{"password": new(second)}, noOptions))
	s.awaitStatus("a", func(status *model.InstanceStatus) bool { return status.Replicas[0].Hash != a.Status.CurrentHash })
	expect("halfway through a rotation", second+"@host:0")

	s.driver.editObservation(a.ID, func(o *driver.Observation) {
		s.driver.replacementLimit = -1
		o.Replicas[1].WorkloadVersion, o.Replicas[1].Phase = o.WorkloadVersion, driver.Failed
	})
	s.awaitStatus("a", func(status *model.InstanceStatus) bool { return status.Pending == model.PendingReverted })
	expect("halfway through its revert", first+"@host:2")
}

func TestASlowStartShowsItsReplica(t *testing.T) {
	s := newFixture(t)
	doc := decode[model.Instance]("{location: edge, family: db, name: a, options: {failure_mode: slow}}")
	lo.Must(s.reg.PutInstance(t.Context(), admin, doc, noOptions))
	s.awaitStatus("a", func(status *model.InstanceStatus) bool { return len(status.Replicas) == 1 })
}

func TestAWaitingChangeDoesNotScalePastTheQuota(t *testing.T) {
	s := newFixture(t)
	lo.Must(s.reg.PutTenant(t.Context(), admin, decode[model.Tenant]("{name: default, quota: {memory_mb: 100}}"), noOptions))
	s.putInstance("a", "updates: manual")
	s.putInstance("a", "updates: manual, options: {memory: 20, replicas: 5}")
	if used := lo.Must(s.reg.Tenant(s.store.CachedState(), admin, "default")).Used.MemoryMB; used != 100 {
		t.Errorf("%d MB are in use under a quota of 100", used)
	}
	lo.Must(s.reg.Restart(t.Context(), admin, ref("a"), noOptions))
	s.awaitStatus("a", func(status *model.InstanceStatus) bool { return status.Settled && len(status.Replicas) == 5 })
}

func TestVolumesOfAHeldOrphanAreReleasedWithIt(t *testing.T) {
	s := newFixture(t)
	s.restoreEarlierStoreAfter(func() { s.putInstance("a", "") })
	testserver.WaitUntil(t, "the orphan is listed", func() bool { return len(registry.ListOrphans(s.store.CachedState())) == 1 })
	a := s.putInstance("a", "")
	var storage string
	s.driver.editObservation(a.ID, func(o *driver.Observation) { storage = o.Storage })
	s.deleteInstance("a")
	volumes := lo.Must(s.reg.Volumes(s.store.CachedState(), admin, ""))
	if !isHeld(a.Status) || len(volumes) != 1 || volumes[0].ID != storage+"-data" || volumes[0].State != model.VolumeReleased {
		t.Errorf("an instance that was %+v has left %+v", a.Status, volumes)
	}
}

func TestSavingALostFamilyChangeAgainRestartsNothing(t *testing.T) {
	s := newFixture(t)
	s.putInstance("a", "")
	s.putInstance("b", "")
	s.restoreEarlierStoreAfter(func() {
		s.putFamily("one", "two")
		s.awaitRollout("done updated=2 skipped=0 failed=0")
		s.putInstance("b", "options: {failure_mode: glad}")
	})
	s.awaitStatus("a", isHeld)
	s.awaitStatus("b", isHeld)

	s.putFamily("one", "two")
	s.awaitRollout("done updated=1 skipped=1 failed=0")
	s.putInstance("b", "options: {failure_mode: glad}")
	s.awaitStatus("a", func(status *model.InstanceStatus) bool { return status.Settled && status.Pending == "" })
	s.expectIncarnations(2, 3)
}

func TestPauseIsPropagatedToTheDriver(t *testing.T) {
	s := newFixture(t)
	s.stepDown()
	lo.Must(s.reg.PutSettings(t.Context(), admin, decode[model.Settings]("locations: {edge: {paused: true}}"), noOptions))
	s.startTerm()
	testserver.WaitUntil(t, "the driver is paused", s.driver.paused.Load)
	lo.Must(s.reg.DeleteSettings(t.Context(), admin, noOptions))
	testserver.WaitUntil(t, "the driver goes on", func() bool { return !s.driver.paused.Load() })
}

func TestSuspendingAndWakingMakeNoRevision(t *testing.T) {
	s := newFixture(t)
	lo.Must(s.reg.PutTenant(t.Context(), admin, decode[model.Tenant]("{name: default, quota: {memory_mb: 100}}"), noOptions))
	created := s.putInstance("a", "")
	require.NoError(t, s.store.Write(t.Context(), func(tx *store.Txn) error {
		record.Suspensions.Put(tx, ref("a").Key(), &record.Suspension{Suspended: true, Serial: tx.Revision()})
		return nil
	}))
	s.awaitStatus("a", func(status *model.InstanceStatus) bool { return status.Settled && status.State == model.StateSuspended })

	s.putInstance("b", "")
	_, err := s.reg.Start(t.Context(), admin, ref("a"), noOptions)
	require.ErrorContains(t, err, "quota of memory_mb")
	s.deleteInstance("b")

	woken := lo.Must(s.reg.Start(t.Context(), admin, ref("a"), noOptions))
	require.Equal(t, model.ActionUpdate, woken.Action)
	require.False(t, woken.Document.Status.Settled)
	running := s.awaitStatus("a", func(status *model.InstanceStatus) bool { return status.Settled })
	require.Equal(t, model.StateRunning, running.Status.State)
	require.Equal(t, created.Revision, running.Revision)
	require.Len(t, lo.Must(s.reg.History(t.Context(), s.store.CachedState(), admin, ref("a"))), 1)

	s.deleteInstance("a")
	require.Nil(t, record.Suspensions.Get(s.store.CachedState(), ref("a").Key()))
}
