// Package harness runs the real regent binary for end-to-end tests, and leaves
// no controller, host or replica behind.
package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
)

var checkout = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	return filepath.Dir(strings.TrimSpace(string(out))), err
})

// Checkout returns the repository's top directory.
func Checkout(t testing.TB) string {
	t.Helper()
	dir, err := checkout()
	require.NoError(t, err)
	return dir
}

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("REGENT_TEST_BINARY"); path != "" {
		return path, nil
	}
	dir, err := checkout()
	if err != nil {
		return "", err
	}
	// Test processes build one at a time, and all but the first find the binary up to date.
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	path := filepath.Join(dir, "bin", "test", "regent")
	if out, err := exec.Command("go", "build", "-C", dir, "-ldflags=-s", "-o", path, "./cmd/regent").CombinedOutput(); err != nil {
		return "", fmt.Errorf("building regent: %w\n%s", err, out)
	}
	return path, nil
})

// Binary returns the regent under test: REGENT_TEST_BINARY, or else a build of the checkout.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	require.NoError(t, err)
	return path
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

// Run runs cmd to its end.
func Run(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	require.NoError(t, cmd.Start())
	ctx, cancel := context.WithTimeout(context.Background(), 4*testserver.DefaultTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	if err := cmd.Wait(); !errors.As(err, new(*exec.ExitError)) {
		require.NoError(t, err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// MustRun is Run for a command that has to succeed. It returns the standard output.
func MustRun(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	r := Run(t, cmd)
	if r.ExitCode != 0 {
		t.Fatalf("%s: exit status %d\n%s%s", cmd, r.ExitCode, r.Stdout, r.Stderr)
	}
	return r.Stdout
}
