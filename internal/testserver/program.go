// Package testserver runs real servers for tests, on loopback only, and ends
// them with the test.
package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// FindProgram looks for a program on PATH, in the directory that `make test` fetches
// servers into, and in the directories given. It returns "" if there is none.
func FindProgram(name string, directories ...string) string {
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	for _, directory := range append([]string{getToolsDirectory(), "/usr/sbin"}, directories...) {
		if path, err := exec.LookPath(filepath.Join(directory, name)); err == nil {
			return path
		}
	}
	return ""
}

// RequireProgram is Find, but skips the test if the program is missing.
func RequireProgram(t testing.TB, name string, directories ...string) string {
	t.Helper()
	path := FindProgram(name, directories...)
	if path == "" {
		Skip(t, "%s is not installed", name)
	}
	return path
}

func getToolsDirectory() string {
	cache := os.Getenv("XDG_CACHE_HOME")
	if cache == "" {
		cache = filepath.Join(os.Getenv("HOME"), ".cache")
	}
	return filepath.Join(cache, "regent", "tools", "bin")
}

// RequireRoot skips the test unless it runs as root.
func RequireRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Skip(t, "it needs root")
	}
}

// Skip skips a test that this machine cannot run, and notes that in the file
// REGENT_TEST_SKIPS, which `make test` prints. Under CI=true it fails instead.
func Skip(t testing.TB, format string, args ...any) {
	t.Helper()
	reason := fmt.Sprintf(format, args...)
	if os.Getenv("CI") == "true" {
		t.Fatalf("no test may be skipped in CI: %s", reason)
	}
	if path := os.Getenv("REGENT_TEST_SKIPS"); path != "" {
		list, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		require.NoError(t, err)
		defer list.Close()
		_, err = fmt.Fprintf(list, "%s: %s\n", t.Name(), reason)
		require.NoError(t, err)
	}
	t.Skip(reason)
}

// WriteFile writes a private file, making its directory, and returns its path.
func WriteFile(t testing.TB, directory, name, content string) string {
	t.Helper()
	path := filepath.Join(directory, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
