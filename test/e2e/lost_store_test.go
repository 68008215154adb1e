package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

func TestDamagedOrMissingStoreFileIsRestoredOrAbandoned(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	web := c.RunInstance("local/hello/web", "{}")
	getClusterID := func() string { return harness.Get[model.Status](c.API, "/v1/status").ID }
	clusterID, file := getClusterID(), filepath.Join(c.DataDir, "store.db")
	c.CLI("tokens", "create", "ci-token", "--role", "viewer")
	c.CLI("backup", "store.backup")
	c.Stop()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}

	for _, size := range []int64{10_000, 0} {
		check(os.Truncate(file, size))
		c.Launch()
		if c.Wait() != 1 || !strings.Contains(c.Output(), file+" is damaged") || !strings.Contains(c.Output(), "regent restore") {
			t.Fatalf("with %d bytes, the output is: %s", size, c.Output())
		}
	}

	// The first start finds the cluster id file. The second has only what release 0.1.0 leaves.
	check(os.Remove(file))
	c.Launch()
	c.AwaitOutput(file + " is missing or empty, but " + filepath.Join(c.DataDir, "cluster-id"))
	c.Stop()
	check(os.Remove(filepath.Join(c.DataDir, "cluster-id")))
	c.Launch()
	c.AwaitOutput(file + " is missing or empty, but " + filepath.Join(c.DataDir, "hosts"))
	if output := c.CLI("restore", "store.backup"); !strings.Contains(output, "ci-token") || !strings.Contains(output, "valid again") {
		t.Errorf("the restore does not list the token: %s", output)
	}
	c.AwaitHealthy()
	if c.RequireNotRestarted(web); getClusterID() != clusterID {
		t.Error("the restored store has another cluster id")
	}

	c.Stop()
	check(os.Remove(file))
	c.Process = harness.Launch(t, c.Cluster.Command("serve", "--config", c.WriteConfig(), "--new-cluster"))
	if c.AwaitHealthy(); getClusterID() == clusterID {
		t.Error("--new-cluster kept the cluster id")
	}
}
