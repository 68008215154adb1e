// Package api serves Regent's REST API. It authenticates requests, checks roles
// and handles HTTP. The registry validates and commits the writes.
package api

import (
	"context"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/go-chi/chi/v5"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/regent-cp/regent/api/console"
	"github.com/regent-cp/regent/api/watch"
	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Config holds the dependencies of a Server. Every field except TrustedProxies is required.
type Config struct {
	Store    *store.Store
	Lock     store.Lock
	Registry *registry.Registry
	Keys     *secret.Keyring
	Metering Metering
	// AdminToken authenticates an admin without a read of the store.
	AdminToken string
	// TrustedProxies are the peers whose X-Forwarded-For is trusted.
	TrustedProxies []netip.Prefix
	// Logs reads a replica's output, unmasked, on any controller.
	Logs func(ctx context.Context, location string, q driver.LogQuery) (io.ReadCloser, error)

	// Name and Version identify the controller.
	Name, Version string
	Log, Audit    *zap.Logger
	Metrics       prometheus.Registerer
}

// Metering provides the measurements of locations and instances.
type Metering interface {
	Nodes(ctx context.Context, location string) ([]model.Node, time.Time)
	// Live covers every tenant if tenant is empty.
	Live(ctx context.Context, tenant string) ([]model.LiveUsage, error)
	Usage(ctx context.Context, q model.UsageQuery) ([]model.UsageRow, error)
	Profile(ctx context.Context, ref model.Ref) (*model.Profile, error)
}

// Server is the handler of the API, its OpenAPI document and the console.
type Server struct {
	cfg           Config
	router        *chi.Mux
	huma          huma.API
	authenticator auth.Authenticator
	sameOrigin    *http.CrossOriginProtection
	metrics       *metrics
	encodingCache *watch.EncodingCache
	notifier      *watch.Notifier
	broadcaster   *watch.Broadcaster
	pools         pools
	// writeTimeout limits each write to a stream.
	writeTimeout   time.Duration
	anonymousAudit auditLimiter
	// runContext is cancelled when Run returns, which ends every stream and wait.
	runContext context.Context
	cancelRun  context.CancelFunc
}

// New returns a Server. Waits and streams work only while Run runs.
func New(cfg Config) *Server {
	s := &Server{
		cfg:            cfg,
		router:         chi.NewRouter(),
		authenticator:  auth.Chain{auth.NewAdminTokenAuthenticator(cfg.AdminToken), auth.StoredTokenAuthenticator{}},
		sameOrigin:     http.NewCrossOriginProtection(),
		metrics:        newMetrics(cfg.Metrics),
		encodingCache:  watch.NewEncodingCache(),
		notifier:       watch.NewNotifier(cfg.Store),
		pools:          newPools(),
		writeTimeout:   defaultWriteTimeout,
		anonymousAudit: auditLimiter{Limiter: rate.NewLimiter(anonymousAuditRate, anonymousAuditBurst)},
	}
	s.cfg.Logs = s.pools.limitLogs(cfg.Logs)
	s.broadcaster = watch.NewBroadcaster(cfg.Store, s.encodingCache)
	s.runContext, s.cancelRun = context.WithCancel(context.Background())
	s.huma = newHuma(s.router, cfg.Version)
	s.registerInstanceRoutes()
	s.registerListRoutes()
	s.registerDocumentRoutes()
	s.registerClusterRoutes()
	s.registerUsageRoutes()
	s.router.Get("/openapi.json", s.newOpenAPIHandler())
	for path, handler := range console.NewHandlers() {
		s.router.Get(path, handler)
		s.router.Head(path, handler)
	}
	s.router.NotFound(s.handleUnmatched)
	s.router.MethodNotAllowed(s.handleUnmatched)
	return s
}

// Run watches the store until ctx is cancelled, and then ends every stream and wait.
func (s *Server) Run(ctx context.Context) error {
	defer s.cancelRun()
	return reconcile.Group{s.notifier, s.broadcaster}.Run(ctx)
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.router.ServeHTTP(w, r) }

// handleUnmatched responds with 404 or 405 to a request that matches no route.
func (s *Server) handleUnmatched(w http.ResponseWriter, r *http.Request) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPut, http.MethodPatch, http.MethodPost, http.MethodDelete} {
		if s.router.Match(chi.NewRouteContext(), method, r.URL.Path) {
			allowed = append(allowed, method)
		}
	}
	p := newProblem(http.StatusNotFound, "no route matches this path; /openapi.json lists the routes")
	if allow := strings.Join(allowed, ", "); allow != "" {
		w.Header().Set("Allow", allow)
		p = newProblem(http.StatusMethodNotAllowed, "the method is not allowed on this path; allowed methods: "+allow)
	}
	writeProblem(w, p)
	s.metrics.countRequest("other", "other", p.Status)
}
