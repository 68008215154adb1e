package app

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/discovery"
	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
)

// A store with no head is either new or lost. This file keeps and finds the evidence that tells them apart.

func (c *controller) getStoreName() string {
	if c.consul != nil {
		return "the Consul prefix " + c.consul.Prefix()
	}
	return c.getBoltPath()
}

// getClusterIDFile returns the path of the file that holds the id of the last cluster loaded, and the suffix that
// follows the id. The suffix names the store, so that a move from the embedded store to Consul finds no evidence.
func (c *controller) getClusterIDFile() (path, suffix string) {
	path = filepath.Join(c.config.DataDir, "cluster-id")
	if c.consul != nil {
		return path, " consul " + c.consul.Prefix() + "\n"
	}
	return path, " embedded\n"
}

// loadClusterID sets c.clusterID from the cluster id file, unless --new-cluster abandons that cluster. The id is
// announced before the store is loaded, so that a controller with an empty data directory does not initialise it.
func (c *controller) loadClusterID() error {
	path, suffix := c.getClusterIDFile()
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read the cluster id file: %w", err)
	}
	if id, ok := strings.CutSuffix(string(content), suffix); ok && !c.options.NewCluster {
		c.clusterID.Store(id)
		c.self.ClusterID = id
	}
	return nil
}

// checkClusterID fails if state belongs to a cluster other than c.clusterID, unless a restore or --new-cluster put it there.
func (c *controller) checkClusterID(state *store.State) error {
	expected := c.clusterID.Load()
	if expected == "" || expected == state.Cluster() || record.ClusterOrigin.Get(state, "") != nil {
		return nil
	}
	path, _ := c.getClusterIDFile()
	return fmt.Errorf("%s holds cluster %s, but %s shows that it held cluster %s, and neither a restore nor --new-cluster replaced that: "+
		"bring the data back with `regent restore --force` through a controller that runs, "+
		"or start this controller once with `regent serve --new-cluster` to abandon cluster %[4]s",
		c.getStoreName(), state.Cluster(), path, expected)
}

// watchClusterID writes the store's cluster id to the cluster id file and announces it,
// until ctx is cancelled. It fails, and so stops the controller, if checkClusterID does.
func (c *controller) watchClusterID(ctx context.Context) error {
	return reconcile.Watch(ctx, c.store, nil, func(change reconcile.Change) error {
		id := change.Current.Cluster()
		if err := c.checkClusterID(change.Current); err != nil || id == c.clusterID.Load() {
			return err
		}
		if previous := c.clusterID.Swap(id); previous != "" {
			c.log.Warn("switching to the cluster that a restore or --new-cluster put in the store",
				zap.String("previous_cluster", previous), zap.String("cluster", id))
		}
		c.member.setClusterID(id)
		path, suffix := c.getClusterIDFile()
		if err := renameio.WriteFile(path, []byte(id+suffix), 0o600); err != nil {
			c.log.Warn("writing the cluster id file failed", zap.String("path", path), zap.Error(err))
		}
		return nil
	})
}

// seedStore is store.Config.Seed.
func (c *controller) seedStore(tx *store.Txn) error {
	if c.options.NewCluster {
		record.ClusterOrigin.Put(tx, "", &record.Origin{Command: record.OriginNewCluster})
	}
	return registry.Seed(c.keys)(tx)
}

// findEarlierCluster is store.FirstStart.FindEvidence.
func (c *controller) findEarlierCluster(ctx context.Context) (string, error) {
	if id := c.clusterID.Load(); id != "" {
		path, _ := c.getClusterIDFile()
		return fmt.Sprintf("%s shows that it held cluster %s", path, id), nil
	}
	if c.consul == nil {
		return findHostData(c.config.DataDir), nil
	}
	cluster, err := c.lock.Cluster(ctx)
	if err != nil {
		return "", err
	}
	for _, other := range cluster.Controllers {
		if other.ClusterID != "" {
			return fmt.Sprintf("controller %s has loaded cluster %s from it", other.Name, other.ClusterID), nil
		}
	}
	node, err := discovery.FindNode(ctx, c.consul)
	if err != nil || node == "" {
		return "", err
	}
	return fmt.Sprintf("the node %s in Consul's catalog belongs to a cluster that it held", node), nil
}

// findHostData describes a workload or volume of an in-process host. Release 0.1.0 left no other evidence.
func findHostData(dataDir string) string {
	for _, pattern := range []string{"hosts/*/deployments/*.json", "hosts/*/storage/*.json"} {
		// Glob fails only for a malformed pattern.
		if matches, _ := fs.Glob(os.DirFS(dataDir), pattern); len(matches) > 0 {
			return filepath.Join(dataDir, matches[0]) + " belongs to a cluster that it held"
		}
	}
	return ""
}
