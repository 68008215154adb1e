// Package instance reconciles the instances of one location: it computes each
// one's next plan and status, stores them, and then calls the driver.
package instance

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/agent/location"
	"github.com/regent-cp/regent/internal/admission"
	"github.com/regent-cp/regent/internal/notify"
	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// resyncInterval is how often every instance is reconciled, in case an event was missed.
const resyncInterval = 10 * time.Minute

// RenderFunc returns an instance's expected workload. The result depends only on its arguments.
type RenderFunc = func(v store.View, inst *record.Instance) (*model.Workload, error)

// Config holds the dependencies of a Controller.
type Config struct {
	Store       *store.Store
	Term        *store.Term
	Location    *location.Controller
	GetSettings func(store.View) *model.Settings
	Render      RenderFunc
	Keys        *secret.Keyring
	Limits      TenantLimits
	Log         *zap.Logger
	Metrics     *Metrics
}

// Controller is the reconcile.Runnable of one location's instances. It has a
// work queue, an agent, for each family, so a slow family delays no other.
type Controller struct {
	cfg             Config
	resyncRequested notify.Signal
	queueAdded      notify.Signal

	mu sync.Mutex
	// queues is by family. unstartedQueues holds those that runQueues has yet to start.
	queues          map[string]*reconcile.Queue
	unstartedQueues []*reconcile.Queue
	// retryStates is by instance key, and has no empty entry.
	retryStates map[string]retryState
}

// NewController returns a Controller, which receives the events of cfg.Location.
func NewController(cfg Config) *Controller {
	c := &Controller{
		cfg: cfg, resyncRequested: notify.NewSignal(), queueAdded: notify.NewSignal(),
		queues: map[string]*reconcile.Queue{}, retryStates: map[string]retryState{},
	}
	cfg.Location.SetEventHandler(c)
	return c
}

// OnSynced implements location.EventHandler.
func (c *Controller) OnSynced() { c.resyncRequested.Notify() }

// OnChanged implements location.EventHandler.
func (c *Controller) OnChanged(key string) { c.enqueue(key, reconcile.PriorityHigh) }

// Run implements reconcile.Runnable.
func (c *Controller) Run(ctx context.Context) error {
	state := c.cfg.Store.CachedState()
	return reconcile.Group{
		reconcile.RunnableFunc(c.runQueues),
		reconcile.RunnableFunc(c.runResyncs),
		reconcile.RunnableFunc(func(ctx context.Context) error { return reconcile.Watch(ctx, c.cfg.Store, state, c.handleStoreChange) }),
	}.Run(ctx)
}

func (c *Controller) handleStoreChange(change reconcile.Change) error {
	cache := c.cfg.Location.Cache()
	for _, storeKey := range change.Keys {
		if key, ok := record.MatchInstanceKey(storeKey); ok {
			c.enqueue(key, reconcile.PriorityHigh)
		} else if id, ok := record.Tombstones.Match(storeKey); ok {
			c.enqueue(cache.GetInstanceKey(id), reconcile.PriorityHigh)
		} else if id, ok := record.Orphans.Match(storeKey); ok {
			c.enqueue(cache.GetInstanceKey(id), reconcile.PriorityHigh)
		}
	}
	if c.cfg.Location.IsPaused(change.Previous) != c.cfg.Location.IsPaused(change.Current) || change.Previous.Format() != change.Current.Format() {
		c.resyncRequested.Notify()
	}
	return nil
}

// enqueue adds an instance key to its family's queue. It ignores a key of another location.
func (c *Controller) enqueue(key string, priority reconcile.Priority) {
	ref := model.RefFromKey(key)
	if ref.Location != c.cfg.Location.Name() {
		return
	}
	c.mu.Lock()
	queue := c.queues[ref.Family]
	if queue == nil {
		queue = reconcile.NewQueue(reconcile.QueueConfig{
			Reconcile:      c.reconcileInstance,
			GetConcurrency: func() int { return c.cfg.GetSettings(c.cfg.Store.CachedState()).Concurrency },
			KeyName:        "instance", Log: c.cfg.Log,
		})
		c.queues[ref.Family], c.unstartedQueues = queue, append(c.unstartedQueues, queue)
		c.queueAdded.Notify()
	}
	c.mu.Unlock()
	queue.Add(key, priority)
}

// runQueues runs each family's queue from when it is created.
func (c *Controller) runQueues(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-c.queueAdded:
		}
		c.mu.Lock()
		for _, queue := range c.unstartedQueues {
			running.Go(func() { _ = queue.Run(ctx) }) // A Queue returns no error.
		}
		c.unstartedQueues = nil
		c.mu.Unlock()
	}
}

func (c *Controller) runResyncs(ctx context.Context) error {
	for {
		c.resyncAll(ctx)
		select {
		case <-ctx.Done():
			return nil
		case <-c.resyncRequested:
		case <-time.After(resyncInterval):
		}
	}
}

// resyncAll queues everything that the store or the engine has in this
// location. Instances that have not settled get the high priority.
func (c *Controller) resyncAll(ctx context.Context) {
	state := c.cfg.Store.CachedState()
	keys := c.cfg.Location.Cache().ListInstanceKeys()
	for key := range record.Instances.Keys(state, "") {
		if ctx.Err() != nil {
			return
		}
		if model.RefFromKey(key).Location != c.cfg.Location.Name() {
			continue
		}
		inst := record.Instances.Get(state, key)
		if inst.Deleting || !record.GetStatus(state, inst).Settled {
			c.enqueue(key, reconcile.PriorityHigh)
		} else if record.ShouldRun(state, inst) || record.Statuses.Get(state, key) != nil || inst.Adopted != 0 {
			keys = append(keys, key)
		}
	}
	for key := range record.Storages.Keys(state, "") {
		keys = append(keys, key)
	}
	for _, key := range keys {
		c.enqueue(key, reconcile.PriorityLow)
	}
}

// reconcileInstance runs one reconciliation, and keeps its retry state for the next.
func (c *Controller) reconcileInstance(ctx context.Context, key string) (time.Time, error) {
	startedAt, ref := time.Now(), model.RefFromKey(key)
	ctx = admission.WithSlot(ctx, &admission.Slot{Pool: c.cfg.Limits.cpuSlots, Tenant: ref.Tenant, Weight: 1})
	if err := admission.AcquireSlot(ctx); err != nil {
		return time.Time{}, err
	}
	defer admission.ReleaseSlot(ctx)
	c.mu.Lock()
	previous := c.retryStates[key]
	c.mu.Unlock()

	r := newReconciliation(&c.cfg, key, previous)
	err := r.run(ctx)
	if ctx.Err() != nil {
		return time.Time{}, nil
	}
	if err != nil {
		r.next = previous
	}
	if errors.Is(err, errStaleRead) {
		r.requeueAt, err = startedAt, nil
	}

	c.mu.Lock()
	if r.next.isEmpty() {
		delete(c.retryStates, key)
	} else {
		c.retryStates[key] = r.next
	}
	c.mu.Unlock()
	c.cfg.Metrics.observeReconciliation(ref, time.Since(startedAt), err)
	return r.requeueAt, err
}
