package drivertest

import (
	"testing"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// LostVolume tests that a used volume which is missing on the engine is not recreated, even by a stop.
func LostVolume(t *testing.T, h *Harness, class model.VolumeClass) {
	d := WithData(Service(0), class)
	d.Used = []string{"data"}
	stopped := h.Apply(d)
	h.AwaitSettled(stopped)
	d.Workload.Replicas = 1
	if err := h.Driver.Apply(t.Context(), h.Fence, h.Prepare(d)); model.CodeOf(err) != model.CodeConflict {
		t.Fatalf("starting without the volume returned %v", err)
	}
	h.AwaitAlive()
	h.Await(d.ID, "it stays stopped", func(o *driver.Observation) bool {
		return o.DeploymentMetadata == stopped.DeploymentMetadata && !o.Drifted
	})

	d.Used = nil
	h.Apply(d)
	d.Used = []string{"data"}
	h.Apply(d)
}
