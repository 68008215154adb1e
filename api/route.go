package api

import (
	"cmp"
	"context"
	"net/http"
	"reflect"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humachi"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/model"
)

// route describes one operation to the middleware and to the OpenAPI document.
type route struct {
	id string
	// pattern is a method and a path, such as "GET /v1/status".
	pattern string
	summary string
	// role is the minimum role of the principal.
	role  model.Role
	flags routeFlag
	// status is the HTTP status of a success. The default is 200.
	status int

	// The registration functions derive the remaining fields from pattern and the handler's types.
	method, path              string
	requestBody, responseBody bodySpec
	params                    map[string]*huma.Param
	duration                  prometheus.Observer
}

// routeFlag enables a behaviour of the middleware for a route.
type routeFlag uint

const (
	// supportsWait accepts the wait parameter.
	supportsWait routeFlag = 1 << iota
	// supportsIfMatch accepts If-Match and If-None-Match.
	supportsIfMatch
	// returnsCreated responds with 201 if the document is new.
	returnsCreated
	// returnsSecrets marks a response that may contain secrets. The request is audited,
	// and a stored token is checked after a read barrier even with stale=true.
	returnsSecrets
	// allowsStaleFallback serves the cached state while the store is unavailable.
	allowsStaleFallback
	// queriesBackend reads from the store's back end or from an engine. It starts without a CPU slot, within maxQueries.
	queriesBackend
	// returnsReport is queriesBackend for a response that can be very large. A tenant runs one at a time.
	returnsReport
)

func (r *route) hasFlag(flag routeFlag) bool { return r.flags&flag != 0 }
func (r *route) isRead() bool                { return r.method == http.MethodGet }

// replacesDocument reports whether the route puts a document that has a revision.
func (r *route) replacesDocument() bool {
	return r.method == http.MethodPut && r.hasFlag(supportsIfMatch)
}

// getSuccessStatus returns the HTTP status of a successful write.
func (r *route) getSuccessStatus(action model.Action) int {
	if action == model.ActionCreate && r.hasFlag(returnsCreated) {
		return http.StatusCreated
	}
	return cmp.Or(r.status, http.StatusOK)
}

// bodySpec is a body's media type and, for JSON, its Go type.
type bodySpec struct {
	mediaType string
	goType    reflect.Type
	// hasPreview is true if a dry run adds a preview member to the body.
	hasPreview bool
}

func newJSONBodySpec[T any]() bodySpec {
	return bodySpec{mediaType: jsonType, goType: reflect.TypeFor[T]()}
}

// none is the input of a handler with no parameters of its own.
type none struct{}

// registerGet registers a route that responds with the handler's result as JSON.
func registerGet[I, O any](s *Server, r route, handler func(*requestContext, *I) (O, error)) {
	r.responseBody = newJSONBodySpec[O]()
	registerRaw(s, r, func(c *requestContext, in *I) error {
		out, err := handler(c, in)
		if err != nil {
			return err
		}
		c.setETag(out)
		return c.sendJSON(http.StatusOK, out)
	})
}

// registerList registers a route that responds with the handler's items as a single page.
func registerList[I, T any](s *Server, r route, handler func(*requestContext, *I) ([]T, error)) {
	registerGet(s, r, func(c *requestContext, in *I) (model.List[T], error) {
		items, err := handler(c, in)
		if items == nil {
			items = []T{}
		}
		return model.List[T]{Items: items}, err
	})
}

// registerWrite registers a route that responds with the document that handler wrote.
func registerWrite[I, T any](s *Server, r route, handler func(*requestContext, *I) (registry.Result[T], error)) {
	r.responseBody = newJSONBodySpec[T]()
	r.responseBody.hasPreview = true
	registerRaw(s, r, func(c *requestContext, in *I) error {
		result, err := handler(c, in)
		if err != nil {
			return err
		}
		return sendResult(c, result)
	})
}

// registerWriteWithBody is registerWrite for a handler that takes a decoded request body.
func registerWriteWithBody[B, T any](s *Server, r route, handler func(*requestContext, *B) (registry.Result[T], error)) {
	r.requestBody = newJSONBodySpec[B]()
	registerWrite(s, r, func(c *requestContext, _ *none) (result registry.Result[T], err error) {
		body := new(B)
		if err := c.decodeBody(body); err != nil {
			return result, err
		}
		return handler(c, body)
	})
}

// registerRaw registers a route whose handler writes the response. Huma documents and
// parses the parameters in I, and the middleware parses those that routes share.
func registerRaw[I any](s *Server, r route, handler func(*requestContext, *I) error) {
	r.method, r.path, _ = strings.Cut(r.pattern, " ")
	r.duration = s.metrics.duration.WithLabelValues(r.method, r.path)
	op := r.buildOperation()
	op.Middlewares = huma.Middlewares{func(ctx huma.Context, next func(huma.Context)) {
		req, w := humachi.Unwrap(ctx)
		s.handleRequest(&r, w, req, func(c *requestContext) { next(contextAdapter{ctx, c}) })
	}}
	huma.Register(s.huma, op, func(ctx context.Context, in *I) (*emptyOutput, error) {
		c := ctx.(*requestContext)
		if err := handler(c, in); err != nil {
			c.sendError(err)
		}
		return responseSent, nil
	})
	r.documentBodies(s.huma.OpenAPI())
}

// emptyOutput is the output that makes huma write nothing.
type emptyOutput struct{ Body func(huma.Context) }

var responseSent = &emptyOutput{Body: func(huma.Context) {}}

type humaContext = huma.Context

// contextAdapter passes a requestContext through huma to the handler.
type contextAdapter struct {
	humaContext
	request *requestContext
}

func (c contextAdapter) Context() context.Context { return c.request }
