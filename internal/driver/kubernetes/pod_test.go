package kubernetes

import (
	"testing"

	"github.com/regent-cp/regent/internal/driver/drivertest"
)

// The API server enforces the Restricted standard in the other tests. That standard allows both of these.
func TestPodGetsNoTokenAndNoServiceVariables(t *testing.T) {
	pod := buildPodTemplate("cluster", drivertest.Service(1), "secret").Spec
	for field, value := range map[string]*bool{"automountServiceAccountToken": pod.AutomountServiceAccountToken, "enableServiceLinks": pod.EnableServiceLinks} {
		if value == nil || *value {
			t.Errorf("%s is true, or has its default of true", field)
		}
	}
}
