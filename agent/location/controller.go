// Package location watches one location's driver, caches its observations, and
// keeps the location's record up to date.
package location

import (
	"context"
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Config holds the dependencies of a Controller.
type Config struct {
	Store       *store.Store
	Term        *store.Term
	Name        string
	Driver      driver.Driver
	GetSettings func(store.View) *model.Settings
	Health      *DriverHealth
	Log         *zap.Logger
}

// EventHandler is notified after the observation cache has changed. Its methods must not block.
type EventHandler interface {
	// OnSynced is called when the driver has listed every deployment.
	OnSynced()
	// OnChanged is called with the instance key of each deployment that changes after that.
	OnChanged(key string)
}

// Controller is the reconcile.Runnable of one location.
type Controller struct {
	cfg     Config
	cluster string
	cache   *ObservationCache
	handler EventHandler
	// statusQueue has one key, the location's name.
	statusQueue *reconcile.Queue
}

// NewController returns a Controller. Call SetEventHandler before Run.
func NewController(cfg Config) *Controller {
	cluster := cfg.Store.CachedState().Cluster()
	c := &Controller{cfg: cfg, cluster: cluster, cache: newObservationCache(cluster, cfg.Name)}
	c.statusQueue = reconcile.NewQueue(reconcile.QueueConfig{Reconcile: c.updateLocationStatus, KeyName: "location_status", Log: cfg.Log})
	return c
}

// Name returns the location's name.
func (c *Controller) Name() string { return c.cfg.Name }

// Cache returns the driver's latest observations.
func (c *Controller) Cache() *ObservationCache { return c.cache }

// SetEventHandler sets the receiver of the cache's changes.
func (c *Controller) SetEventHandler(handler EventHandler) { c.handler = handler }

// IsPaused reports whether the settings in v pause the location.
func (c *Controller) IsPaused(v store.View) bool { return c.cfg.GetSettings(v).Paused(c.cfg.Name) }

// Run implements reconcile.Runnable.
func (c *Controller) Run(ctx context.Context) error {
	state := c.cfg.Store.CachedState()
	c.propagatePause(state)
	return reconcile.Group{
		c.statusQueue,
		reconcile.RunnableFunc(c.watchDriver),
		reconcile.RunnableFunc(func(ctx context.Context) error { return reconcile.Watch(ctx, c.cfg.Store, state, c.handleStoreChange) }),
	}.Run(ctx)
}

func (c *Controller) handleStoreChange(change reconcile.Change) error {
	if c.IsPaused(change.Previous) != c.IsPaused(change.Current) {
		c.propagatePause(change.Current)
	}
	if slices.ContainsFunc(change.Keys, c.affectsStatus) {
		c.requestStatusUpdate()
	}
	return nil
}

func (c *Controller) affectsStatus(storeKey string) bool {
	name, isLocation := record.Locations.Match(storeKey)
	_, isOrphan := record.Orphans.Match(storeKey)
	return isLocation && name == c.cfg.Name || isOrphan || storeKey == store.FormatKey
}

// propagatePause tells a driver that replaces replicas asynchronously whether it may.
func (c *Controller) propagatePause(v store.View) {
	if pauser, ok := c.cfg.Driver.(driver.Pauser); ok {
		pauser.Pause(c.IsPaused(v))
	}
}

// CallDriver makes one driver call with this term's fencing token. If the
// engine has seen a later epoch while this term still holds the lock, the store
// has been restored, and the term raises its own epoch past the engine's.
func (c *Controller) CallDriver(ctx context.Context, call func(driver.Driver, driver.FencingToken) error) error {
	term := c.cfg.Term
	if err := errors.Join(ctx.Err(), term.Context().Err()); err != nil {
		return err
	}
	err := call(c.cfg.Driver, driver.FencingToken{Cluster: c.cluster, Epoch: term.Epoch()})
	if fenced, ok := errors.AsType[*driver.FencedError](err); ok {
		return errors.Join(err, term.RaiseEpoch(ctx, fenced.Epoch))
	}
	return err
}
