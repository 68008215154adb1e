package store

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	commitSeconds, barrierSeconds                 prometheus.Histogram
	writes, conflicts, errors, shed, loads, terms prometheus.Counter
}

func newMetrics(r prometheus.Registerer, s *Store) *metrics {
	with := promauto.With(r)
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	seconds := func(name, help string) prometheus.Histogram {
		return with.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.0005, 2, 14)})
	}
	gauge := func(name, help string, value func(head) float64) {
		with.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			if state := s.CachedState(); state != nil {
				return value(state.head)
			}
			return 0
		})
	}
	gauge("regent_store_revision", "Revision of this controller's cache.", func(h head) float64 { return float64(h.Revision) })
	gauge("regent_store_keys", "Records in the cache.", func(h head) float64 { return float64(h.Keys) })
	gauge("regent_store_journal_bytes", "Cost of the commits that a load replays: their size before compression, and 2 KiB for each.", func(h head) float64 { return float64(h.Journal.Bytes) })
	gauge("regent_store_queued_writes", "Writes that wait for a commit.", func(head) float64 { return float64(len(s.writeQueue)) })
	gauge("regent_store_up", "1 if this controller can read the store.", func(head) float64 {
		if s.Err() != nil {
			return 0
		}
		return 1
	})
	gauge("regent_lock_epoch", "Epoch of the latest term.", func(h head) float64 { return float64(h.Epoch) })
	return &metrics{
		commitSeconds:  seconds("regent_store_commit_seconds", "Time that the back end took for a commit."),
		barrierSeconds: seconds("regent_store_barrier_seconds", "Time of a read barrier, which waiting reads share."),
		writes:         counter("regent_store_writes_total", "Writes that were completed by a commit."),
		conflicts:      counter("regent_store_conflicts_total", "Commits that conflicted with another controller's commit."),
		errors:         counter("regent_store_errors_total", "Calls to the back end that failed."),
		shed:           counter("regent_store_shed_writes_total", "Writes that were refused because the queue was full."),
		loads:          counter("regent_store_loads_total", "Loads of the whole store, the first included."),
		terms:          counter("regent_lock_terms_total", "Terms that this controller has begun."),
	}
}
