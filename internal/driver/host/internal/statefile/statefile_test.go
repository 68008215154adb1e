//go:build linux

package statefile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/renameio/v2"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
)

func TestWriteNoSyncKeepsOnlyTheLastValue(t *testing.T) {
	t.Parallel()
	path, page := filepath.Join(t.TempDir(), "run.json"), os.Getpagesize()
	var before os.FileInfo
	for _, step := range []struct {
		length  int
		inPlace bool
	}{{10, false}, {100, true}, {1, true}, {page, false}, {1, false}, {2, true}} {
		want := strings.Repeat("x", step.length)
		require.NoError(t, WriteNoSync(path, &want))
		var got string
		require.NoError(t, Read(path, &got))
		after, err := os.Stat(path)
		require.NoError(t, err)
		if inPlace := os.SameFile(before, after); got != want || inPlace != step.inPlace {
			t.Errorf("%d bytes read back as %d, and were written in place: %t", step.length, len(got), inPlace)
		}
		before = after
	}
}

func TestCorruptFileErrorHasPathAndNoContent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.json")
	require.NoError(t, os.WriteFile(path, []byte(`{"secrets": {"password": "open\uZYXW"}}`), 0o600))
	if err := Read(path, new(struct{})); err == nil || err.Error() != "state file "+path+" is corrupt: invalid JSON after 36 bytes" {
		t.Errorf("got %v", err)
	}
}

func TestReadAllRemovesOnlyTemporaryFiles(t *testing.T) {
	dir := t.TempDir()
	unfinished, err := renameio.NewPendingFile(dir+"/a.json", renameio.WithTempDir(dir))
	require.NoError(t, err)
	defer unfinished.Close()
	other := testserver.WriteFile(t, dir, ".gitignore", "")
	_, err = ReadAll[struct{}](dir)
	if left, _ := filepath.Glob(dir + "/*"); err != nil || !slices.Equal(left, []string{other}) {
		t.Errorf("%v are left, %v", left, err)
	}
}

// BenchmarkWriteNoSync compares a value that is overwritten in place with one just too large for that, which is renamed.
func BenchmarkWriteNoSync(b *testing.B) {
	for name, length := range map[string]int{"in-place": os.Getpagesize() - 2, "rename": os.Getpagesize()} {
		b.Run(name, func(b *testing.B) {
			path, value := filepath.Join(b.TempDir(), "run.json"), strings.Repeat("x", length)
			for b.Loop() {
				require.NoError(b, WriteNoSync(path, &value))
			}
		})
	}
}
