package consul

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	acquisitions, losses *prometheus.CounterVec
	heartbeatSeconds     prometheus.Histogram
	errors               prometheus.Counter
}

func newMetrics(r prometheus.Registerer, l *livenessServer) *metrics {
	with := promauto.With(r)
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "regent_lock_standbys", Help: "Standbys that would notice this controller's death at once.",
	}, func() float64 { return float64(len(l.semaphore)) })
	m := &metrics{
		acquisitions: with.NewCounterVec(prometheus.CounterOpts{
			Name: "regent_lock_acquisitions_total", Help: "Times that this controller won the lock.",
		}, []string{"reason"}),
		losses: with.NewCounterVec(prometheus.CounterOpts{
			Name: "regent_lock_losses_total", Help: "Times that this controller lost the lock or gave it up.",
		}, []string{"reason"}),
		heartbeatSeconds: with.NewHistogram(prometheus.HistogramOpts{
			Name: "regent_lock_heartbeat_seconds", Help: "Time that Consul took for the leader's heartbeat.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2, 12),
		}),
		errors: with.NewCounter(prometheus.CounterOpts{
			Name: "regent_lock_errors_total", Help: "Calls to Consul for the lock or its session that failed.",
		}),
	}
	// Series that start at zero let rate() see their first event.
	for _, reason := range []string{reasonFree, reasonLeaderSilent, reasonLeaderDead} {
		m.acquisitions.WithLabelValues(reason)
	}
	for _, reason := range lossReasons {
		m.losses.WithLabelValues(reason)
	}
	return m
}
