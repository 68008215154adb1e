// Package rollout moves each family's instances to its latest revision, a few
// at a time over all locations, and halts when too many fail.
package rollout

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Repinner validates instances on another revision of their family.
type Repinner interface {
	// Repin returns a copy of inst on pin, or why the family, the engine or the quota refuses it.
	// It renders, so it must not run inside a transaction.
	Repin(v store.View, inst *record.Instance, pin record.Pin) (*record.Instance, error)
	// CheckRepinQuota repeats Repin's quota check, which is exact only inside a transaction.
	CheckRepinQuota(v store.View, old, next *record.Instance) error
}

// Config holds the dependencies of a Manager.
type Config struct {
	Store       *store.Store
	Term        *store.Term
	GetSettings func(store.View) *model.Settings
	Render      func(store.View, *record.Instance) (*model.Workload, error)
	Repinner    Repinner
	Log         *zap.Logger
}

// Manager is the reconcile.Runnable of all rollouts. Its queue's keys are family names.
type Manager struct {
	cfg   Config
	queue *reconcile.Queue

	mu sync.Mutex
	// state is the latest state whose changes are all in the controllers' pending sets. A step
	// on a newer one could take a rollout for done before it knew all of the family's instances.
	state       *store.State
	controllers map[string]*controller
}

// NewManager returns a Manager.
func NewManager(cfg Config) *Manager {
	m := &Manager{cfg: cfg, controllers: map[string]*controller{}}
	m.queue = reconcile.NewQueue(reconcile.QueueConfig{
		Reconcile: m.reconcileFamily, GetConcurrency: func() int { return math.MaxInt }, KeyName: "family", Log: cfg.Log,
	})
	return m
}

// Run implements reconcile.Runnable.
func (m *Manager) Run(ctx context.Context) error {
	state := m.cfg.Store.CachedState()
	m.mu.Lock()
	m.state = state
	for family := range record.Families.Keys(state, "") {
		m.enqueue(family)
	}
	for key := range record.Instances.Keys(state, "") {
		m.enqueue(model.RefFromKey(key).Family).pending.keys[key] = struct{}{}
	}
	m.mu.Unlock()
	return reconcile.Group{
		m.queue,
		reconcile.RunnableFunc(func(ctx context.Context) error { return reconcile.Watch(ctx, m.cfg.Store, state, m.handleStoreChange) }),
	}.Run(ctx)
}

func (m *Manager) handleStoreChange(change reconcile.Change) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = change.Current
	for _, storeKey := range change.Keys {
		if key, ok := record.MatchInstanceKey(storeKey); ok {
			m.enqueue(model.RefFromKey(key).Family).pending.keys[key] = struct{}{}
		} else if family, ok := record.Families.Match(storeKey); ok {
			m.enqueue(family)
		} else if family, ok := record.Rollouts.Match(storeKey); ok {
			m.enqueue(family)
		}
	}
	if slices.ContainsFunc(change.Keys, affectsAllInstances) {
		for family := range m.controllers {
			m.enqueue(family).pending.all = true
		}
	}
	return nil
}

// affectsAllInstances reports whether a store key may change the class of any instance.
func affectsAllInstances(storeKey string) bool {
	_, isSettings := record.LiveSettings.Match(storeKey)
	_, isLocation := record.Locations.Match(storeKey)
	_, isTenant := record.Tenants.Match(storeKey)
	return isSettings || isLocation || isTenant
}

// enqueue queues a family's next step, and returns its controller. The caller holds mu.
func (m *Manager) enqueue(family string) *controller {
	if m.controllers[family] == nil {
		m.controllers[family] = newController(&m.cfg, family)
	}
	m.queue.Add(family, reconcile.PriorityHigh)
	return m.controllers[family]
}

func (m *Manager) reconcileFamily(ctx context.Context, family string) (time.Time, error) {
	m.mu.Lock()
	state, c := m.state, m.controllers[family]
	if c == nil || record.Families.Get(state, family) == nil {
		delete(m.controllers, family) // A family can be deleted only once it has no instances.
		m.mu.Unlock()
		return time.Time{}, nil
	}
	changes := c.pending
	c.pending = changeSet{keys: keySet{}}
	m.mu.Unlock()
	return c.reconcile(ctx, state, changes)
}
