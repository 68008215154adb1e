package agent_test

import (
	"testing"

	"github.com/samber/lo"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// blockNextChange makes an instance's next change wait, until the returned function lets it finish.
func (s *fixture) blockNextChange(inst *model.Instance) (finish func()) {
	s.driver.editObservation(inst.ID, func(*driver.Observation) { s.driver.replacementLimit = -1 })
	return func() {
		s.driver.editObservation(inst.ID, func(o *driver.Observation) {
			s.driver.replacementLimit, o.Replicas[0].WorkloadVersion = 0, o.WorkloadVersion
		})
	}
}

func (s *fixture) awaitNewIncarnation(inst *model.Instance) {
	s.Helper()
	s.awaitStatus(inst.Name, func(status *model.InstanceStatus) bool { return status.Incarnation > inst.Status.Incarnation })
}

func TestAQuotaThatFillsDuringARolloutOnlyDelaysIt(t *testing.T) {
	s := newFixture(t)
	lo.Must(s.reg.PutTenant(t.Context(), admin, decode[model.Tenant]("{name: default, quota: {memory_mb: 400}}"), noOptions))
	a := s.putInstance("a", "")
	s.putInstance("b", "")
	finish := s.blockNextChange(a)
	s.putFamily("default: 100", "default: 200")
	s.awaitNewIncarnation(a)
	s.putInstance("c", "options: {memory: 100}")
	finish()
	s.awaitRollout("done updated=2 skipped=1 failed=0")
	s.expectIncarnations(2, 1, 1)

	s.deleteInstance("c")
	s.awaitRollout("done updated=2 skipped=0 failed=0")
	s.expectIncarnations(2, 2)
}

func TestTheNextLeaderCountsALateRevert(t *testing.T) {
	s := newFixture(t)
	a := s.putInstance("a", "")
	s.putFamily("one", "two")
	s.awaitRollout("done updated=1 skipped=0 failed=0")
	s.stepDown()
	s.driver.editObservation(a.ID, func(o *driver.Observation) { o.Replicas[0].Phase = driver.Failed })
	s.startTerm()
	s.awaitRollout("halted updated=0 skipped=0 failed=1")
}

func TestAnOwnersBadChangeHaltsNoRollout(t *testing.T) {
	s := newFixture(t)
	s.putInstance("a", "")
	s.putInstance("b", "")
	s.putInstance("a", "options: {failure_mode: broken}")
	s.putFamily("one", "two")
	s.awaitRollout("done updated=1 skipped=1 failed=0")
}

func TestSavingWhatFailedAgainIsNoFix(t *testing.T) {
	s := newFixture(t)
	s.putInstance("a", "")
	s.putInstance("b", "")
	s.putFamily("one", "broken")
	s.awaitRollout("halted updated=0 skipped=0 failed=1")
	s.putFamily("one", "broken", "name: db", "name: db\ndescription: Renders the same.")
	s.awaitRollout("halted updated=0 skipped=0 failed=1")
	s.expectIncarnations(2, 1)

	s.putFamily("one", "two")
	s.awaitRollout("done updated=2 skipped=0 failed=0")
}

func TestASecondChangeReachesThoseThatHadTheFirst(t *testing.T) {
	s := newFixture(t)
	a, b := s.putInstance("a", ""), s.putInstance("b", "")
	s.putInstance("c", "")
	finish := s.blockNextChange(b)
	s.putFamily("one", "two")
	testserver.WaitUntil(t, "the engine has the change of a", func() (has bool) {
		s.driver.editObservation(a.ID, func(o *driver.Observation) {
			o.Replicas[0].WorkloadVersion, has = o.WorkloadVersion, o.Incarnation == 2
		})
		return has
	})
	s.awaitNewIncarnation(b)
	s.awaitRollout("running updated=1 skipped=0 failed=0")
	s.putFamily("one", "three")
	finish()
	s.awaitStatus("a", func(status *model.InstanceStatus) bool { return status.Incarnation == 3 })
	s.awaitRollout("done updated=3 skipped=0 failed=0")
}
