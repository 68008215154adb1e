package api

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics are labelled by a route's pattern, so that users' names create no series.
type metrics struct {
	requests *prometheus.CounterVec
	duration *prometheus.HistogramVec
	inFlight prometheus.Gauge
	streams  prometheus.Gauge
}

func newMetrics(r prometheus.Registerer) *metrics {
	factory := promauto.With(r)
	return &metrics{
		requests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "regent_http_requests_total",
			Help: "Completed API requests.",
		}, []string{"method", "route", "code"}),
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "regent_http_request_duration_seconds",
			Help:    "Duration of API requests, other than streams and waits.",
			Buckets: []float64{.001, .005, .025, .1, .25, 1, 5},
		}, []string{"method", "route"}),
		inFlight: factory.NewGauge(prometheus.GaugeOpts{
			Name: "regent_http_requests_in_flight",
			Help: "API requests in flight, streams and waits included.",
		}),
		streams: factory.NewGauge(prometheus.GaugeOpts{
			Name: "regent_http_streams",
			Help: "Open watches and log streams.",
		}),
	}
}

func (m *metrics) countRequest(method, route string, status int) {
	m.requests.WithLabelValues(method, route, strconv.Itoa(status)).Inc()
}
