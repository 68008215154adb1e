// Package metering measures locations and running instances. Any controller
// can query a driver on demand, through a cache. The leader also queries on a
// schedule, to export metrics and to keep the usage ledger and the profiles.
// Reconciliation never waits for any of it.
package metering

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Config holds what a Service depends on.
type Config struct {
	Store *store.Store
	// Drivers returns each location's current driver.
	Drivers func() map[string]driver.Driver
	Log     *zap.Logger
}

// Service serves the measurements of all locations. It is a prometheus.Collector.
type Service struct {
	cfg      Config
	recorder atomic.Pointer[usageRecorder]
	maxRows  int

	mu        sync.Mutex
	locations map[string]*locationCache
}

// New returns a Service. It calls no driver until a request or a recorder needs one.
func New(cfg Config) *Service {
	return &Service{cfg: cfg, maxRows: maxReportRows}
}

// syncLocationCaches returns a cache for each location whose driver is a
// driver.UsageProvider, and drops the others.
func (s *Service) syncLocationCaches() map[string]*locationCache {
	drivers := s.cfg.Drivers()
	s.mu.Lock()
	defer s.mu.Unlock()
	caches := make(map[string]*locationCache, len(drivers))
	for name, d := range drivers {
		if _, ok := d.(driver.UsageProvider); !ok {
			continue
		}
		if caches[name] = s.locations[name]; caches[name] == nil {
			caches[name] = newLocationCache(s, name)
		}
	}
	s.locations = caches
	return caches
}

// Nodes returns a location's nodes and the time of that measurement, which is old if the engine is unavailable.
func (s *Service) Nodes(ctx context.Context, location string) ([]model.Node, time.Time) {
	cached := s.syncLocationCaches()[location]
	if cached == nil {
		return nil, time.Time{}
	}
	entry := cached.nodes.getOrRefresh(ctx, maxCacheAge)
	return entry.value, entry.fetchedAt
}

// Live returns the current usage of each running instance of tenant, or of all tenants if tenant is empty.
func (s *Service) Live(ctx context.Context, tenant string) ([]model.LiveUsage, error) {
	state, err := s.cfg.Store.ReadLinearizable(ctx)
	if err != nil {
		return nil, err
	}
	if tenant != "" {
		tenant += "/"
	}
	var running []reservation
	for key := range record.Plans.Keys(state, tenant) {
		if r := getReservation(state, key); r.workload != nil {
			running = append(running, r)
		}
	}
	caches, isRequested := s.syncLocationCaches(), map[string]bool{}
	var wg sync.WaitGroup
	for _, r := range running {
		if cached := caches[r.ref.Location]; cached != nil && !isRequested[cached.name] {
			isRequested[cached.name] = true
			wg.Go(func() { cached.volumes.getOrRefresh(ctx, volumeInterval) })
			wg.Go(func() { cached.waitForCPURates(ctx) })
		}
	}
	wg.Wait()
	rows := make([]model.LiveUsage, len(running))
	for i, r := range running {
		rows[i] = model.LiveUsage{Ref: r.ref, Replicas: r.workload.Replicas, Reserved: r.computeResources(), ReservedDiskMB: r.sumReservedDiskMB()}
		if cached := caches[r.ref.Location]; cached != nil {
			cached.fillLiveUsage(&rows[i], r)
		}
	}
	return rows, nil
}
