//go:build linux

package host

import (
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/host/internal/logfile"
	"github.com/regent-cp/regent/internal/testserver"
)

func TestLogIsCappedAndLosesOnlyItsOldestLines(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	const toleranceBytes = 64 << 10
	const count, padding = 300_000, "-----------------------------------------------------------------------------------------------"
	d := harness.Apply(newScriptDeployment("seq -f '%.0f " + padding + "' " + strconv.Itoa(count) + "; exec sleep 600"))
	path := filepath.Join(f.Host.dir.replicaDir(d.ID, 0), "log")
	testserver.WaitUntil(t, "the log is written and trimmed, with nobody reading it", func() bool {
		info, err := os.Stat(path)
		return err == nil && strings.Contains(new(logfile.Rotator).Register(d.ID, path).ReadLastLines(), strconv.Itoa(count)) &&
			info.Sys().(*syscall.Stat_t).Blocks*512 <= logfile.MaxBytes+toleranceBytes
	})
	f.restart(harness, func() {})
	log, err := harness.Logs(d.ID, 0, -1)
	require.NoError(t, err)
	if len(log) < logfile.MaxBytes/2-toleranceBytes || len(log) > logfile.MaxBytes {
		t.Errorf("%d bytes are kept", len(log))
	}
	want := count - strings.Count(log, "\n")
	for line := range strings.Lines(log) {
		if want++; line != strconv.Itoa(want)+" "+padding+"\n" {
			t.Fatalf("line %d is %q", want, line)
		}
	}
}

func TestFollowingSpansRestartsAndEndsWithTheDeployment(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	d := newScriptDeployment(`trap 'echo bye; exit' TERM; echo hello; sleep 600 & wait`)
	first := harness.Run(d).Replicas[0]
	follow, err := f.Logs(t.Context(), driver.LogQuery{Cluster: harness.Fence.Cluster, ID: d.ID, Tail: -1, Follow: true})
	require.NoError(t, err)
	defer follow.Close()
	waitForLog(t, harness, d.ID, "hello")
	crashReplica(t, harness, d.ID, first)
	waitForLog(t, harness, d.ID, "hello\nhello")
	harness.Remove(d.ID)
	if log, err := io.ReadAll(follow); string(log) != "hello\nhello\nbye\n" || err != nil {
		t.Errorf("followed %q, %v", log, err)
	}
}
