package client

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"github.com/regent-cp/regent/model"
)

// WriteOptions modifies a write. The zero value is an unconditional write with no wait.
type WriteOptions struct {
	// DryRun runs every check and changes nothing.
	DryRun bool
	// Wait is how long an instance's write may wait for the change to settle.
	Wait time.Duration
	// IfMatch, if set, is the revision that the document must have.
	IfMatch uint64
	// CreateOnly refuses, with model.CodeChanged, a document that exists.
	CreateOnly bool
}

// Result is the outcome of a write or of a dry run.
type Result[T any] struct {
	// Document is the document after the write, or before a deletion.
	Document *T
	Action   model.Action
	// Preview is set by dry runs.
	Preview *model.Preview
}

func (o WriteOptions) apply(r *request) {
	if o.IfMatch != 0 {
		r.header.Set("If-Match", `"`+strconv.FormatUint(o.IfMatch, 10)+`"`)
		r.isIdempotent = false
	}
	if o.CreateOnly {
		r.header.Set("If-None-Match", "*")
		r.isIdempotent = false
	}
	if o.Wait > 0 {
		r.withQuery("wait", o.Wait.String()).wait = o.Wait
	}
	if o.DryRun {
		r.withQuery("dry_run", "true").isIdempotent = true
	}
}

func sendWrite[T any](ctx context.Context, c *Client, r *request, o WriteOptions) (*Result[T], error) {
	o.apply(r)
	data, header, err := c.readResponse(ctx, r)
	if err != nil {
		return nil, err
	}
	result := &Result[T]{Document: new(T), Action: model.Action(header.Get(model.ActionHeader))}
	if err := r.decode(data, result.Document); err != nil {
		return nil, err
	}
	if o.DryRun {
		var dryRun struct {
			Preview *model.Preview `json:"preview"`
		}
		if err := r.decode(data, &dryRun); err != nil {
			return nil, err
		}
		result.Preview = dryRun.Preview
	}
	return result, nil
}

// writeJSON sends a write with a JSON body.
func writeJSON[T any](ctx context.Context, c *Client, r *request, body any, o WriteOptions) (result *Result[T], err error) {
	if r.body, err = json.Marshal(body); err != nil {
		return nil, err
	}
	r.header.Set("Content-Type", "application/json")
	return sendWrite[T](ctx, c, r, o)
}

// writeIdempotent is writeJSON for a body that declares the expected state, and so may be retried.
func writeIdempotent[T any](ctx context.Context, c *Client, r *request, body any, o WriteOptions) (*Result[T], error) {
	r.isIdempotent = true
	return writeJSON[T](ctx, c, r, body, o)
}

func newPut(segments ...string) *request    { return newRequest(http.MethodPut, segments...) }
func newPost(segments ...string) *request   { return newRequest(http.MethodPost, segments...) }
func newDelete(segments ...string) *request { return newRequest(http.MethodDelete, segments...) }
