package discovery

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

const (
	// resyncInterval is how often the catalog is read again, to revert external changes.
	resyncInterval = time.Minute
	// opsPerTxn leaves part of Consul's limit of 64 operations for the fencing check.
	opsPerTxn = 60
	// prefixMetaKey is the node metadata that distinguishes the clusters that share a Consul.
	prefixMetaKey = "regent-prefix"
)

var retryLimits = model.Backoff{Min: model.Duration(100 * time.Millisecond), Max: model.Duration(30 * time.Second)}

// Consul is the Consul that holds the store and its lock.
type Consul interface {
	Client() *api.Client
	// Prefix is that of the store's keys.
	Prefix() string
	// Fenced runs ops only if token still holds the lock.
	Fenced(ctx context.Context, token string, ops api.TxnOps) error
}

// Config holds the dependencies of the discovery controller.
type Config struct {
	Store  *store.Store
	Term   *store.Term
	Consul Consul
	Log    *zap.Logger
}

// NewController returns the task that keeps the catalog in sync with the instances'
// statuses. When it stops it leaves the entries, so they last through a failover.
func NewController(cfg Config) reconcile.Runnable {
	return reconcile.RunnableFunc(func(ctx context.Context) error {
		var backoff reconcile.Backoff
		for ctx.Err() == nil {
			syncCtx, cancel := context.WithTimeout(ctx, resyncInterval)
			err := syncCatalog(syncCtx, cfg)
			if syncCtx.Err() != nil {
				backoff = reconcile.Backoff{}
			} else {
				delay := backoff.NextDelay(retryLimits)
				cfg.Log.Warn("updating the Consul catalog failed", zap.Duration("retry_in", delay), zap.Error(err))
				clock.Sleep(ctx, delay)
			}
			cancel()
		}
		return nil
	})
}

// catalog is the known content of the cluster's node in Consul's catalog.
type catalog struct {
	cfg Config
	// node belongs to no Consul agent, so anti-entropy never removes its services.
	node       string
	nodeExists bool
	// isNodeRegistered is true if the node also has prefixMetaKey.
	isNodeRegistered bool
	byInstance       map[string]entries
}

// syncCatalog reads and corrects the catalog, and then watches the store until ctx is cancelled or a call fails.
func syncCatalog(ctx context.Context, cfg Config) error {
	state := cfg.Store.CachedState()
	c := &catalog{cfg: cfg, node: Service + "-" + state.Cluster(), byInstance: map[string]entries{}}
	if err := c.load(ctx); err != nil {
		return err
	}
	if err := c.update(ctx, state, slices.AppendSeq(slices.Collect(maps.Keys(c.byInstance)), record.Statuses.Keys(state, ""))); err != nil {
		return err
	}
	return reconcile.Watch(ctx, cfg.Store, state, func(change reconcile.Change) error {
		var keys []string
		for _, storeKey := range change.Keys {
			if key, ok := record.Statuses.Match(storeKey); ok {
				keys = append(keys, key)
			}
		}
		return c.update(ctx, change.Current, keys)
	})
}

func (c *catalog) load(ctx context.Context) error {
	listed, _, err := c.cfg.Consul.Client().Catalog().Node(c.node, (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx))
	if err != nil {
		return fmt.Errorf("read catalog node %s: %w", c.node, err)
	}
	if c.nodeExists = listed != nil && listed.Node != nil; !c.nodeExists {
		return nil
	}
	c.isNodeRegistered = listed.Node.Meta[prefixMetaKey] == c.cfg.Consul.Prefix()
	for id, service := range listed.Services {
		key := parseInstanceKey(id)
		if c.byInstance[key] == nil {
			c.byInstance[key] = entries{}
		}
		c.byInstance[key][id] = service
	}
	return nil
}

// update makes the entries of the instances with these keys match v.
func (c *catalog) update(ctx context.Context, v store.View, keys []string) error {
	var ops api.TxnOps
	for _, key := range keys {
		expected := computeEntries(v, key)
		ops = append(ops, diffEntries(c.node, c.byInstance[key], expected)...)
		if c.byInstance[key] = expected; len(expected) == 0 {
			delete(c.byInstance, key)
		}
	}
	if (c.nodeExists || len(ops) > 0) && !c.isNodeRegistered {
		ops, c.isNodeRegistered = slices.Insert(ops, 0, newRegisterNodeOp(c.node, c.cfg.Consul.Prefix())), true
	}
	for batch := range slices.Chunk(ops, opsPerTxn) {
		if err := c.cfg.Consul.Fenced(ctx, c.cfg.Term.Token(), batch); err != nil {
			return fmt.Errorf("write %d operations to catalog node %s: %w", len(batch), c.node, err)
		}
	}
	return nil
}

// FindNode returns the name of a catalog node that a cluster on the same prefix has registered, or "".
func FindNode(ctx context.Context, consul Consul) (string, error) {
	query := &api.QueryOptions{RequireConsistent: true, NodeMeta: map[string]string{prefixMetaKey: consul.Prefix()}}
	nodes, _, err := consul.Client().Catalog().Nodes(query.WithContext(ctx))
	if err != nil {
		return "", fmt.Errorf("list catalog nodes with %s=%s: %w", prefixMetaKey, consul.Prefix(), err)
	}
	if len(nodes) == 0 {
		return "", nil
	}
	return nodes[0].Node, nil
}

func newRegisterNodeOp(node, prefix string) *api.TxnOp {
	return &api.TxnOp{Node: &api.NodeTxnOp{Verb: api.NodeSet, Node: api.Node{
		// Each entry has an address of its own, so the node's is never used.
		Node: node, Address: "regent.invalid", Meta: map[string]string{"external-node": "true", prefixMetaKey: prefix},
	}}}
}
