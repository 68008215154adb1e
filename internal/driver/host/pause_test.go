//go:build linux

package host

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/testserver"
)

// startPausedUpdate runs a deployment, pauses the host, and returns the deployment's PID and an applied update.
func startPausedUpdate(harness *drivertest.Harness, pause func()) (pid int, update driver.Deployment) {
	d := drivertest.Service(1)
	pid = harness.Run(d).Replicas[0].PID
	pause()
	d.Incarnation++
	return pid, harness.Apply(d)
}

// requireNotReplaced relies on Apply and Open, which stop an outdated replica before they return.
func requireNotReplaced(t *testing.T, f *fixture, id string, pid int) {
	t.Helper()
	r := f.broadcaster.getObservation(id).Replicas[0]
	require.Equal(t, pid, r.PID)
	require.NotEqual(t, driver.Stopping, r.Phase)
}

func TestPauseSurvivesRestartAndSoDoesResume(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	pid, update := startPausedUpdate(harness, func() { f.Pause(true) })
	testserver.WaitUntilNoError(t, "the pause is saved without Close", func() error {
		_, err := os.Stat(f.Host.dir.pauseFile())
		return err
	})
	f.restart(harness, func() {})
	requireNotReplaced(t, f, update.ID, pid)

	f.Pause(false)
	f.restart(harness, func() { require.NoFileExists(t, f.Host.dir.pauseFile()) })
	harness.AwaitSettled(update)
}

func TestPausedHostRestartsCrashedReplicaWithItsOwnWorkload(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	pid, update := startPausedUpdate(harness, func() { f.Pause(true) })
	restarted := crashReplica(t, harness, update.ID, driver.Replica{PID: pid})
	require.NotEqual(t, update.WorkloadVersion, restarted.WorkloadVersion)
}

func TestSetPausedIgnoresStaleCallsAndOtherClusters(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	pid, update := startPausedUpdate(harness, func() {
		require.NoError(t, f.SetPaused(t.Context(), harness.Fence, 5, true))
		require.NoError(t, f.SetPaused(t.Context(), harness.Fence, 4, false))
		require.NoError(t, f.SetPaused(t.Context(), driver.FencingToken{Cluster: "other", Epoch: 99}, 6, false))
	})
	requireNotReplaced(t, f, update.ID, pid)

	deposed := harness.Fence
	harness.Fence.Epoch++
	harness.Watch()
	require.NoError(t, f.SetPaused(t.Context(), harness.Fence, 0, false))
	require.ErrorAs(t, f.SetPaused(t.Context(), deposed, 7, true), new(*driver.FencedError))
	harness.AwaitSettled(update)
}

// The data directory passes from `regent serve` to `regent host`.
func TestRemoteControllerResumesHostThatWasPausedInProcess(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	_, update := startPausedUpdate(harness, func() { f.Pause(true) })
	f.restart(harness, func() {})
	require.NoError(t, f.SetPaused(t.Context(), harness.Fence, 1, false))
	harness.AwaitSettled(update)
}
