package client

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/regent-cp/regent/model"
)

// WhoAmI describes the client's token.
func (c *Client) WhoAmI(ctx context.Context) (*model.Identity, error) {
	return fetch[model.Identity](ctx, c, newGet("whoami"))
}

// Status describes the installation. It succeeds even while the store is unavailable.
func (c *Client) Status(ctx context.Context) (*model.Status, error) {
	return fetch[model.Status](ctx, c, newGet("status"))
}

// StepDown ends the leader's term.
func (c *Client) StepDown(ctx context.Context) error {
	_, _, err := c.readResponse(ctx, newPost("leader", "step-down"))
	return err
}

// Locations lists the locations, with their nodes.
func (c *Client) Locations(ctx context.Context) ([]model.Location, error) {
	return fetchAll[model.Location](ctx, c, newGet("locations"))
}

// Location gets one location by its name or an alias.
func (c *Client) Location(ctx context.Context, name string) (*model.Location, error) {
	return fetch[model.Location](ctx, c, newGet("locations", name))
}

// Volumes lists volumes, in use and released.
func (c *Client) Volumes(ctx context.Context) ([]model.ListedVolume, error) {
	return fetchAll[model.ListedVolume](ctx, c, newGet("volumes").withQuery("tenant", c.tenant))
}

// DeleteVolume destroys a released volume's data.
func (c *Client) DeleteVolume(ctx context.Context, id string, o WriteOptions) (*Result[model.ListedVolume], error) {
	return sendWrite[model.ListedVolume](ctx, c, newDelete("volumes", id), o)
}

// Orphans lists the workloads that the store has no instance for.
func (c *Client) Orphans(ctx context.Context) ([]model.Orphan, error) {
	return fetchAll[model.Orphan](ctx, c, newGet("orphans"))
}

// DeleteOrphan removes an orphan's workload.
func (c *Client) DeleteOrphan(ctx context.Context, id string, o WriteOptions) (*Result[model.Orphan], error) {
	return sendWrite[model.Orphan](ctx, c, newDelete("orphans", id), o)
}

// AcceptSource lets the leader apply its copy of a manifest directory.
func (c *Client) AcceptSource(ctx context.Context, a model.Acceptance, o WriteOptions) (*Result[model.Acceptance], error) {
	return writeJSON[model.Acceptance](ctx, c, newPost("sources", "accept"), a, o)
}

// Usage reads the usage ledger.
func (c *Client) Usage(ctx context.Context, q model.UsageQuery) ([]model.UsageRow, error) {
	return fetchAll[model.UsageRow](ctx, c, newGet("usage").withQuery("from", q.From).withQuery("to", q.To).
		withQuery("tenant", cmp.Or(q.Tenant, c.tenant)).withQuery("group_by", strings.Join(q.GroupBy, ",")))
}

// LiveUsage returns the current resource usage of each running instance.
func (c *Client) LiveUsage(ctx context.Context) ([]model.LiveUsage, error) {
	return fetchAll[model.LiveUsage](ctx, c, newGet("usage", "live").withQuery("tenant", c.tenant))
}

// Profile returns an instance's resource usage over the last days, and a recommended size.
func (c *Client) Profile(ctx context.Context, ref model.Ref) (*model.Profile, error) {
	return fetch[model.Profile](ctx, c, c.newInstanceRequest(http.MethodGet, ref, "profile"))
}

// backupTimeout is added to the response timeout of a backup or a restore.
const backupTimeout = 30 * time.Minute

// Backup writes the whole store to w, with its secrets still encrypted.
func (c *Client) Backup(ctx context.Context, w io.Writer) error {
	r := newGet("backup")
	r.wait = backupTimeout
	resp, err := c.send(ctx, r)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(w, resp.Body)
	return err
}

// Restore replaces the whole store with a backup, which it streams. Without force, it refuses a
// store that users have written to.
func (c *Client) Restore(ctx context.Context, backup io.Reader, force bool) error {
	_, err := c.RestoreWithReport(ctx, backup, force)
	return err
}

// RestoreWithReport is Restore, and returns the restore's effect on tokens and secrets.
func (c *Client) RestoreWithReport(ctx context.Context, backup io.Reader, force bool) (*model.RestoreReport, error) {
	r := newPost("restore").withQuery("force", strconv.FormatBool(force))
	r.wait = backupTimeout
	r.header.Set("Content-Type", "application/octet-stream")
	r.stream = &streamBody{reader: backup}
	report, err := fetch[model.RestoreReport](ctx, c, r)
	if readError := r.stream.readError.Load(); readError != nil && err != nil && ctx.Err() == nil {
		return nil, fmt.Errorf("read the backup: %w", *readError)
	}
	return report, err
}
