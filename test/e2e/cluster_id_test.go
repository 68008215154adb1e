package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// startAndLoseCluster starts a controller, writes store.backup, stops the controller and deletes the Consul prefix.
func startAndLoseCluster(t *testing.T) (stopped *harness.Controller, clusterID string) {
	t.Helper()
	c := harness.StartCluster(t, 1).Controllers[0]
	clusterID = waitForRecordedClusterID(t, c)
	c.CLI("backup", "store.backup")
	c.Stop()
	_, err := c.Cluster.Consul.Client.KV().DeleteTree("regent/", nil)
	require.NoError(t, err)
	return c, clusterID
}

func readClusterIDFile(c *harness.Controller) string {
	content, _ := os.ReadFile(filepath.Join(c.DataDir, "cluster-id")) // A missing file has no id.
	id, _, _ := strings.Cut(string(content), " ")
	return id
}

// waitForRecordedClusterID waits until c is ready and its cluster-id file has the id that it serves.
func waitForRecordedClusterID(t *testing.T, c *harness.Controller) (id string) {
	t.Helper()
	c.AwaitReady()
	testserver.WaitUntil(t, "cluster-id has the served id", func() bool {
		id = harness.Get[model.Status](c.API, "/v1/status").ID
		return id == readClusterIDFile(c)
	})
	return id
}

func launchWithNewCluster(t *testing.T, c *harness.Controller) {
	t.Helper()
	c.Process = harness.Launch(t, c.Cluster.Command("serve", "--config", c.WriteConfig(), "--new-cluster"))
}

func TestControllerThatRefusesAnEmptyStoreStopsOthersFromInitialisingIt(t *testing.T) {
	t.Parallel()
	first, lostID := startAndLoseCluster(t)
	kv := first.Cluster.Consul.Client.KV()
	first.Launch()
	first.AwaitOutput("cluster-id shows that it held cluster " + lostID)
	testserver.WaitUntil(t, "the first controller has registered", func() bool {
		pairs, _, err := kv.List("regent/controllers/", nil)
		return err == nil && slices.ContainsFunc(pairs, func(pair *api.KVPair) bool { return len(pair.Value) > 0 })
	})

	second := first.Cluster.NewController("ctl-2")
	second.Launch()
	second.AwaitOutput("controller ctl-1 has loaded cluster " + lostID)
	head, _ := lo.Must2(kv.Get("regent/head", nil))
	require.Nil(t, head)

	second.Stop()
	launchWithNewCluster(t, second)
	newID := waitForRecordedClusterID(t, second)
	require.NotEqual(t, lostID, newID)
	require.Equal(t, newID, waitForRecordedClusterID(t, first))
}

func TestControllerExitsIfAnotherClusterReplacedItsStoreByAccident(t *testing.T) {
	t.Parallel()
	first, lostID := startAndLoseCluster(t)
	// No controller runs, so nothing shows that the prefix held a cluster.
	second := first.Cluster.NewController("ctl-2")
	second.Launch()
	newID := waitForRecordedClusterID(t, second)

	first.Launch()
	require.Equal(t, 1, first.Wait())
	for _, expected := range []string{lostID, newID, "regent restore --force", "--new-cluster"} {
		require.Contains(t, first.Output(), expected)
	}
	require.Equal(t, lostID, readClusterIDFile(first))

	launchWithNewCluster(t, first)
	require.Equal(t, newID, waitForRecordedClusterID(t, first))

	second.CLI("restore", "--force", "store.backup")
	for _, c := range first.Cluster.Controllers {
		testserver.WaitUntil(t, "cluster-id has the restored id", func() bool { return readClusterIDFile(c) == lostID })
		require.Equal(t, lostID, waitForRecordedClusterID(t, c))
	}
}
