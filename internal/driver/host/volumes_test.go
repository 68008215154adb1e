//go:build linux

package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

func TestLocalVolumesArePerReplicaAndSurviveScaleDown(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	d := drivertest.WithData(drivertest.Service(2), model.VolumeLocal)
	harness.Run(d)
	first := harness.Report(d.ID, 1)
	d.Workload.Replicas = 1
	harness.Run(d)
	f.restart(harness, func() {})
	d.Workload.Replicas = 2
	harness.Run(d)
	if got := harness.Report(d.ID, 1, first).Journal; !slices.Equal(got, []string{"start 1", "stop terminated"}) {
		t.Errorf("the second replica finds %q", got)
	}
}

func TestMissingVolumeIsReportedAndNotRecreated(t *testing.T) {
	t.Parallel()
	for _, class := range []model.VolumeClass{model.VolumeLocal, model.VolumeShared} {
		t.Run(string(class), func(t *testing.T) {
			t.Parallel()
			shared := createPrivateDir(t)
			f, harness := newFixtureWithHarness(t, func(f *fixture) { f.cfg.SharedRoot = shared })
			d := drivertest.WithData(drivertest.Service(1), class)
			harness.Run(d)
			first := harness.Report(d.ID, 0)
			// This is what an unmounted disk looks like.
			mount := filepath.Dir(f.volumes.Path(driver.VolumeID{Storage: d.Storage, Name: "data"}, class))
			require.NoError(t, os.Rename(mount, mount+".away"))
			require.NoError(t, os.Mkdir(mount, filesystem.ModeTraverseOnly))
			unready := harness.AwaitReplica(d.ID, "an unready replica", func(r driver.Replica) bool { return r.Phase != driver.Ready })
			assertContains(t, unready.Reason, "volume data has vanished")

			harness.Remove(d.ID)
			f.restart(harness, func() {})
			d.ID = model.NewID()
			d = harness.Apply(d)
			assertContains(t, harness.AwaitFailed(d.ID).Reason, "volume data has vanished from "+mount)
			if class == model.VolumeShared {
				other := harness.Prepare(drivertest.WithData(drivertest.Service(1), class))
				assertContains(t, fmt.Sprint(f.Apply(t.Context(), harness.Fence, other)), "shared root", "is missing")
			}

			require.NoError(t, os.Remove(mount)) // It fails unless the directory is still empty.
			require.NoError(t, os.Rename(mount+".away", mount))
			harness.AwaitSettled(d)
			if got := harness.Report(d.ID, 0, first).Journal; len(got) == 0 || got[0] != "start 0" {
				t.Errorf("the journal is %q", got)
			}
		})
	}
}

func TestMissingSharedRootIsNotCreated(t *testing.T) {
	t.Parallel()
	missing := filepath.Join(t.TempDir(), "nfs")
	f, harness := newFixtureWithHarness(t, func(f *fixture) { f.cfg.SharedRoot = missing })
	err := f.Apply(t.Context(), harness.Fence, harness.Prepare(drivertest.WithData(drivertest.Service(1), model.VolumeShared)))
	if assertContains(t, fmt.Sprint(err), "shared_root"); os.Mkdir(missing, filesystem.ModeOwnerOnly) != nil {
		t.Error("the root was made")
	}
}

func TestVolumesAttachToOneDeploymentAtATime(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	d := drivertest.WithData(drivertest.Service(0), model.VolumeLocal)
	harness.Run(d)
	d.ID = model.NewID()
	assertContains(t, fmt.Sprint(f.Apply(t.Context(), harness.Fence, harness.Prepare(d))), "still in use")
}

func TestPurgeRemovesDataAndFollowsNoLink(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	outside := testserver.WriteFile(t, t.TempDir(), "outside", "kept")
	d := drivertest.WithData(newScriptDeployment(`cd $TEST_DATA; mkdir ro; ln -s `+filepath.Dir(outside)+` ro/link; chmod 500 ro; echo made; exec sleep 600`), model.VolumeLocal)
	waitForLog(t, harness, harness.Apply(d).ID, "made")
	harness.Remove(d.ID)
	require.NoError(t, f.Purge(t.Context(), harness.Fence, driver.VolumeID{Storage: d.Storage, Name: "data"}))
	left, _ := filepath.Glob(filepath.Join(f.dir, "[sv]*", "*"))
	if _, err := os.Stat(outside); err != nil || len(left) > 0 {
		t.Errorf("the file outside: %v; left: %v", err, left)
	}
}

func TestRestoredVolumeIsChownedToItsInstance(t *testing.T) {
	t.Parallel()
	testserver.RequireRoot(t)
	f, harness := newFixtureWithHarness(t)
	d := drivertest.WithData(drivertest.Service(1), model.VolumeLocal)
	harness.Run(d)
	first := harness.Report(d.ID, 0)
	harness.Remove(d.ID)
	volume := first.Env[drivertest.EnvData]
	outside := testserver.WriteFile(t, t.TempDir(), "outside", "")
	f.restart(harness, func() {
		require.NoError(t, os.RemoveAll(volume))
		writeTestFile(t, filepath.Join(volume, "journal"), "restored\n", 0o600)
		require.NoError(t, os.Symlink(outside, filepath.Join(volume, "link")))
	})
	d.ID = model.NewID()
	harness.Run(d)
	second := harness.Report(d.ID, 0)
	info, err := os.Stat(outside)
	require.NoError(t, err)
	if !slices.Equal(second.Journal, []string{"restored"}) || second.UID != first.UID || filesystem.Owner(info) != 0 {
		t.Errorf("journal %q, uid %d after %d, and the link's target is owned by %d", second.Journal, second.UID, first.UID, filesystem.Owner(info))
	}
}

// The new leader waits for the removal, and the purge for the new leader. If
// the removal waited for the purge, the host would deadlock.
func TestPurgeBlocksNeitherRemovalNorNewLeader(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	d := drivertest.WithData(drivertest.Service(0), model.VolumeLocal)
	harness.Run(d)
	d.Workload.Volumes = nil
	delete(d.Workload.Env, drivertest.EnvData)
	harness.Run(d)
	require.NoError(t, f.volumes.Purge(harness.Fence.Cluster, driver.VolumeID{Storage: d.Storage, Name: "data"}, func(write func() error) error {
		ctx, cancel := context.WithTimeout(t.Context(), testserver.DefaultTimeout)
		defer cancel()
		harness.Fence.Epoch++
		return errors.Join(f.Remove(ctx, harness.Fence, d.ID), write())
	}))
}
