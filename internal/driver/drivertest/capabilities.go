package drivertest

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/regent-cp/regent/model"
)

// CheckCapabilities tests that the capabilities in the Synced event agree with
// ValidateWorkload, and that they include shared volumes only if sharedVolumes is true.
func CheckCapabilities(t *testing.T, h *Harness, sharedVolumes bool) {
	h.mu.Lock()
	capabilities := h.capabilities
	h.mu.Unlock()
	assert.NotNil(t, capabilities, "capabilities in the Synced event")
	assert.Equal(t, sharedVolumes, capabilities.Has(model.CapabilitySharedVolumes), "capabilities %v", capabilities)
	for _, class := range []model.VolumeClass{model.VolumeLocal, model.VolumeShared} {
		w := WithData(Service(1), class).Workload
		reported, validated := capabilities.Check(w), h.Driver.ValidateWorkload(w, nil)
		assert.Equal(t, reported == nil, validated == nil, "%s volume: Capabilities.Check returned %v, ValidateWorkload %v", class, reported, validated)
	}
}
