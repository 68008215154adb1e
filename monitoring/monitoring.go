// Package monitoring serves a controller's health endpoints and metrics, which need no token.
package monitoring

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/regent-cp/regent/model"
)

// readyTimeout keeps /readyz below a load balancer's timeout.
const readyTimeout = time.Second

// The limits on concurrent requests for /metrics.
const (
	maxScrapes         = 2
	maxQueuedScrapes   = 256
	scrapeQueueTimeout = 10 * time.Second
)

// Controller is the subject of the health endpoints. Each error is a reason for a 503.
type Controller interface {
	// Live fails once the leader election loop has exited.
	Live() error
	// Ready fails unless the API can be served.
	Ready(ctx context.Context) error
	// Leading fails unless the lock is held and its lease has not expired.
	Leading() error
	// GetDriverHealth returns each location's driver health in this term.
	GetDriverHealth() map[string]DriverHealth
	// LocationName resolves a name or an alias.
	LocationName(nameOrAlias string) (string, bool)
}

// DriverHealth is the time of a driver's last heartbeat, and the last error since.
type DriverHealth struct {
	At  time.Time
	Err error
}

// Health evaluates a controller's health checks.
type Health struct {
	Controller
	// Expiry is how long a location stays healthy after its last heartbeat.
	Expiry time.Duration
}

// Healthy fails unless the controller leads and location has responded within
// Expiry. An empty location means all of them.
func (h Health) Healthy(location string) error {
	if err := h.Leading(); err != nil {
		return err
	}
	driverHealth := h.GetDriverHealth()
	if location != "" {
		name, known := h.LocationName(location)
		if !known {
			return fmt.Errorf("there is no location %.63q", location)
		}
		return h.checkDriverHealth(name, driverHealth[name])
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(driverHealth)) {
		errs = append(errs, h.checkDriverHealth(name, driverHealth[name]))
	}
	return errors.Join(errs...)
}

func (h Health) checkDriverHealth(location string, c DriverHealth) error {
	age := time.Since(c.At)
	if age <= h.Expiry {
		return nil
	}
	err := fmt.Errorf("location %s has not responded for %s (health_expiry is %s)", location,
		model.Duration(age.Round(100*time.Millisecond)), model.Duration(h.Expiry))
	if c.At.IsZero() {
		err = fmt.Errorf("location %s has not responded yet", location)
	}
	if c.Err != nil {
		return fmt.Errorf("%w: %w", err, c.Err)
	}
	return err
}

// HealthResponse is the body of every health endpoint.
type HealthResponse struct {
	OK     bool   `json:"ok"`
	Reason string `json:"reason"`
}

// Handler serves the health endpoints and /metrics.
func Handler(h Health, metrics prometheus.Gatherer) chi.Router {
	r := chi.NewRouter()
	route := func(path string, handler http.Handler) {
		// HAProxy's checks use OPTIONS unless told otherwise.
		for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodOptions} {
			r.Method(method, path, handler)
		}
	}
	route("/livez", newProbeHandler("alive", func(*http.Request) error { return h.Live() }))
	route("/readyz", newProbeHandler("serving the API", func(r *http.Request) error {
		ctx, cancel := context.WithTimeout(r.Context(), readyTimeout)
		defer cancel()
		return h.Ready(ctx)
	}))
	route("/is_leader", newProbeHandler("holding the lock", func(*http.Request) error { return h.Leading() }))
	route("/is_healthy", newProbeHandler("leading, and every location is reachable", func(*http.Request) error {
		return h.Healthy("")
	}))
	route("/is_healthy/{location}", newProbeHandler("leading, and the location is reachable", func(r *http.Request) error {
		return h.Healthy(chi.URLParam(r, "location"))
	}))
	// A scrape needs no token and scans every instance, and a compressor takes a megabyte.
	route("/metrics", middleware.ThrottleBacklog(maxScrapes, maxQueuedScrapes, scrapeQueueTimeout)(
		promhttp.HandlerFor(metrics, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, CoalesceGather: true})))
	return r
}

func newProbeHandler(successReason string, check func(*http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		response, status := HealthResponse{OK: true, Reason: successReason}, http.StatusOK
		if err := check(r); err != nil {
			response, status = HealthResponse{Reason: err.Error()}, http.StatusServiceUnavailable
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(response) // It fails only if the client has disconnected.
	}
}
