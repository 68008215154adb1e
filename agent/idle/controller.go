// Package idle suspends the instances that their idle probe shows unused for idle_timeout.
package idle

import (
	"context"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

const (
	// maxProbeRetryInterval is the longest delay after a failed probe.
	maxProbeRetryInterval = 30 * time.Second
	// recheckInterval is how often a due instance is reconciled while it may not be suspended.
	recheckInterval     = time.Second
	maxConcurrentProbes = 160
)

// Config holds the dependencies of a Controller.
type Config struct {
	Store       *store.Store
	Term        *store.Term
	GetSettings func(store.View) *model.Settings
	// OpenSecrets decrypts the secrets that a probe sends. A later layer overrides an earlier one.
	OpenSecrets func(v store.View, layers ...map[string]record.Secret) (map[string]string, error)
	Log         *zap.Logger
}

// Controller is the reconcile.Runnable that suspends idle instances.
type Controller struct {
	cfg    Config
	client *http.Client
	queue  *reconcile.Queue

	mu sync.Mutex
	// timers holds the instances that may be suspended, by key.
	timers map[string]*idleTimer
}

// instanceGeneration identifies a period in which an instance runs with no request from its owner.
type instanceGeneration struct {
	id                                     string
	revision, planSerial, suspensionSerial uint64
}

// idleTimer is one generation's countdown. After its creation only the queue's worker uses it.
type idleTimer struct {
	generation instanceGeneration
	// probeAt is the earliest time at which the instance can have been idle for its timeout.
	probeAt         time.Time
	lastProbeFailed bool
}

// NewController returns a Controller.
func NewController(cfg Config) *Controller {
	c := &Controller{cfg: cfg, client: newProbeClient(), timers: map[string]*idleTimer{}}
	c.queue = reconcile.NewQueue(reconcile.QueueConfig{
		Reconcile: c.reconcileInstance, GetConcurrency: func() int { return maxConcurrentProbes }, KeyName: "instance", Log: cfg.Log,
	})
	return c
}

// Run implements reconcile.Runnable.
func (c *Controller) Run(ctx context.Context) error {
	state := c.cfg.Store.CachedState()
	for key := range record.Plans.Keys(state, "") {
		// When the instance became ready in an earlier term is unknown, so its timer starts at the last request.
		lastRequestAt := record.ValueOrZero(record.Instances.Get(state, key)).UpdatedAt
		if suspension := record.Suspensions.Get(state, key); suspension != nil && suspension.At.After(lastRequestAt) {
			lastRequestAt = suspension.At
		}
		c.updateTimer(state, key, lastRequestAt)
	}
	return reconcile.Group{
		c.queue,
		reconcile.RunnableFunc(func(ctx context.Context) error { return reconcile.Watch(ctx, c.cfg.Store, state, c.handleStoreChange) }),
	}.Run(ctx)
}

func (c *Controller) handleStoreChange(change reconcile.Change) error {
	for _, storeKey := range change.Keys {
		if key, ok := record.MatchInstanceKey(storeKey); ok {
			c.updateTimer(change.Current, key, time.Now())
		}
	}
	return nil
}

// updateTimer starts a timer at startAt for a new generation, and deletes that of an instance that cannot be suspended.
func (c *Controller) updateTimer(v store.View, key string, startAt time.Time) {
	generation, canSuspend := getGeneration(v, key)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !canSuspend {
		delete(c.timers, key)
	} else if timer := c.timers[key]; timer == nil || timer.generation != generation {
		timeout := time.Duration(record.Instances.Get(v, key).Spec.IdleTimeout)
		c.timers[key] = &idleTimer{generation: generation, probeAt: startAt.Add(timeout)}
		c.queue.Add(key, reconcile.PriorityHigh)
	}
}

// getGeneration also reports whether the instance runs as planned, and has an idle probe and a timeout.
func getGeneration(v store.View, key string) (generation instanceGeneration, canSuspend bool) {
	plan := record.Plans.Get(v, key)
	if plan == nil || plan.Target == nil || plan.Stopped || plan.Hold != nil || plan.Target.Workload.Idle == nil {
		return generation, false
	}
	inst, status := record.Instances.Get(v, key), record.Statuses.Get(v, key)
	if inst == nil || status == nil || inst.Spec.IdleTimeout == 0 || !record.ShouldRun(v, inst) {
		return generation, false
	}
	generation = instanceGeneration{inst.ID, inst.Revision, plan.Serial, record.ValueOrZero(record.Suspensions.Get(v, key)).Serial}
	return generation, status.State == model.StateRunning && status.Settled && status.ObservedRevision == inst.Revision
}

func (c *Controller) reconcileInstance(ctx context.Context, key string) (time.Time, error) {
	c.mu.Lock()
	timer := c.timers[key]
	c.mu.Unlock()
	if timer == nil {
		return time.Time{}, nil
	}
	if !time.Now().Before(timer.probeAt) {
		delay, err := c.suspendIfIdle(ctx, key, timer.generation)
		if err != nil && !timer.lastProbeFailed && ctx.Err() == nil {
			c.cfg.Log.Warn("idle check failed; the instance keeps running", zap.String("instance", key), zap.Duration("retry_in", delay), zap.Error(err))
		}
		timer.lastProbeFailed, timer.probeAt = err != nil, time.Now().Add(delay)
	}
	return timer.probeAt, nil
}

// suspendIfIdle returns the delay until the next probe.
func (c *Controller) suspendIfIdle(ctx context.Context, key string, generation instanceGeneration) (time.Duration, error) {
	state := c.cfg.Store.CachedState()
	if !c.isSuspensionAllowed(state, key, generation) {
		return recheckInterval, nil
	}
	inst := record.Instances.Get(state, key)
	timeout := time.Duration(inst.Spec.IdleTimeout)
	idleTime, err := c.probeIdleTime(ctx, state, inst)
	if err != nil {
		return min(timeout, maxProbeRetryInterval), err
	}
	if idleTime < timeout {
		return timeout - max(idleTime, 0), nil
	}
	return recheckInterval, c.cfg.Term.Write(ctx, func(tx *store.Txn) error {
		// A request that arrived during the probe has started a new generation, and wins.
		if c.isSuspensionAllowed(tx, key, generation) {
			record.Suspensions.Put(tx, key, &record.Suspension{Suspended: true, Serial: tx.Revision(), At: time.Now().UTC()})
		}
		return nil
	})
}

// isSuspensionAllowed is false in store format 1, whose controllers would not see the suspension.
func (c *Controller) isSuspensionAllowed(v store.View, key string, generation instanceGeneration) bool {
	current, canSuspend := getGeneration(v, key)
	return canSuspend && current == generation && v.Format() >= 2 && !c.cfg.GetSettings(v).Paused(model.RefFromKey(key).Location)
}
