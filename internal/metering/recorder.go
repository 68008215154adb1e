package metering

import (
	"context"
	"sync"
	"time"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
)

// usageRecorder holds the ledger totals and profile samples of one term.
type usageRecorder struct {
	cfg       Config
	term      *store.Term
	startedAt time.Time
	// expiredBefore is the day before which this term has deleted the ledger's pages.
	expiredBefore time.Time

	mu sync.Mutex
	// accruals has each reservation of a workload or of volumes, by location and instance key.
	accruals   map[string]map[string]*reservationAccrual
	usageByDay usageByDay
	samplers   map[string]*sampler
}

// reservationAccrual is a reservation that has been added to the ledger up to accruedUntil.
type reservationAccrual struct {
	reservation
	accruedUntil time.Time
}

// NewRecorder returns the task that records usage during one term.
func (s *Service) NewRecorder(term *store.Term) reconcile.Runnable {
	return reconcile.RunnableFunc(func(ctx context.Context) error {
		r := &usageRecorder{
			cfg: s.cfg, term: term, startedAt: time.Now(),
			accruals: map[string]map[string]*reservationAccrual{}, usageByDay: usageByDay{}, samplers: map[string]*sampler{},
		}
		s.recorder.Store(r)
		defer s.recorder.CompareAndSwap(r, nil)
		return reconcile.Group{
			reconcile.RunnableFunc(r.watchStore),
			reconcile.RunnableFunc(s.refreshCaches),
			reconcile.Periodic{Operation: "save the usage ledger", GetInterval: r.computeSaveInterval, Do: r.saveLedger, Log: s.cfg.Log},
			reconcile.Periodic{Operation: "save profiles", GetInterval: func() time.Duration { return minSampleDuration }, Do: r.saveProfiles, Log: s.cfg.Log},
		}.Run(ctx)
	})
}

// refreshCaches refreshes each location's usage and volume caches when they are due.
func (s *Service) refreshCaches(ctx context.Context) error {
	var refreshes sync.WaitGroup
	defer refreshes.Wait()
	for {
		for _, cached := range s.syncLocationCaches() {
			if cached.usage.tryStartRefresh(usageInterval) {
				refreshes.Go(func() { cached.usage.refresh(ctx) })
			}
			if cached.volumes.tryStartRefresh(volumeInterval) {
				refreshes.Go(func() { cached.volumes.refresh(ctx) })
			}
		}
		if !clock.Sleep(ctx, time.Second) {
			return nil
		}
	}
}

// getRecorderSince returns the current term's recorder. It returns nil if t
// precedes this term, because the previous leader accounted for that interval.
func (s *Service) getRecorderSince(t time.Time) *usageRecorder {
	if r := s.recorder.Load(); r != nil && !t.Before(r.startedAt) {
		return r
	}
	return nil
}

// watchStore updates the accruals on each commit, so that a reservation accrues
// from and until the time at which it changes.
func (r *usageRecorder) watchStore(ctx context.Context) error {
	state := r.cfg.Store.CachedState()
	for key := range record.Plans.Keys(state, "") {
		r.updateReservation(state, key)
	}
	for key := range record.Storages.Keys(state, "") {
		r.updateReservation(state, key)
	}
	return reconcile.Watch(ctx, r.cfg.Store, state, func(change reconcile.Change) error {
		for _, storeKey := range change.Keys {
			if key, ok := record.MatchInstanceKey(storeKey); ok {
				r.updateReservation(change.Current, key)
			}
		}
		return nil
	})
}

func (r *usageRecorder) updateReservation(v store.View, key string) {
	current := getReservation(v, key)
	r.mu.Lock()
	defer r.mu.Unlock()
	now, accruals := time.Now(), r.accruals[current.ref.Location]
	if old := accruals[key]; old != nil {
		r.accrue(key, old, now)
		delete(accruals, key)
	}
	if current.workload != nil || current.storage != nil {
		if accruals == nil {
			accruals = map[string]*reservationAccrual{}
			r.accruals[current.ref.Location] = accruals
		}
		accruals[key] = &reservationAccrual{reservation: current, accruedUntil: now}
	}
}

func (r *usageRecorder) accrue(key string, accrual *reservationAccrual, now time.Time) {
	reserved := accrual.computeResources()
	r.usageByDay.addUsage(key, now, now.Sub(accrual.accruedUntil), record.UsageTotals{
		record.ReservedCPU: reserved.CPU, record.ReservedMemory: float64(reserved.MemoryMB), record.ReservedDisk: float64(accrual.sumReservedDiskMB()),
	})
	accrual.accruedUntil = now
}

// recordUsage adds the usage in the interval since a location's previous sample.
// Above maxSampleGap it adds only CPU time, which the engine has kept counting.
func (r *usageRecorder) recordUsage(location string, usageByID map[string]*instanceUsage, interval time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	for key, accrual := range r.accruals[location] {
		if accrual.workload == nil || interval <= 0 {
			continue
		}
		usage := usageByID[accrual.instance.ID]
		if usage == nil || !usage.hasPreviousSample {
			continue
		}
		rates := record.UsageTotals{record.UsedCPU: usage.cpuSecondsDelta / interval.Seconds()}
		if interval <= maxSampleGap {
			rates[record.UsedMemory] = float64(usage.memoryBytes) / mebibyte
			r.recordSample(key, accrual.instance.ID, usage, now, interval)
		}
		r.usageByDay.addUsage(key, now, interval, rates)
	}
}

// recordVolumeUsage adds the disk usage of an interval, at the sizes that the volumes had at its start.
func (r *usageRecorder) recordVolumeUsage(location string, used volumeBytes, interval time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	for key, accrual := range r.accruals[location] {
		bytes, _ := accrual.sumUsedDiskBytes(used)
		r.usageByDay.addUsage(key, now, interval, record.UsageTotals{record.UsedDisk: float64(bytes) / mebibyte})
	}
}
