package agent_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/samber/lo"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// reportCapabilities starts a new term, whose watch reports capabilities, and waits until they are stored.
func (s *fixture) reportCapabilities(capabilities model.Capabilities) {
	s.Helper()
	s.driver.capabilities = capabilities
	s.startTerm()
	testserver.WaitUntil(s, "the location's record has the capabilities", func() bool {
		location := record.Locations.Get(s.store.CachedState(), "edge")
		return location != nil && reflect.DeepEqual(location.Capabilities, capabilities)
	})
}

func TestWorkloadThatRequiresAMissingCapabilityIsRefused(t *testing.T) {
	s := newFixture(t)
	s.putFamily("class: local", "class: shared")
	s.stepDown()
	s.reportCapabilities(model.Capabilities{})
	_, err := s.reg.PutInstance(t.Context(), admin, decode[model.Instance]("{location: edge, family: db, name: a}"), noOptions)
	if model.CodeOf(err) != model.CodeInvalid || !strings.Contains(err.Error(), "shared_volumes") {
		t.Errorf("the write returned %v, expected a refusal that names the capability", err)
	}

	// A host of release 0.1.0 reports nil, and has shared volumes.
	for name, capabilities := range map[string]model.Capabilities{"a": {model.CapabilitySharedVolumes}, "b": nil} {
		s.stepDown()
		s.reportCapabilities(capabilities)
		if status := s.putInstance(name, "").Status; status.State != model.StateRunning {
			t.Errorf("with the capabilities %v the status is %+v", capabilities, status)
		}
	}
}

func TestWorkloadIsNotSentToADriverThatLostACapability(t *testing.T) {
	s := newFixture(t)
	s.putFamily("class: local", "class: shared")
	s.stepDown()
	lo.Must(s.reg.PutInstance(t.Context(), admin, decode[model.Instance]("{location: edge, family: db, name: a}"), noOptions))
	s.reportCapabilities(model.Capabilities{})
	status := s.awaitStatus("a", func(status *model.InstanceStatus) bool { return status.Settled }).Status
	if status.State != model.StateFailed || !strings.Contains(status.Reason, "shared_volumes") || len(status.Replicas) != 0 {
		t.Errorf("the status is %+v", status)
	}
}
