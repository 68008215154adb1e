package metering

import (
	"context"
	"errors"
	"flag"
	"math"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/model"
)

func init() { _ = flag.Set("rapid.seed", "1") }

// fakeDriver reports exact loads on the test's clock. Each of its instances has two replicas and a volume.
type fakeDriver struct {
	driver.Driver
	startedAt time.Time

	mu         sync.Mutex
	loads      map[string]model.Resources
	err        error
	blockUntil chan struct{}
	callCount  int
}

func (d *fakeDriver) withLock(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
}

func (d *fakeDriver) handleCall(ctx context.Context, respond func()) error {
	var blocked chan struct{}
	d.withLock(func() { blocked, d.callCount = d.blockUntil, d.callCount+1 })
	if blocked != nil {
		select {
		case <-blocked:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	respond()
	return d.err
}

func (d *fakeDriver) Nodes(ctx context.Context) (nodes []model.Node, err error) {
	err = d.handleCall(ctx, func() { nodes = []model.Node{{Name: "edge-1"}} })
	return nodes, err
}

func (d *fakeDriver) Usage(ctx context.Context, _ string) (usage []driver.Usage, err error) {
	err = d.handleCall(ctx, func() {
		for id, load := range d.loads {
			for replica := range 2 {
				// The counters start above zero, and the ledger must not count that offset.
				seconds := 1000 + load.CPU*time.Since(d.startedAt).Seconds()
				usage = append(usage, driver.Usage{ID: id, Replica: replica, MemoryBytes: load.MemoryMB * mebibyte, CPUSeconds: seconds})
			}
		}
	})
	return usage, err
}

func (d *fakeDriver) VolumeUsage(ctx context.Context, _ string) (usage []driver.VolumeUsage, err error) {
	err = d.handleCall(ctx, func() {
		for id := range d.loads {
			usage = append(usage, driver.VolumeUsage{Storage: id, Name: "data", UsedBytes: 512 * mebibyte})
		}
	})
	return usage, err
}

type fixture struct {
	*testing.T
	*Service
	store  *store.Store
	lock   store.Lock
	driver *fakeDriver
}

// runWithFakeClock runs a test on a fake clock, which starts at midnight on 2000-01-01.
func runWithFakeClock(t *testing.T, test func(f *fixture)) { runWithFakeClockAt(t, 0, test) }

// runWithFakeClockAt skips time before the store starts, whose timers would make that slow.
func runWithFakeClockAt(t *testing.T, skipped time.Duration, test func(f *fixture)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(skipped)
		f := &fixture{T: t, driver: &fakeDriver{startedAt: time.Now(), loads: map[string]model.Resources{}}}
		f.store, f.lock = storetest.Open(t, nil)
		f.Service = f.newService()
		test(f)
	})
}

func (f *fixture) newService() *Service {
	return New(Config{
		Store: f.store, Log: zap.NewNop(),
		Drivers: func() map[string]driver.Driver { return map[string]driver.Driver{"edge": f.driver} },
	})
}

// startTerm starts a term, and returns a function that ends it.
func (f *fixture) startTerm(s *Service) (end func()) {
	term := storetest.AcquireTerm(f.T, f.store, f.lock)
	var wg sync.WaitGroup
	wg.Go(func() { assert.NoError(f, s.NewRecorder(term).Run(term.Context())) })
	end = func() { term.End(); wg.Wait() }
	f.Cleanup(end)
	synctest.Wait()
	return end
}

func (f *fixture) writeStore(change func(tx *store.Txn)) {
	f.Helper()
	require.NoError(f, f.store.Write(f.Context(), func(tx *store.Txn) error { change(tx); return nil }))
	synctest.Wait()
}

// putRunningInstance records a running instance. Its two replicas reserve 1 core, 1 GiB of
// memory and 1 GiB of disk each. Its id is its key.
func (f *fixture) putRunningInstance(key string, load model.Resources) {
	ref := model.RefFromKey(key)
	volume := model.Volume{Class: model.VolumeLocal, SizeMB: 1024}
	w := &model.Workload{Replicas: 2, Resources: model.Resources{CPU: 1, MemoryMB: 1024}}
	f.driver.withLock(func() { f.driver.loads[key] = load })
	f.writeStore(func(tx *store.Txn) {
		record.Instances.Put(tx, key, &record.Instance{Ref: ref, ID: key, Revision: 1, UpdatedAt: time.Now()})
		record.Plans.Put(tx, key, &record.Plan{Target: &record.WorkloadRevision{Workload: w}})
		record.Storages.Put(tx, key, &record.Storage{Ref: ref, ID: key, Volumes: map[string]record.Volume{"data": {Volume: volume, Copies: 2}}})
		record.Statuses.Put(tx, key, &record.Status{
			State: model.StateRunning, Settled: true, ObservedRevision: 1, Replicas: []model.ReplicaStatus{{Restarts: 1}, {Restarts: 2}},
		})
	})
}

func updateRecord[T any](tx *store.Txn, table store.Table[T], key string, change func(*T)) {
	value := *table.Get(tx, key)
	change(&value)
	table.Put(tx, key, &value)
}

// deleteInstance deletes an instance and leaves its volumes.
func (f *fixture) deleteInstance(key string) {
	f.writeStore(func(tx *store.Txn) {
		record.Instances.Delete(tx, key)
		record.Plans.Delete(tx, key)
		record.Statuses.Delete(tx, key)
		record.Profiles.Delete(tx, key)
	})
}

// scrapeMetrics returns each series by its name and label values.
func (f *fixture) scrapeMetrics(s *Service) map[string]float64 {
	f.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(s)
	families, err := registry.Gather()
	require.NoError(f, err)
	series := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			words := []string{family.GetName()}
			for _, label := range m.GetLabel() {
				words = append(words, label.GetValue())
			}
			series[strings.Join(words, " ")] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
		}
	}
	return series
}

// assertInRange tolerates only rounding errors.
func (f *fixture) assertInRange(name string, got, low, high float64) {
	f.Helper()
	if tolerance := 1e-6 * math.Max(1, high); got < low-tolerance || got > high+tolerance {
		f.Errorf("%s is %v, want from %v to %v", name, got, low, high)
	}
}

var errUnavailable = errors.New("the engine is unavailable")
