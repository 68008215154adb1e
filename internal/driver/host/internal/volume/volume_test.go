//go:build linux

package volume

import (
	"os"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/host/internal/allocator"
	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
	"github.com/regent-cp/regent/model"
)

var (
	testVolume   = driver.VolumeID{Storage: "storage1", Name: "data"}
	testWorkload = &model.Workload{Replicas: 2, Volumes: map[string]model.Volume{"data": {Class: model.VolumeLocal}}}
)

func newConfig(t *testing.T) Config {
	a := allocator.New(allocator.Config{})
	t.Cleanup(a.Close)
	return Config{RecordDir: t.TempDir(), LocalRoot: t.TempDir(), SharedRoot: t.TempDir(), Allocator: a}
}

func runUnfenced(write func() error) error { return write() }

func TestPurgeRequiresDetachedVolumeOfSameCluster(t *testing.T) {
	cfg := newConfig(t)
	m := lo.Must(OpenManager(cfg))
	set := lo.Must(m.Attach("cluster1", "id1", testVolume.Storage, 0))
	require.NoError(t, set.EnsureVolumes(testWorkload, nil))
	require.Equal(t, model.CodeConflict, model.CodeOf(m.Purge("cluster1", testVolume, runUnfenced)))

	m.Detach(set)
	require.NoError(t, m.Purge("cluster2", testVolume, runUnfenced))
	require.NoError(t, set.VerifyDirectories(testWorkload, 1))

	require.NoError(t, m.Purge("cluster1", testVolume, runUnfenced))
	require.Empty(t, lo.Must(os.ReadDir(cfg.LocalRoot)))
	require.Empty(t, lo.Must(os.ReadDir(cfg.RecordDir)))
	require.False(t, cfg.Allocator.HasUID(set.UID()))
}

func TestUsedVolumeWithoutRecordRequiresItsDirectory(t *testing.T) {
	m := lo.Must(OpenManager(newConfig(t)))
	set := lo.Must(m.Attach("cluster1", "id1", testVolume.Storage, 0))
	require.Equal(t, model.CodeConflict, model.CodeOf(set.EnsureVolumes(testWorkload, []string{"data"})))

	require.NoError(t, os.Mkdir(m.Path(testVolume, model.VolumeLocal), filesystem.ModeTraverseOnly))
	require.NoError(t, set.EnsureVolumes(testWorkload, []string{"data"}))
	require.NoError(t, set.VerifyDirectories(testWorkload, 1))
}
