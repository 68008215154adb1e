//go:build linux

package host

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// readCPUQuota returns the first replica's quota in microseconds, or "max".
func readCPUQuota(f *fixture, id string) string {
	group := f.Host.cgroups.Root.Child(id + "-0")
	path := filepath.Join(group.CPU, "cpu.cfs_quota_us")
	if group.Unified != "" {
		path = filepath.Join(group.Unified, "cpu.max")
	}
	return strings.Replace(strings.Fields(string(lo.Must(os.ReadFile(path))))[0], "-1", "max", 1)
}

// startUnreadyReplica starts a replica with half a core, which is ready while its home directory has the file "ready".
func startUnreadyReplica(t *testing.T, harness *drivertest.Harness) driver.Deployment {
	d := newScriptDeployment("rm -f ready; echo started; exec sleep 600")
	d.Workload.Check = &model.Check{Command: drivertest.Args("sh", "-c", "test -e ready")}
	d = harness.Apply(d)
	waitForLog(t, harness, d.ID, "started")
	return d
}

func TestCPUCapAppliesOnceTheReplicaIsReady(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithLimits(t)
	d := startUnreadyReplica(t, harness)
	require.Equal(t, "max", readCPUQuota(f, d.ID))
	readyFile := testserver.WriteFile(t, filepath.Join(f.Host.dir.replicaDir(d.ID, 0), homeDirName), "ready", "")
	pid := harness.AwaitSettled(d).Replicas[0].PID
	require.Equal(t, "50000", readCPUQuota(f, d.ID))

	require.NoError(t, os.Remove(readyFile))
	require.NoError(t, lo.Must(os.FindProcess(pid)).Kill())
	waitForLog(t, harness, d.ID, "started\nstarted")
	require.Equal(t, "max", readCPUQuota(f, d.ID))

	f.restart(harness, func() {})
	testserver.WaitUntil(t, "the adopted replica is capped", func() bool { return readCPUQuota(f, d.ID) == "50000" })
}

func TestCPUCapAppliesAfterTheStartupTimeout(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithLimits(t)
	f.startupTimeout = 300 * time.Millisecond
	d := startUnreadyReplica(t, harness)
	testserver.WaitUntil(t, "the replica is capped", func() bool { return readCPUQuota(f, d.ID) == "50000" })
}
