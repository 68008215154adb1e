package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

func TestLeaderRepairsATruncatedDeploymentFile(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	before := c.RunInstance("local/hello/web", `{"options": {"message": "repaired"}}`)
	c.Kill()
	require.NoError(t, os.Truncate(filepath.Join(c.DataDir, "hosts/local/deployments", before.ID+".json"), 40))
	c.Start()
	c.AwaitInstance("local/hello/web", "has restarted", func(i model.Instance) bool {
		return i.Status.State == model.StateRunning && i.Status.Replicas[0].PID != before.Status.Replicas[0].PID
	})
	awaitPage(t, before.Status.Endpoints["http"][0], "repaired")
}
