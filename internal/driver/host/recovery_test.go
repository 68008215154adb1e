//go:build linux

package host

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/driver/host/internal/process"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

func truncateToHalf(t *testing.T, path string) {
	require.NoError(t, os.Truncate(path, lo.Must(os.Stat(path)).Size()/2))
}

func TestReplicaWithTruncatedStateIsStoppedAndRestarted(t *testing.T) {
	t.Parallel()
	runWithEachTrackingMode(t, func(t *testing.T, f *fixture, harness *drivertest.Harness) {
		d := harness.Apply(drivertest.Service(1))
		before := harness.AwaitSettled(d).Replicas[0]
		f.restart(harness, func() { truncateToHalf(t, filepath.Join(f.Host.dir.replicaDir(d.ID, 0), replicaStateFile)) })
		require.Equal(t, before.Endpoints, harness.AwaitSettled(d).Replicas[0].Endpoints)
		require.False(t, process.IsRunning(before.PID))
		waitForLog(t, harness, d.ID, "stopping on terminated")
	})
}

func TestTruncatedDeploymentIsRepairedByApplyOrRemove(t *testing.T) {
	t.Parallel()
	runWithEachTrackingMode(t, func(t *testing.T, f *fixture, harness *drivertest.Harness) {
		applied, removed, neighbour := drivertest.WithData(drivertest.Service(2), model.VolumeLocal), drivertest.Service(1), harness.Apply(drivertest.Service(1))
		before, removedPID, neighbourPID := harness.Run(applied).Replicas, harness.Run(removed).Replicas[0].PID, harness.AwaitSettled(neighbour).Replicas[0].PID
		f.restart(harness, func() {
			truncateToHalf(t, f.Host.dir.deploymentFile(applied.ID))
			truncateToHalf(t, f.Host.dir.deploymentFile(removed.ID))
		})
		require.Nil(t, harness.Seen(applied.ID))
		require.True(t, process.IsRunning(before[0].PID))

		applied.Used = []string{"data"}
		for i, after := range harness.Run(applied).Replicas {
			require.Equal(t, before[i].Endpoints, after.Endpoints)
			require.False(t, process.IsRunning(before[i].PID))
		}
		harness.Remove(removed.ID)
		require.False(t, process.IsRunning(removedPID))
		require.NoFileExists(t, f.Host.dir.deploymentFile(removed.ID))

		f.restart(harness, func() {})
		require.Len(t, harness.Seen(applied.ID).Replicas, 2)
		require.Equal(t, neighbourPID, harness.AwaitSettled(neighbour).Replicas[0].PID)
	})
}

func TestTruncatedVolumeRecordIsRebuilt(t *testing.T) {
	t.Parallel()
	for _, class := range []model.VolumeClass{model.VolumeLocal, model.VolumeShared} {
		f, harness := newFixtureWithHarness(t)
		d := harness.Apply(drivertest.WithData(drivertest.Service(2), class))
		pid := harness.AwaitSettled(d).Replicas[0].PID
		path := f.Host.dir.join("storage", d.Storage+".json")
		expected := lo.Must(os.ReadFile(path))
		f.restart(harness, func() { truncateToHalf(t, path) })
		require.Equal(t, pid, harness.AwaitSettled(d).Replicas[0].PID)
		require.JSONEq(t, string(expected), string(lo.Must(os.ReadFile(path))))

		harness.Remove(d.ID)
		f.restart(harness, func() { truncateToHalf(t, path) })
		id := driver.VolumeID{Storage: d.Storage, Name: "data"}
		require.NoError(t, f.Purge(t.Context(), harness.Fence, id))
		require.NoDirExists(t, f.volumes.Path(id, class))
		require.NoFileExists(t, path)
	}
}

func TestTruncatedPauseFilePausesUntilTheLeaderResumes(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	f.restart(harness, func() { testserver.WriteFile(t, f.dir, "paused.json", `{"c`) })
	require.True(t, f.pauses.isPaused(harness.Fence.Cluster))
	require.NoError(t, f.SetPaused(t.Context(), harness.Fence, 1, false))
	require.False(t, f.pauses.isPaused(harness.Fence.Cluster))
}

func TestTruncatedHostFileErrorStatesAWorkingRemedy(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	d := harness.Apply(drivertest.Service(1))
	pid := harness.AwaitSettled(d).Replicas[0].PID
	f.restart(harness, func() {
		truncateToHalf(t, f.Host.dir.hostFile())
		_, err := Open(f.dir, f.cfg, zap.NewNop())
		require.ErrorContains(t, err, "delete the file")
		require.NoError(t, os.Remove(f.Host.dir.hostFile()))
	})
	require.Equal(t, pid, harness.AwaitSettled(d).Replicas[0].PID)
}
