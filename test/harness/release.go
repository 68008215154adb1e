package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
)

// BuildRelease returns the path of a regent built from commit, which reports version.
// The binary is cached in bin/test. The test is skipped if the git history lacks commit.
func BuildRelease(t testing.TB, version, commit string) string {
	t.Helper()
	checkout, git := Checkout(t), testserver.RequireProgram(t, "git")
	if result := Run(t, exec.Command(git, "-C", checkout, "cat-file", "-e", commit+"^{commit}")); result.ExitCode != 0 {
		testserver.Skip(t, "it needs a git checkout with commit %.7s (release %s)", commit, version)
	}
	path := filepath.Join(checkout, "bin", "test", "regent-"+version+"-"+commit)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	source := t.TempDir()
	MustRun(t, exec.Command(git, "-C", checkout, "archive", "--output", filepath.Join(source, "source.tar"), commit))
	MustRun(t, exec.Command("tar", "-C", source, "-xf", filepath.Join(source, "source.tar")))

	// The flags are those of `make build`, so the dependencies come from Go's build cache.
	// The rename keeps a concurrent test process from running a partial file.
	temporaryPath := path + "." + newSecret()
	build := exec.Command("go", "build", "-C", source, "-trimpath", "-buildvcs=false", "-ldflags=-s -X main.version=v"+version, "-o", temporaryPath, "./cmd/regent")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build release %s from commit %s: %v\n%s", version, commit, err, output)
	}
	require.NoError(t, os.Rename(temporaryPath, path))
	return path
}
