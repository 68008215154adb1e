//go:build linux

package host

import (
	"fmt"
	"net"
	"runtime/debug"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

func waitUntilAccepting(address string) {
	for {
		if conn, err := net.Dial("tcp", address); err == nil {
			conn.Close()
			return
		}
		time.Sleep(100 * time.Microsecond)
	}
}

func BenchmarkApplyUntilAccepting(b *testing.B) {
	f, harness := newFixtureWithHarness(b)
	for b.Loop() {
		d := harness.Apply(drivertest.Service(1))
		waitUntilAccepting(f.broadcaster.getObservation(d.ID).Replicas[0].Endpoints["http"])
		b.StopTimer()
		harness.Remove(d.ID)
		b.StartTimer()
	}
}

func BenchmarkCrashUntilAccepting(b *testing.B) {
	f, harness := newFixtureWithHarness(b)
	for b.Loop() {
		b.StopTimer()
		d := drivertest.Service(1)
		target := harness.Run(d).Replicas[0]
		b.StartTimer()
		require.NoError(b, syscall.Kill(target.PID, syscall.SIGKILL))
		for f.broadcaster.getObservation(d.ID).Replicas[0].PID == target.PID {
			time.Sleep(100 * time.Microsecond)
		}
		waitUntilAccepting(target.Endpoints["http"])
		b.StopTimer()
		harness.Remove(d.ID)
		b.StartTimer()
	}
}

// BenchmarkFullHost starts many instances, and then measures the idle daemon. Run it with -benchtime 1x.
func BenchmarkFullHost(b *testing.B) {
	const idle = time.Minute // Long enough for every replica to be checked.
	for _, n := range []int{100, 1000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			first, last := testserver.ReservePortRange(b, n)
			f, harness := newFixtureWithHarness(b, func(f *fixture) { f.cfg.PortRange, f.cfg.MemoryMB = fmt.Sprint(first, "-", last), 1<<20 })
			empty := readSelfStat(b)
			for b.Loop() {
				all := make([]driver.Deployment, n)
				for i := range all {
					all[i] = drivertest.Service(1)
					all[i].Workload.Env["GOMAXPROCS"] = model.Literal("1")
					all[i] = harness.Apply(all[i])
				}
				for _, d := range all {
					harness.AwaitSettled(d)
				}
			}
			harness.History("")
			full := readSelfStat(b)
			time.Sleep(idle)
			_, err := f.Usage(b.Context(), harness.Fence.Cluster)
			require.NoError(b, err)
			after := readSelfStat(b)
			b.ReportMetric(100*(after.CPUTime()-full.CPUTime())/idle.Seconds(), "idle-%cpu")
			b.ReportMetric(float64(full.ResidentMemory()-empty.ResidentMemory())/1024/float64(n), "KiB/replica")
			b.ReportMetric(float64(after.NumThreads), "threads")
		})
	}
}

func readSelfStat(b *testing.B) procfs.ProcStat {
	debug.FreeOSMemory()
	self, err := procfs.Self()
	require.NoError(b, err)
	stat, err := self.Stat()
	require.NoError(b, err)
	return stat
}
