//go:build linux

package host

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/driver/host/internal/sandbox"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

func mountPrivateTmpfs(t *testing.T, dir string) string {
	require.NoError(t, os.MkdirAll(dir, 0o755))
	require.NoError(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m,mode=755"))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) }) // The test may have unmounted it.
	require.NoError(t, unix.Mount("", dir, "", unix.MS_PRIVATE, ""))
	return dir
}

func TestUnmountedFileSystemIsReleasedByReplicas(t *testing.T) {
	t.Parallel()
	testserver.RequireRoot(t)
	if err := sandbox.CheckMountSupport(); err != nil {
		testserver.Skip(t, "mount namespaces cannot be created: %v", err)
	}
	parent := t.TempDir()
	require.NoError(t, os.Chmod(filepath.Dir(parent), 0o755))
	mountPrivateTmpfs(t, parent)
	visible, kept := mountPrivateTmpfs(t, parent+"/visible disk"), mountPrivateTmpfs(t, parent+"/kept")
	sharedRoot := mountPrivateTmpfs(t, parent+"/shared")
	f, harness := newFixtureWithHarness(t, func(f *fixture) { f.cfg.SharedRoot = sharedRoot })
	masked := mountPrivateTmpfs(t, mountPrivateTmpfs(t, filepath.Dir(f.dir)+"/other")+"/masked")
	d := drivertest.WithData(drivertest.Service(1), model.VolumeShared)
	pid := harness.Run(d).Replicas[0].PID
	readMounts := func() string { return string(lo.Must(os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", pid)))) }
	require.Contains(t, readMounts(), parent+"/visible")
	mountCount := strings.Count(readMounts(), filepath.Dir(parent))

	for _, dir := range []string{masked, sharedRoot, visible} {
		require.NoError(t, unix.Unmount(dir, unix.MNT_DETACH))
	}
	testserver.WriteFile(t, sharedRoot, ".regent-shared", "") // The harness purges the volume.
	testserver.WaitUntil(t, "the replica releases the file system", func() bool { return !strings.Contains(readMounts(), parent+"/visible") })
	require.NotContains(t, readMounts(), masked)
	assertContains(t, readMounts(), kept, sharedRoot)
	require.Equal(t, mountCount-1, strings.Count(readMounts(), filepath.Dir(parent)))
}
