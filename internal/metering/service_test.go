package metering

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

const (
	cacheKey = "search/edge/redis/cache"
	otherKey = "searchers/edge/redis/cache"
)

var halfLoad = model.Resources{CPU: 0.5, MemoryMB: 512}

func TestCachedValueIsServedWhileTheEngineFails(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		_, first := f.Nodes(f.Context(), "edge")
		if f.Nodes(f.Context(), "edge"); first.IsZero() || f.driver.callCount != 1 {
			f.Fatalf("two requests at once made %d calls, fetched at %v", f.driver.callCount, first)
		}
		f.driver.withLock(func() { f.driver.blockUntil, f.driver.err = make(chan struct{}), errUnavailable })
		synctest.Sleep(time.Minute)
		requestedAt := time.Now()
		for range 3 {
			if nodes, at := f.Nodes(f.Context(), "edge"); len(nodes) != 1 || !at.Equal(first) {
				f.Errorf("got %v from %v", nodes, at)
			}
		}
		if waited := time.Since(requestedAt); waited != fetchWaitTimeout {
			f.Errorf("three requests waited %v for an engine that hangs", waited)
		}
		close(f.driver.blockUntil)
		synctest.Sleep(time.Minute)
		f.driver.withLock(func() { f.driver.err = nil })
		f.Nodes(f.Context(), "edge")
		synctest.Sleep(0)
		if _, at := f.Nodes(f.Context(), "edge"); !at.Equal(time.Now()) {
			f.Errorf("after the engine recovered, the value is from %v", at)
		}
	})
}

func TestFollowerServesLiveUsage(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.putRunningInstance(cacheKey, halfLoad)
		f.putRunningInstance(otherKey, halfLoad)
		rows, err := f.Live(f.Context(), "search")
		if err != nil || len(rows) != 1 || rows[0].CPU == nil {
			f.Fatalf("got %+v, %v", rows, err)
		}
		u := rows[0]
		if *u.CPU != 1 || *u.MemoryBytes != 1<<30 || *u.DiskBytes != 512<<20 ||
			u.Reserved != (model.Resources{CPU: 2, MemoryMB: 2048}) || u.ReservedDiskMB != 2048 {
			f.Errorf("got %+v, with %v cores", u, *u.CPU)
		}
		synctest.Sleep(time.Minute)
		f.driver.withLock(func() {
			f.driver.loads[cacheKey], f.driver.startedAt = model.Resources{CPU: 2}, time.Now().Add(-16*time.Second)
		})
		if rows, _ = f.Live(f.Context(), "search"); *rows[0].CPU != 4 {
			f.Errorf("a minute later, got %v cores", *rows[0].CPU)
		}
	})
}

func TestUnmeasuredValuesAreAbsent(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.putRunningInstance(cacheKey, halfLoad)
		f.driver.withLock(func() { clear(f.driver.loads) })
		f.startTerm(f.Service)
		rows, err := f.Live(f.Context(), "")
		if err != nil || len(rows) != 1 || rows[0].CPU != nil || rows[0].MemoryBytes != nil || rows[0].DiskBytes != nil {
			f.Errorf("got %+v, %v", rows, err)
		}
		for series := range f.scrapeMetrics(f.Service) {
			if strings.Contains(series, "memory_bytes") || strings.Contains(series, "cpu_seconds") || strings.Contains(series, "used_bytes") {
				f.Errorf("%s is exported", series)
			}
		}
	})
}

func TestOnlyTheLeaderExportsAndNeverWaits(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.putRunningInstance(cacheKey, halfLoad)
		f.writeStore(func(tx *store.Txn) {
			record.Orphans.Put(tx, "a", &record.Orphan{Location: "edge"})
			record.Families.Put(tx, "redis", &record.Family{Name: "redis"})
			record.Rollouts.Put(tx, "redis", &record.Rollout{State: model.RolloutHalted})
		})
		end := f.startTerm(f.Service)
		synctest.Sleep(usageInterval)
		f.driver.withLock(func() { f.driver.blockUntil = make(chan struct{}) })
		synctest.Sleep(70 * time.Second)

		const instance = " redis edge cache search"
		got := f.scrapeMetrics(f.Service)
		for series, want := range map[string]float64{
			"regent_instance_memory_bytes" + instance:             1 << 30,
			"regent_instance_memory_reserved_bytes" + instance:    2 << 30,
			"regent_instance_cpu_seconds_total" + instance:        2005,
			"regent_instance_restarts_total" + instance:           3,
			"regent_volume_used_bytes local" + instance + " data": 512 << 20,
			"regent_volume_size_bytes local" + instance + " data": 2 << 30,
			"regent_rollout_halted redis":                         1,
			"regent_orphans edge":                                 1,
			"regent_collector_up usage edge":                      0,
			"regent_collector_duration_seconds usage edge":        usageTimeout.Seconds(),
			"regent_collector_age_seconds usage edge":             70,
		} {
			if value, ok := got[series]; !ok || value != want {
				f.Errorf("%s is %v (exported: %v), want %v", series, value, ok, want)
			}
		}
		f.deleteInstance(cacheKey)
		for series := range f.scrapeMetrics(f.Service) {
			if strings.Contains(series, instance) {
				f.Errorf("%s outlives its instance", series)
			}
		}
		if end(); len(f.scrapeMetrics(f.Service)) > 0 {
			f.Errorf("after the term: %v", f.scrapeMetrics(f.Service))
		}
	})
}

func TestCPUTimeIsMonotonicAndNeverCountedTwice(t *testing.T) {
	var usageByID map[string]*instanceUsage
	now := time.Now()
	for i, step := range []struct {
		counters           []float64
		total, delta, rate float64
	}{
		{[]float64{100, 200}, 300, 0, 0},
		{[]float64{110, 210}, 320, 20, 2},
		{[]float64{120}, 330, 10, 1},      // One replica is missed.
		{[]float64{130, 230}, 340, 10, 1}, // It is back.
		{[]float64{1, 240}, 350, 10, 1},   // The other has restarted.
		{[]float64{11, 250}, 370, 20, 2},
	} {
		var samples []driver.Usage
		for replica, seconds := range step.counters {
			samples = append(samples, driver.Usage{ID: "a", Replica: replica, CPUSeconds: seconds})
		}
		usageByID = aggregateUsage(usageByID, samples, now.Add(time.Duration(i)*10*time.Second))
		if u := usageByID["a"]; u.cpuSeconds != step.total || u.cpuSecondsDelta != step.delta || u.cores != step.rate || u.hasCPURate != (i > 0) {
			t.Errorf("step %d: got %+v", i, u)
		}
	}
}

func TestCPURateUsesTheEngineTimestamps(t *testing.T) {
	var usageByID map[string]*instanceUsage
	start := time.Now()
	for second := 0; second < 60; second += 5 {
		measured := second / 15 * 15
		sample := driver.Usage{ID: "a", CPUSeconds: float64(measured), At: start.Add(time.Duration(measured) * time.Second)}
		usageByID = aggregateUsage(usageByID, []driver.Usage{sample}, start.Add(time.Duration(second)*time.Second))
		if second >= 15 && usageByID["a"].cores != 1 {
			t.Errorf("at %d s: %v cores", second, usageByID["a"].cores)
		}
	}
}
