package e2e

import (
	"debug/buildinfo"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/regent-cp/regent/test/harness"
	"github.com/regent-cp/regent/test/isolation"
)

// raceMemoryFactor allows for the race detector's shadow memory.
const raceMemoryFactor = 3

func TestOneTenantCannotExhaustAController(t *testing.T) {
	t.Parallel()
	info, err := buildinfo.ReadFile(harness.Binary(t))
	if err != nil {
		t.Fatal(err)
	}
	maxMemory := uint64(isolation.MaxMemory)
	if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		maxMemory *= raceMemoryFactor
	}
	cluster := isolation.Start(t, harness.NewCluster(t, nil).NewController("solo"), 1)
	for _, scenario := range isolation.Scenarios() {
		result := cluster.Run(scenario)
		t.Logf("%s: peak RSS %d MiB, slowest write %s", scenario.Name, result.PeakMemory>>20, result.SlowestWrite)
		if result.PeakMemory > maxMemory {
			t.Fatalf("%s: peak RSS is %d MiB, expected at most %d", scenario.Name, result.PeakMemory>>20, maxMemory>>20)
		}
	}
}
