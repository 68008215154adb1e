//go:build linux

package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOutdatedOrIncompletePasswdIsRewritten(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, WritePasswd(dir, 1001, "/home"))
	require.NoError(t, WritePasswd(dir, 1002, "/home"))
	require.NoError(t, os.Chmod(dir+"/group", 0o600))
	require.NoError(t, WritePasswd(dir, 1002, "/home"))
	for _, name := range passwdFiles {
		path := filepath.Join(dir, name)
		data, errRead := os.ReadFile(path)
		info, errStat := os.Stat(path)
		require.NoError(t, errors.Join(errRead, errStat))
		require.Contains(t, string(data), UserName+":x:1002:")
		if info.Mode() != 0o644 {
			t.Errorf("%s has mode %s", name, info.Mode())
		}
	}
}
