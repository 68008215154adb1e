package client

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/regent-cp/regent/model"
)

// InstanceResult is the result of a write to an instance.
type InstanceResult = Result[model.Instance]

func (c *Client) newInstanceRequest(method string, ref model.Ref, subpath ...string) *request {
	segments := append([]string{"instances", ref.Location, ref.Family, ref.Name}, subpath...)
	return newRequest(method, segments...).withQuery("tenant", cmp.Or(ref.Tenant, c.tenant))
}

func (c *Client) withFilter(r *request, f model.InstanceFilter) *request {
	return r.withQuery("tenant", cmp.Or(f.Tenant, c.tenant)).withQuery("location", f.Location).withQuery("family", f.Family).
		withQuery("name", f.Name).withQuery("state", string(f.State)).withQuery("label", f.Labels...)
}

// Instances lists every instance that matches. An admin who names no tenant sees all tenants'.
func (c *Client) Instances(ctx context.Context, f model.InstanceFilter) ([]model.Instance, error) {
	return fetchAll[model.Instance](ctx, c, c.withFilter(newGet("instances"), f).withQuery("limit", strconv.Itoa(model.MaxPage)))
}

// Instance gets one instance.
func (c *Client) Instance(ctx context.Context, ref model.Ref) (*model.Instance, error) {
	return fetch[model.Instance](ctx, c, c.newInstanceRequest(http.MethodGet, ref))
}

// AwaitInstance gets an instance once it has settled, or after wait at the latest.
// It fails with model.CodeNotFound once a deletion is complete.
func (c *Client) AwaitInstance(ctx context.Context, ref model.Ref, wait time.Duration) (*model.Instance, error) {
	r := c.newInstanceRequest(http.MethodGet, ref)
	WriteOptions{Wait: wait}.apply(r)
	return fetch[model.Instance](ctx, c, r)
}

// PutInstance creates or replaces an instance.
func (c *Client) PutInstance(ctx context.Context, inst *model.Instance, o WriteOptions) (*InstanceResult, error) {
	return writeIdempotent[model.Instance](ctx, c, c.newInstanceRequest(http.MethodPut, inst.Ref()), inst, o)
}

// PatchInstance applies a JSON merge patch, in which null removes a field.
// The patch is anything that encodes as a JSON object, such as a json.RawMessage.
func (c *Client) PatchInstance(ctx context.Context, ref model.Ref, patch any, o WriteOptions) (*InstanceResult, error) {
	data, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return writeIdempotent[model.Instance](ctx, c, c.newInstanceRequest(http.MethodPatch, ref), model.Value(data), o)
}

// DeleteInstance deletes an instance, and with purge its volumes. After a
// wait, the document has no status if the instance is gone.
func (c *Client) DeleteInstance(ctx context.Context, ref model.Ref, purge bool, o WriteOptions) (*InstanceResult, error) {
	return sendWrite[model.Instance](ctx, c, c.newInstanceRequest(http.MethodDelete, ref).withQuery("purge", strconv.FormatBool(purge)), o)
}

// Start makes an instance active, or wakes a suspended one.
func (c *Client) Start(ctx context.Context, ref model.Ref, o WriteOptions) (*InstanceResult, error) {
	r := c.newInstanceRequest(http.MethodPost, ref, "start")
	r.isIdempotent = true
	return sendWrite[model.Instance](ctx, c, r, o)
}

// Stop makes an instance inactive.
func (c *Client) Stop(ctx context.Context, ref model.Ref, o WriteOptions) (*InstanceResult, error) {
	r := c.newInstanceRequest(http.MethodPost, ref, "stop")
	r.isIdempotent = true
	return sendWrite[model.Instance](ctx, c, r, o)
}

// Restart replaces an instance's replicas, and makes any change that was waiting.
func (c *Client) Restart(ctx context.Context, ref model.Ref, o WriteOptions) (*InstanceResult, error) {
	return sendWrite[model.Instance](ctx, c, c.newInstanceRequest(http.MethodPost, ref, "restart"), o)
}

// Rollback returns to a revision in the history; 0 means the one before the latest.
func (c *Client) Rollback(ctx context.Context, ref model.Ref, revision uint64, o WriteOptions) (*InstanceResult, error) {
	return writeJSON[model.Instance](ctx, c, c.newInstanceRequest(http.MethodPost, ref, "rollback"), map[string]uint64{"revision": revision}, o)
}

// Secrets returns an instance's secrets by name.
func (c *Client) Secrets(ctx context.Context, ref model.Ref) (map[string]string, error) {
	return c.fetchStringMap(ctx, c.newInstanceRequest(http.MethodGet, ref, "secrets"))
}

// Outputs returns an instance's connection details by name.
func (c *Client) Outputs(ctx context.Context, ref model.Ref) (map[string]string, error) {
	return c.fetchStringMap(ctx, c.newInstanceRequest(http.MethodGet, ref, "outputs"))
}

func (c *Client) fetchStringMap(ctx context.Context, r *request) (map[string]string, error) {
	values, err := fetch[map[string]string](ctx, c, r)
	if err != nil {
		return nil, err
	}
	return *values, nil
}

// PutSecrets sets the secrets given and keeps the others.
func (c *Client) PutSecrets(ctx context.Context, ref model.Ref, values map[string]string, o WriteOptions) (*InstanceResult, error) {
	return writeIdempotent[model.Instance](ctx, c, c.newInstanceRequest(http.MethodPut, ref, "secrets"), values, o)
}

// RotateSecrets regenerates the named secrets, or all generated secrets if names is empty.
func (c *Client) RotateSecrets(ctx context.Context, ref model.Ref, names []string, o WriteOptions) (*InstanceResult, error) {
	return writeJSON[model.Instance](ctx, c, c.newInstanceRequest(http.MethodPost, ref, "secrets", "rotate"), map[string][]string{"secrets": names}, o)
}

// Events lists an instance's events, oldest first.
func (c *Client) Events(ctx context.Context, ref model.Ref) ([]model.Event, error) {
	return fetchAll[model.Event](ctx, c, c.newInstanceRequest(http.MethodGet, ref, "events"))
}

// History lists an instance's latest revision and the earlier changes of its spec, newest first.
func (c *Client) History(ctx context.Context, ref model.Ref) ([]model.Revision, error) {
	return fetchAll[model.Revision](ctx, c, c.newInstanceRequest(http.MethodGet, ref, "history"))
}

// LogOptions selects a replica's output.
type LogOptions struct {
	Replica int
	// Tail is how many of the last lines to start with; negative means all.
	Tail   int
	Follow bool
}

// Logs reads a replica's output, with its secrets masked.
func (c *Client) Logs(ctx context.Context, ref model.Ref, o LogOptions) (io.ReadCloser, error) {
	resp, err := c.send(ctx, c.newInstanceRequest(http.MethodGet, ref, "logs").withQuery("replica", strconv.Itoa(o.Replica)).
		withQuery("tail", strconv.Itoa(max(o.Tail, -1))).withQuery("follow", strconv.FormatBool(o.Follow)))
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}
