package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/admission"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/model"
)

const (
	jsonType    = "application/json"
	yamlType    = "application/yaml"
	problemType = "application/problem+json"
	textType    = "text/plain; charset=utf-8"
	binaryType  = "application/octet-stream"
	eventsType  = "text/event-stream"
)

// statusClientClosedRequest is recorded, as proxies do, when the client disconnects before the response.
const statusClientClosedRequest = 499

var noStore, noSniff = []string{"no-store"}, []string{"nosniff"}

func writeHeader(w http.ResponseWriter, status int, mediaType string) {
	h := w.Header()
	h["Content-Type"], h["Cache-Control"], h["X-Content-Type-Options"] = []string{mediaType}, noStore, noSniff
	w.WriteHeader(status)
}

func writeBody(w http.ResponseWriter, status int, mediaType string, body []byte) {
	w.Header()["Content-Length"] = []string{strconv.Itoa(len(body))}
	writeHeader(w, status, mediaType)
	_, _ = w.Write(body) // It fails only if the client has disconnected.
}

func (c *requestContext) sendBody(status int, mediaType string, body []byte) {
	if err := c.reserveResponse(len(body)); err != nil {
		c.w.Header().Del("Etag")
		c.w.Header().Del(model.ActionHeader)
		c.sendError(err)
		return
	}
	admission.ReleaseSlot(c)
	c.status = status
	writeBody(c.w, status, mediaType, body)
}

func (c *requestContext) sendJSON(status int, v any) error {
	data, err := encodeLine(v)
	if err == nil {
		c.sendBody(status, jsonType, data)
	}
	return err
}

// encodeLine returns v as JSON with a trailing newline.
func encodeLine(v any) ([]byte, error) {
	data, err := json.Marshal(v)
	return append(data, '\n'), err
}

func sendResult[T any](c *requestContext, result registry.Result[T]) error {
	data, err := json.Marshal(result.Document)
	if err != nil {
		return err
	}
	if result.Preview == nil {
		c.setETag(result.Document)
	} else if data, err = withPreview(data, result.Preview); err != nil {
		return err
	}
	c.action = result.Action
	c.w.Header().Set(model.ActionHeader, string(result.Action))
	c.sendBody(c.route.getSuccessStatus(result.Action), jsonType, append(data, '\n'))
	return nil
}

// withPreview adds a member to an encoded object.
func withPreview(object []byte, p *model.Preview) ([]byte, error) {
	preview, err := json.Marshal(p)
	open := object[:len(object)-1]
	if len(open) > 1 {
		open = append(open, ',')
	}
	return slices.Concat(open, []byte(`"preview":`), preview, []byte("}")), err
}

// setETag sets the ETag header to the document's revision, if its type has one.
func (c *requestContext) setETag(document any) {
	switch d := document.(type) {
	case *model.Instance:
		c.setRevision(d.Revision)
	case *model.Family:
		c.setRevision(d.Revision)
	case *model.Tenant:
		c.setRevision(d.Revision)
	case *model.Settings:
		c.setRevision(d.Revision)
	}
}

func (c *requestContext) setRevision(revision uint64) {
	c.revision = revision
	c.w.Header()["Etag"] = []string{`"` + strconv.FormatUint(revision, 10) + `"`}
}

// sendError responds with err as a problem. It is the only mapping from errors to HTTP statuses.
func (c *requestContext) sendError(err error) {
	apiError, isAPIError := errors.AsType[*model.Error](err)
	switch {
	case c.status != 0:
		// The response has started. Aborting it lets the client detect that it is incomplete.
		panic(http.ErrAbortHandler)
	case c.Err() != nil:
		c.problem = newProblem(statusClientClosedRequest, "the client disconnected before the response")
	case isAPIError && apiError.Code.Status() != http.StatusInternalServerError:
		c.problem = newProblem(apiError.Code.Status(), err.Error())
		c.problem.Errors = apiError.Fields
	default:
		c.problem = c.server.reportInternalError(c.w, c.route.id, err)
	}
	c.status = c.problem.Status
	if !c.principal.IsAdmin() {
		truncateProblem(c.problem)
	}
	admission.ReleaseSlot(c)
	writeProblem(c.w, c.problem)
}

// requestIDHeader has the id under which an internal error is logged.
const requestIDHeader = "Regent-Request-Id"

// reportInternalError logs err under a new request id, and sets requestIDHeader. The
// returned problem has the id and omits err, which may describe other tenants' data.
func (s *Server) reportInternalError(w http.ResponseWriter, operation string, err error) *model.Problem {
	requestID := model.NewID()
	s.cfg.Log.Error("API request failed", zap.String("operation", operation), zap.String("request_id", requestID), zap.Error(err))
	w.Header().Set(requestIDHeader, requestID)
	return newProblem(http.StatusInternalServerError,
		fmt.Sprintf("internal error in operation %s on controller %s; see its log for request_id=%s", operation, s.cfg.Name, requestID))
}

// maxProblemText limits the characters of a problem's detail, and the bytes of its field errors.
const maxProblemText = 8 << 10

// truncateProblem bounds a problem that quotes its request, since its memory is not reserved.
func truncateProblem(p *model.Problem) {
	p.Detail = fmt.Sprintf("%.*s", maxProblemText, p.Detail)
	size := 0
	for i, e := range p.Errors {
		if size += len(e.Field) + len(e.Message); size > maxProblemText {
			p.Errors = slices.Clone(p.Errors[:i])
			return
		}
	}
}

func newProblem(status int, detail string) *model.Problem {
	return &model.Problem{Title: http.StatusText(status), Status: status, Detail: detail, Code: model.CodeFor(status)}
}

func writeProblem(w http.ResponseWriter, p *model.Problem) {
	switch p.Code {
	case model.CodeUnauthorized:
		w.Header().Set("WWW-Authenticate", `Bearer realm="regent"`)
	case model.CodeBusy, model.CodeUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	data, _ := encodeLine(p) // Strings and numbers always encode.
	writeBody(w, p.Status, problemType, data)
}

// transformParameterError converts huma's parameter errors to a model.Problem.
func transformParameterError(ctx huma.Context, _ string, body any) (any, error) {
	humaError, ok := body.(*huma.ErrorModel)
	if !ok {
		return body, nil
	}
	var fieldErrors model.Error
	for _, e := range humaError.Errors {
		fieldErrors.Fields = append(fieldErrors.Fields, model.FieldError{Field: strings.TrimPrefix(e.Location, "query."), Message: e.Message})
	}
	c := ctx.Context().(*requestContext)
	c.status, c.problem = humaError.Status, newProblem(humaError.Status, cmp.Or(fieldErrors.Error(), humaError.Detail))
	c.problem.Errors = fieldErrors.Fields
	truncateProblem(c.problem)
	admission.ReleaseSlot(c)
	return c.problem, nil
}
