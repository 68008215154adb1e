package app

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/regent-cp/regent/internal/notify"
)

// minHeapGrowthBytes is the least that may be allocated between garbage collections. With GOGC=100, a
// small store is collected every few hundred requests. BenchmarkGetInstance measures the difference.
const minHeapGrowthBytes = 40 << 20

// tuneGC sets the GC percentage after each collection so that the heap may grow by
// minHeapGrowthBytes, until ctx is cancelled. It does nothing if GOGC is set.
func tuneGC(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	defer debug.SetGCPercent(100)
	live, collected := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, notify.NewSignal()
	for {
		metrics.Read(live)
		debug.SetGCPercent(computeGCPercent(live[0].Value.Uint64()))
		// The cleanup of an unreachable object runs after the next collection.
		runtime.AddCleanup(new(*byte), notify.Signal.Notify, collected)
		select {
		case <-collected:
		case <-ctx.Done():
			return
		}
	}
}

func computeGCPercent(live uint64) int {
	const runtimeMinHeapBytes = 4 << 20 // The runtime scales this minimum by the GC percentage.
	return int(max(100, 100*minHeapGrowthBytes/max(live, runtimeMinHeapBytes)))
}
