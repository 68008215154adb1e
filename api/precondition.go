package api

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	"github.com/regent-cp/regent/internal/admission"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// parsePrecondition sets options.IfMatch or mustExist from the If-Match and If-None-Match headers.
func (p *parameters) parsePrecondition(route *route, h http.Header) error {
	match, noneMatch := h["If-Match"], h["If-None-Match"]
	switch {
	case match == nil && noneMatch == nil:
		return nil
	case len(match)+len(noneMatch) > 1:
		return model.Errorf(model.CodeMalformed, "a request may have only one If-Match or If-None-Match header")
	case noneMatch != nil && route.replacesDocument() && noneMatch[0] == "*":
		p.options.IfMatch = new(uint64)
		return nil
	case noneMatch != nil:
		return model.Errorf(model.CodeMalformed, "If-None-Match accepts only *, and only on the PUT of a document")
	case !route.hasFlag(supportsIfMatch):
		return model.Errorf(model.CodeMalformed, "If-Match is not supported by operation %s, whose object has no revision", route.id)
	case match[0] == "*":
		p.mustExist = true
		return nil
	}
	// Proxies that compress mark the ETag as weak.
	revision, err := strconv.ParseUint(strings.Trim(strings.TrimPrefix(match[0], "W/"), `"`), 10, 64)
	if err != nil {
		return model.Errorf(model.CodeMalformed, `If-Match must be * or one revision, such as "41"`)
	}
	p.options.IfMatch = &revision
	return nil
}

// putDocument calls put, which may create a document. With If-Match: * it makes put conditional on the current
// revision, and retries after a concurrent change. The other writes need no check, since they create nothing.
func putDocument[T any](c *requestContext, getRevision func(store.View) (uint64, error), put func() (registry.Result[T], error)) (registry.Result[T], error) {
	if !c.mustExist {
		return put()
	}
	for {
		admission.ReleaseSlot(c)
		state, err := c.server.cfg.Store.ReadLinearizable(c)
		if err = cmp.Or(err, admission.AcquireSlot(c)); err != nil {
			return registry.Result[T]{}, err
		}
		revision, err := getRevision(state)
		if model.CodeOf(err) == model.CodeNotFound {
			err = model.Errorf(model.CodeChanged, "If-Match: * requires an existing document: %v", err)
		}
		if err != nil {
			return registry.Result[T]{}, err
		}
		c.options.IfMatch = &revision
		if result, err := put(); model.CodeOf(err) != model.CodeChanged {
			return result, err
		}
	}
}
