package instance

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/regent-cp/regent/model"
)

// Metrics counts the instance controllers' work over all terms.
type Metrics struct {
	reconciliations *prometheus.CounterVec
	duration        *prometheus.HistogramVec
	driverCalls     *prometheus.CounterVec
}

// NewMetrics registers the metrics.
func NewMetrics(r prometheus.Registerer) *Metrics {
	factory := promauto.With(r)
	return &Metrics{
		reconciliations: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "regent_reconciles_total",
			Help: "Reconciliations of an instance.",
		}, []string{"location", "family", "result"}),
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "regent_reconcile_duration_seconds",
			Help:    "Duration of one reconciliation, including its store writes and driver calls.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 4, 10),
		}, []string{"location"}),
		driverCalls: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "regent_engine_calls_total",
			Help: "Driver calls that apply, remove or purge.",
		}, []string{"location", "result"}),
	}
}

func (m *Metrics) observeReconciliation(ref model.Ref, duration time.Duration, err error) {
	m.reconciliations.WithLabelValues(ref.Location, ref.Family, getResultLabel(err)).Inc()
	m.duration.WithLabelValues(ref.Location).Observe(duration.Seconds())
}

func (m *Metrics) observeDriverCall(location string, err error) {
	m.driverCalls.WithLabelValues(location, getResultLabel(err)).Inc()
}

func getResultLabel(err error) string {
	if err != nil {
		return "error"
	}
	return "ok"
}
