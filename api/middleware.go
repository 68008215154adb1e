package api

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/regent-cp/regent/internal/admission"
	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// requestContext is the state of one request, and also its context.Context.
type requestContext struct {
	context.Context
	server *Server
	route  *route
	w      http.ResponseWriter
	r      *http.Request
	parameters

	token       string
	principal   auth.Principal
	leases      leases
	requestBody []byte
	// view is the store's state after the request's one read barrier. A write with the
	// admin token has no barrier and no view, so that it can restore a wiped store.
	view *store.State
	// barrierError is the error of the read barrier, on a route with
	// allowsStaleFallback. With the admin token, view may then be nil.
	barrierError error

	// The response, for the audit log and the metrics.
	status   int
	problem  *model.Problem
	action   model.Action
	revision uint64
	// subject identifies the changed object, where the path alone does not.
	subject string
	// isLongRunning is true for waits, streams and backups, which the duration histogram excludes.
	isLongRunning bool
	isAudited     bool
}

// handleRequest is the middleware of every /v1 route: authentication, authorization, admission, metrics and audit.
func (s *Server) handleRequest(route *route, w http.ResponseWriter, r *http.Request, next func(*requestContext)) {
	c := &requestContext{Context: r.Context(), server: s, route: route, w: w, r: r}
	start := time.Now()
	s.metrics.inFlight.Inc()
	defer func() {
		c.releaseResources()
		s.metrics.inFlight.Dec()
		if c.status == 0 { // The handler panicked, which net/http logs.
			c.status = http.StatusInternalServerError
		}
		s.metrics.countRequest(route.method, route.path, c.status)
		if !c.isLongRunning {
			route.duration.Observe(time.Since(start).Seconds())
		}
		c.writeAuditEntry()
	}()
	if err := c.authorizeRequest(); err != nil {
		c.sendError(err)
		return
	}
	next(c)
}

func (c *requestContext) authorizeRequest() error {
	if c.server.sameOrigin.Check(c.r) != nil {
		return model.Errorf(model.CodeForbidden, "cross-origin write rejected: the browser marked the request as coming from another site")
	}
	scheme, token, _ := strings.Cut(c.r.Header.Get("Authorization"), " ")
	if c.token = strings.TrimSpace(token); c.token == "" || !strings.EqualFold(scheme, "Bearer") {
		return model.Errorf(model.CodeUnauthorized, "a token is required: send Authorization: Bearer TOKEN")
	}
	// parseErr is returned only to a principal that is authorized for the route.
	parseErr := c.parse(c.route, c.r)
	if err := c.authenticate(); err != nil {
		return err
	}
	c.identifyTenant()
	err := cmp.Or(c.principal.Authorize(c.route.role), parseErr)
	if err == nil {
		err = c.acquireResources()
	}
	if err != nil {
		// Rejected requests count against the tenant's CPU slots too.
		_ = admission.AcquireSlot(c) // sendError checks the context.
	}
	return err
}

func (c *requestContext) authenticate() (err error) {
	c.principal, err = c.server.authenticator.Authenticate(c.token, func() (store.View, error) {
		c.stale = c.stale && !c.route.hasFlag(returnsSecrets)
		err := c.loadView()
		return c.view, err
	})
	if err == nil && c.view == nil && c.route.isRead() {
		err = c.loadView()
	}
	return err
}

// revalidateToken authenticates the token again, against the controller's cached state.
func (c *requestContext) revalidateToken() error {
	_, err := c.server.authenticator.Authenticate(c.token, func() (store.View, error) { return c.server.cfg.Store.CachedState(), nil })
	return err
}

// loadView sets c.view, after a read barrier unless the request has stale=true.
func (c *requestContext) loadView() (err error) {
	if !c.stale {
		if c.view, err = c.server.cfg.Store.ReadLinearizable(c); err == nil || !c.route.hasFlag(allowsStaleFallback) {
			return err
		}
		c.barrierError = err
	}
	if c.view = c.server.cfg.Store.CachedState(); c.view != nil {
		return nil
	}
	if c.barrierError != nil && c.principal.IsAdmin() {
		return nil
	}
	return model.Errorf(model.CodeUnavailable, "this controller has not loaded the store yet")
}
