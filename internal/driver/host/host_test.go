//go:build linux

package host

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/testserver"
)

func TestDriverSuite(t *testing.T) {
	t.Parallel()
	drivertest.Run(t, func(t *testing.T) drivertest.SuiteConfig {
		f := newFixture(t)
		return drivertest.SuiteConfig{
			Driver: f.Host, Reopen: f.reopen, Interrupt: f.reopen,
			Dial: true, StablePorts: true, SharedVolumes: true, CommandChecks: true, FencesCluster: true,
		}
	})
}

func TestOpenRejectsLockedDirectoryAndLaterFormat(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	_, err := Open(f.dir, Config{}, zap.NewNop())
	assertContains(t, fmt.Sprint(err), "another Regent is using it")
	later := t.TempDir()
	testserver.WriteFile(t, later, "host.json", `{"format": 2}`)
	_, err = Open(later, Config{}, zap.NewNop())
	assertContains(t, fmt.Sprint(err), "format 2", "later release")
}

// The files in testdata/format1 must never change: every release has to open them.
func TestFirstFormatStillOpens(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(f *fixture) { require.NoError(t, os.CopyFS(f.dir, os.DirFS("testdata/format1"))) })
	harness := drivertest.NewHarness(t, f.Host)
	harness.Fence = driver.FencingToken{Cluster: "c1", Epoch: 7}
	waitForLog(t, harness, "i1", "old-secret kept\n")
	harness.Fence.Epoch--
	assertContains(t, fmt.Sprint(f.Remove(t.Context(), harness.Fence, "i1")), "epoch 7")
	harness.Fence.Epoch++
}
