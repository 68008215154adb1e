//go:build linux

package filesystem

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/regent-cp/regent/internal/testserver"
)

// The test is not parallel, because it lowers the process's limit of descriptors.
func TestTreeDeeperThanPathAndDescriptorLimits(t *testing.T) {
	const depth, fileBytes, descriptorLimit, uid = 600, 4096, 100, 61184
	root, outside := filepath.Join(t.TempDir(), "root"), t.TempDir()
	outsideFile := testserver.WriteFile(t, outside, "file", "")
	require.NoError(t, os.Mkdir(root, 0o700))
	dir := lo.Must(os.OpenRoot(root))
	for range depth {
		require.NoError(t, dir.WriteFile("file", []byte(strings.Repeat("x", fileBytes)), 0o600))
		require.NoError(t, dir.Symlink(outside, "link"))
		require.NoError(t, dir.Mkdir("read-only", 0o500))
		require.NoError(t, dir.Mkdir("subdirectory", 0o700))
		child := lo.Must(dir.OpenRoot("subdirectory"))
		dir.Close()
		dir = child
	}
	defer dir.Close()
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: descriptorLimit, Max: limit.Max}))
	defer func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }()

	var expectedBytes int64
	for _, name := range []string{"file", "link", "read-only", "subdirectory"} {
		var stat unix.Stat_t
		require.NoError(t, unix.Lstat(filepath.Join(root, name), &stat))
		expectedBytes += depth * stat.Blocks * 512
	}
	require.InEpsilon(t, expectedBytes, lo.Must(MeasureDiskUsage(t.Context(), root)), 0.01)
	if os.Geteuid() == 0 {
		require.NoError(t, ChownRecursive(root, uid))
		require.Equal(t, uid, Owner(lo.Must(dir.Stat("."))))
		require.Zero(t, Owner(lo.Must(os.Stat(outside))))
	}
	require.NoError(t, RemoveAll(t.Context(), root))
	require.NoDirExists(t, root)
	require.FileExists(t, outsideFile)
}

func TestWalkFailsIfARenameLeadsOutOfTheTree(t *testing.T) {
	root, outside := t.TempDir(), t.TempDir()
	moved := filepath.Join(root, strings.Repeat("d/", maxOpenDepth+2))
	require.NoError(t, os.MkdirAll(filepath.Join(moved, "a", "b", "innermost"), 0o700))
	w := walker{visit: func(e *entry) error {
		if e.name == "innermost" {
			return os.Rename(moved, filepath.Join(outside, "moved"))
		}
		return nil
	}}
	require.ErrorContains(t, w.walk(t.Context(), root), "was moved")
}
