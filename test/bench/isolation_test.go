package bench

import (
	"testing"
	"time"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/test/harness"
	"github.com/regent-cp/regent/test/isolation"
)

const maxWriteTime = 250 * time.Millisecond

// measureIsolation times one tenant's writes under each kind of load from another.
func measureIsolation(t *testing.T, r *report) {
	site := harness.NewCluster(t, testserver.StartConsul(t, testserver.ConsulOptions{}))
	site.NewHost("edge").Start()
	cluster := isolation.Start(t, site.NewController("solo"), selectSize(1, 10))
	scenarios := isolation.Scenarios()
	// The end-to-end test runs every scenario, so a smoke run needs only one.
	for _, scenario := range scenarios[:selectSize(1, len(scenarios))] {
		result := cluster.Run(scenario)
		r.addBound(scenario.Name+": another tenant's slowest write, and peak memory so far",
			seconds.format(result.SlowestWrite.Seconds())+", "+bytesUsed.format(float64(result.PeakMemory)),
			"under "+seconds.format(maxWriteTime.Seconds())+" and "+bytesUsed.format(isolation.MaxMemory),
			result.SlowestWrite < maxWriteTime && result.PeakMemory < isolation.MaxMemory)
	}
}
