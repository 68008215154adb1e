//go:build linux

package host

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/driver/host/internal/cgroup"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

func checkWithinTenPercent(got, want float64) error {
	if math.Abs(got-want) > want/10 {
		return fmt.Errorf("%g is not within 10%% of %g", got, want)
	}
	return nil
}

func TestMemoryAndDiskUsageAreAccurate(t *testing.T) {
	t.Parallel()
	runWithEachTrackingMode(t, func(t *testing.T, f *fixture, harness *drivertest.Harness) {
		// A descendant holds 200 MiB while it waits on a pipe.
		d := drivertest.WithData(newScriptDeployment(`dd if=/dev/zero bs=200M count=1 | { head -c 1 >/dev/null; echo holding; sleep 600; }`), model.VolumeLocal)
		d.Workload.Resources = model.Resources{CPU: 1, MemoryMB: 400}
		waitForLog(t, harness, harness.Apply(d).ID, "holding")
		testserver.WaitUntilNoError(t, "memory reads 200 MiB", func() error { // The kernel's counts lag a little.
			usage, _ := f.Usage(t.Context(), harness.Fence.Cluster)
			return checkWithinTenPercent(float64(usage[0].MemoryBytes), 200<<20)
		})
		// The test writes this, since on a tmpfs it would count as the replica's memory.
		volume := f.volumes.Path(driver.VolumeID{Storage: d.Storage, Name: "data"}, model.VolumeLocal) + "/0"
		require.NoError(t, os.Link(testserver.WriteFile(t, volume, "a", strings.Repeat("x", 50<<20)), volume+"/b"))
		volumes, err := f.VolumeUsage(t.Context(), harness.Fence.Cluster)
		require.NoError(t, err)
		require.NoError(t, checkWithinTenPercent(float64(volumes[0].UsedBytes), 50<<20))
	})
}

func TestCPUUsageIsAccurate(t *testing.T) {
	t.Parallel()
	runWithEachTrackingMode(t, func(t *testing.T, f *fixture, harness *drivertest.Harness) {
		// A descendant spins until it has had 80 ticks, however busy the machine is.
		d := newScriptDeployment(`(until set -- $line; [ $((${14:-0} + ${15:-0})) -ge 80 ]; do read -r line </proc/self/stat; done); echo spun; exec sleep 600`)
		d.Workload.Resources.CPU = 1
		waitForLog(t, harness, harness.Apply(d).ID, "spun")
		usage, err := f.Usage(t.Context(), harness.Fence.Cluster)
		require.NoError(t, err)
		require.NoError(t, checkWithinTenPercent(usage[0].CPUSeconds, 0.8))
	})
}

func newFixtureWithLimits(t *testing.T) (*fixture, *drivertest.Harness) {
	f, harness := newFixtureWithHarness(t)
	if !harness.Traits().EnforcesLimits {
		testserver.Skip(t, "cgroups with the cpu, memory and pids controllers cannot be made here")
	}
	return f, harness
}

func TestOOMKillIsReported(t *testing.T) {
	t.Parallel()
	_, harness := newFixtureWithLimits(t)
	d := newScriptDeployment("exec dd if=/dev/zero of=/dev/null bs=64M")
	d.Workload.Resources.MemoryMB = 16
	assertContains(t, harness.AwaitFailed(harness.Apply(d).ID).Reason, "out of memory", "16 MiB")
}

func TestOOMKillOfDescendantIsReported(t *testing.T) {
	t.Parallel()
	_, harness := newFixtureWithLimits(t)
	d := newScriptDeployment("dd if=/dev/zero of=/dev/null bs=64M; exec sleep 600")
	d.Workload.Resources.MemoryMB = 16
	harness.AwaitReplica(harness.Apply(d).ID, "a ready replica that says so", func(r driver.Replica) bool {
		return r.Phase == driver.Ready && strings.Contains(r.Reason, "one of its processes was killed for running out of memory")
	})
}

func TestCPUAndTasksAreLimitedBelowTheDaemonsCgroup(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithLimits(t)
	d := newScriptDeployment("while :; do :; done")
	d.Workload.Resources.CPU = 0.02
	pid := harness.Run(d).Replicas[0].PID
	group := f.Host.cgroups.Root.Child(d.ID + "-0")
	testserver.WaitUntil(t, "it is throttled", func() bool {
		stat, _ := os.ReadFile(filepath.Join(group.Unified+group.CPU, "cpu.stat"))
		return regexp.MustCompile(`nr_throttled [1-9]`).Match(stat)
	})
	if limit, err := os.ReadFile(filepath.Join(group.Unified+group.Pids, "pids.max")); string(limit) != "4096\n" {
		t.Errorf("pids.max is %q, %v", limit, err)
	}
	own, _ := os.ReadFile("/proc/self/cgroup")
	replicaCgroups, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	require.NoError(t, err)
	lines := strings.Fields(string(replicaCgroups))
	for i, line := range strings.Fields(string(own)) {
		if above := strings.TrimSuffix(strings.TrimSuffix(line, "regent-self"), "regent-daemon"); !strings.HasPrefix(lines[i], above) {
			t.Errorf("%s is not below %s", lines[i], line)
		}
	}
}

func TestHostWithoutCgroupsReportsLimitsAsNotEnforced(t *testing.T) {
	t.Parallel()
	_, harness := newFixtureWithHarness(t, func(f *fixture) {
		f.cgroups = func(string) *cgroup.Tree { return &cgroup.Tree{MemoryLimitBytes: 1 << 30} }
	})
	if traits := harness.Traits(); traits != (model.Traits{Isolated: os.Geteuid() == 0}) {
		t.Errorf("the traits are %+v", traits)
	}
	nodes, err := harness.Driver.(driver.UsageProvider).Nodes(t.Context())
	if err != nil || nodes[0].Capacity.MemoryMB != 1024 || nodes[0].Used.MemoryMB == 0 {
		t.Errorf("the nodes are %+v, %v", nodes, err)
	}
}
