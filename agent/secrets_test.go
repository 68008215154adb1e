package agent_test

import (
	"strings"
	"testing"

	"github.com/samber/lo"

	"github.com/regent-cp/regent/model"
)

const oldPassword, newPassword = "old-0123456789abcdef", "new-0123456789abcdef"

func (s *fixture) rotatePassword() *model.Instance {
	s.Helper()
	lo.Must(s.reg.SetSecrets(s.Context(), admin, ref("a"), map[string]*string{"password": new(newPassword)}, noOptions))
	return s.awaitStatus("a", func(status *model.InstanceStatus) bool { return status.Settled })
}

func (s *fixture) expectPasswordOutput(when, expected string) {
	s.Helper()
	if got := lo.Must(s.reg.Outputs(s.store.CachedState(), admin, ref("a")))["password"]; got != expected {
		s.Errorf("%s the password output is %q, expected %q", when, got, expected)
	}
}

func TestOutputsOfAStoppedInstanceAreThoseOfItsNextStart(t *testing.T) {
	s := newFixture(t)
	s.putInstance("a", "updates: manual, secrets: {password: "+oldPassword+"}")
	s.rotatePassword()
	s.expectPasswordOutput("while the rotation waits for a restart", oldPassword)
	s.putInstance("a", "updates: manual, active: false")
	s.expectPasswordOutput("while it is stopped", newPassword)

	doc := decode[model.Instance]("{location: edge, family: db, name: a, updates: manual, options: {failure_mode: slow}}")
	lo.Must(s.reg.PutInstance(t.Context(), admin, doc, noOptions))
	s.awaitStatus("a", func(status *model.InstanceStatus) bool { return len(status.Replicas) == 1 })
	s.expectPasswordOutput("while it starts", newPassword)
}

func TestRevertedRotationIsReportedAndNotShownAsTheNextStart(t *testing.T) {
	s := newFixture(t)
	s.driver.requiredPassword = oldPassword
	s.putInstance("a", "secrets: {password: "+oldPassword+"}")
	if reason := s.rotatePassword().Status.PendingReason; !strings.Contains(reason, "previous value of secret password") {
		t.Errorf("the pending reason %q does not name the secret", reason)
	}
	s.putInstance("a", "active: false")
	s.expectPasswordOutput("while it is stopped", oldPassword)
}

func TestRotationSurvivesDeletion(t *testing.T) {
	for name, spec := range map[string]string{"stopped": "active: false", "manual updates": "updates: manual"} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			s.putInstance("a", "secrets: {password: "+oldPassword+"}")
			s.putInstance("a", spec)
			s.rotatePassword()
			s.deleteInstance("a")
			if status := s.putInstance("a", "").Status; status.State != model.StateRunning || status.Pending != "" {
				t.Errorf("the status is %+v", status)
			}
			s.expectPasswordOutput("after it is created again", newPassword)
		})
	}
}

func TestSecretThatOpensTheDataSurvivesRotationAndDeletion(t *testing.T) {
	s := newFixture(t)
	s.driver.requiredPassword = oldPassword
	s.putInstance("a", "secrets: {password: "+oldPassword+"}")
	s.putInstance("a", "active: false")
	s.rotatePassword()
	s.deleteInstance("a")
	s.putInstance("a", "active: false")
	s.deleteInstance("a")
	status := s.putInstance("a", "").Status
	if status.State != model.StateRunning || !strings.Contains(status.PendingReason, "previous value of secret password") {
		t.Errorf("the status is %+v", status)
	}
	s.expectPasswordOutput("after the revert", oldPassword)
}
