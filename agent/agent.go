// Package agent starts the controllers that only the leader runs: for each
// location its driver watch and an instance reconciler per family, and for all
// locations the rollout, idle and garbage-collection controllers. All that
// they hold in memory ends with the term.
package agent

import (
	"context"
	"maps"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/agent/gc"
	"github.com/regent-cp/regent/agent/idle"
	"github.com/regent-cp/regent/agent/instance"
	"github.com/regent-cp/regent/agent/location"
	"github.com/regent-cp/regent/agent/rollout"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Config holds the dependencies of a Manager.
type Config struct {
	Store *store.Store
	Term  *store.Term
	// GetDrivers returns the drivers by location, and a channel that is closed when a reload replaces them.
	GetDrivers func() (drivers map[string]driver.Driver, replaced <-chan struct{})
	// GetSettings returns the effective settings.
	GetSettings func(store.View) *model.Settings
	Render      instance.RenderFunc
	Repinner    rollout.Repinner
	Keys        *secret.Keyring
	Log         *zap.Logger
	Metrics     *instance.Metrics
}

// Manager is the reconcile.Runnable of one term's controllers. When it stops,
// every workload is left as it is.
type Manager struct {
	cfg Config

	mu sync.Mutex
	// driverHealth is by location, and outlasts a reload.
	driverHealth map[string]*location.DriverHealth
}

// NewManager returns a Manager for cfg.Term.
func NewManager(cfg Config) *Manager {
	return &Manager{cfg: cfg, driverHealth: map[string]*location.DriverHealth{}}
}

// GetDriverHealth returns the health of a location's driver watch in this term.
func (m *Manager) GetDriverHealth(name string) *location.DriverHealth {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.driverHealth[name] == nil {
		m.driverHealth[name] = new(location.DriverHealth)
	}
	return m.driverHealth[name]
}

// Run implements reconcile.Runnable.
func (m *Manager) Run(ctx context.Context) error {
	cfg := m.cfg
	return reconcile.Group{
		reconcile.RunnableFunc(m.runLocations),
		rollout.NewManager(rollout.Config{
			Store: cfg.Store, Term: cfg.Term, GetSettings: cfg.GetSettings, Render: cfg.Render, Repinner: cfg.Repinner, Log: cfg.Log.Named("rollout"),
		}),
		idle.NewController(idle.Config{
			Store: cfg.Store, Term: cfg.Term, GetSettings: cfg.GetSettings, OpenSecrets: cfg.Keys.OpenAll, Log: cfg.Log.Named("idle"),
		}),
		gc.NewController(gc.Config{Store: cfg.Store, Term: cfg.Term, Log: cfg.Log.Named("gc")}),
	}.Run(ctx)
}

// runLocations runs the controllers of the configured locations, and restarts them after each reload.
func (m *Manager) runLocations(ctx context.Context) error {
	for ctx.Err() == nil {
		drivers, replaced := m.cfg.GetDrivers()
		if err := runUntil(ctx, replaced, m.newLocationControllers(drivers)); err != nil {
			return err
		}
	}
	return nil
}

func (m *Manager) newLocationControllers(drivers map[string]driver.Driver) reconcile.Group {
	cfg, log, limits := m.cfg, m.cfg.Log.Named("agent"), instance.NewTenantLimits()
	controllers := reconcile.Group{location.MarkUnconfigured(cfg.Store, cfg.Term, slices.Collect(maps.Keys(drivers)), log)}
	for name, d := range drivers {
		log := log.With(zap.String("location", name))
		locationController := location.NewController(location.Config{
			Store: cfg.Store, Term: cfg.Term, Name: name, Driver: d, GetSettings: cfg.GetSettings, Health: m.GetDriverHealth(name), Log: log,
		})
		controllers = append(controllers, locationController, instance.NewController(instance.Config{
			Store: cfg.Store, Term: cfg.Term, Location: locationController,
			GetSettings: cfg.GetSettings, Render: cfg.Render, Keys: cfg.Keys, Limits: limits, Log: log, Metrics: cfg.Metrics,
		}))
	}
	return controllers
}

// runUntil runs a task until stop is closed or ctx is cancelled.
func runUntil(ctx context.Context, stop <-chan struct{}, task reconcile.Runnable) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-stop:
			cancel()
		case <-ctx.Done():
		}
	}()
	return task.Run(ctx)
}
