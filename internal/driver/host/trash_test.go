//go:build linux

package host

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/testserver"
)

func TestSlowDeletionDelaysNoReplicaAndResumesAfterRestart(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	f.trash.removeAll = func(ctx context.Context, _ string) error {
		<-ctx.Done()
		return ctx.Err()
	}
	d := newScriptDeployment("touch $TMPDIR/temporary $HOME/kept; echo written; exec sleep 600")
	waitForLog(t, harness, harness.Apply(d).ID, "written")
	d.Workload.Replicas = 0
	harness.Run(d)
	require.NoDirExists(t, filepath.Join(f.Host.dir.replicaDir(d.ID, 0), tempDirName))
	harness.Remove(d.ID)
	harness.Run(drivertest.Service(1))
	require.Len(t, lo.Must(filepath.Glob(f.trash.dir+"/*/temporary")), 1)
	require.Len(t, lo.Must(filepath.Glob(f.trash.dir+"/*/0/home/kept")), 1)

	f.restart(harness, func() {})
	testserver.WaitUntil(t, "the trash is empty", func() bool { return len(lo.Must(os.ReadDir(f.trash.dir))) == 0 })
}
