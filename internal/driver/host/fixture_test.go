//go:build linux

package host

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/driver/host/internal/cgroup"
	"github.com/regent-cp/regent/internal/testserver"
)

// fixture is a host that a test can close and open again.
type fixture struct {
	*Host
	t       testing.TB
	dir     string
	cfg     Config
	cgroups func(string) *cgroup.Tree
}

// newFixture puts the data directory below one with mode 0700, like /root.
func newFixture(t testing.TB, options ...func(*fixture)) *fixture {
	t.Helper()
	f := &fixture{t: t, dir: filepath.Join(createPrivateDir(t), "host"), cgroups: cgroup.DetectTree}
	first, last := testserver.ReservePortRange(t, 10)
	f.cfg.PortRange = fmt.Sprint(first, "-", last)
	for _, option := range options {
		option(f)
	}
	t.Cleanup(func() {
		f.Close()
		require.NoError(t, KillAll(f.dir))
	})
	f.reopen()
	return f
}

func createPrivateDir(t testing.TB) string {
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o700))
	return dir
}

func (f *fixture) reopen() driver.Driver {
	f.t.Helper()
	if f.Host != nil {
		f.Close()
	}
	h, err := openWithCgroups(f.dir, f.cfg, zaptest.NewLogger(f.t, zaptest.Level(zap.WarnLevel)), f.cgroups)
	require.NoError(f.t, err)
	f.Host = h
	return h
}

// newFixtureWithHarness returns a fixture, and a harness that acts as the leader of a cluster on it.
func newFixtureWithHarness(t testing.TB, options ...func(*fixture)) (*fixture, *drivertest.Harness) {
	t.Helper()
	f := newFixture(t, options...)
	return f, drivertest.NewHarness(t, f.Host)
}

// restart closes the host, calls whileClosed, and opens it again.
func (f *fixture) restart(harness *drivertest.Harness, whileClosed func()) {
	f.t.Helper()
	harness.Unwatch()
	f.Close()
	whileClosed()
	harness.Driver = f.reopen()
	harness.Watch()
}

// newScriptDeployment returns a deployment of one shell script, with no check.
func newScriptDeployment(text string) driver.Deployment {
	d := drivertest.Service(1)
	d.Workload.Command, d.Workload.Check = drivertest.Args("sh", "-c", text), nil
	return d
}

// waitForLog waits until the first replica has printed text, and returns its log.
func waitForLog(t testing.TB, harness *drivertest.Harness, id, text string) (log string) {
	t.Helper()
	testserver.WaitUntilNoError(t, "the log has "+text, func() (err error) {
		if log, err = harness.Logs(id, 0, -1); err == nil && !strings.Contains(log, text) {
			err = fmt.Errorf("it has %q", log)
		}
		return err
	})
	return log
}

func assertContains(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q lacks %q", got, part)
		}
	}
}

// runWithEachTrackingMode runs a test with the detected cgroups, with none, and with cgroup v2.
func runWithEachTrackingMode(t *testing.T, test func(*testing.T, *fixture, *drivertest.Harness)) {
	for name, find := range map[string]func(string) *cgroup.Tree{
		"Default":   cgroup.DetectTree,
		"NoCgroups": func(string) *cgroup.Tree { return &cgroup.Tree{MemoryLimitBytes: math.MaxInt64} },
		"Unified": func(name string) *cgroup.Tree {
			tree := &cgroup.Tree{MemoryLimitBytes: math.MaxInt64}
			tree.Root = cgroup.PrepareUnifiedRoot(cgroup.FindSelf(), name)
			return tree
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, harness := newFixtureWithHarness(t, func(f *fixture) { f.cgroups = find })
			test(t, f, harness)
		})
	}
}
