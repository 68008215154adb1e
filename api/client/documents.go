package client

import (
	"context"

	"github.com/regent-cp/regent/model"
)

// Families lists the families that the caller may use.
func (c *Client) Families(ctx context.Context) ([]model.Family, error) {
	return fetchAll[model.Family](ctx, c, newGet("families"))
}

// Family gets one family, with the progress of its rollout.
func (c *Client) Family(ctx context.Context, name string) (*model.Family, error) {
	return fetch[model.Family](ctx, c, newGet("families", name))
}

// PutFamily creates or replaces a family.
func (c *Client) PutFamily(ctx context.Context, f *model.Family, o WriteOptions) (*Result[model.Family], error) {
	return writeIdempotent[model.Family](ctx, c, newPut("families", f.Name), f, o)
}

// DeleteFamily deletes a family that has no instances.
func (c *Client) DeleteFamily(ctx context.Context, name string, o WriteOptions) (*Result[model.Family], error) {
	return sendWrite[model.Family](ctx, c, newDelete("families", name), o)
}

// ResumeFamily continues a halted rollout.
func (c *Client) ResumeFamily(ctx context.Context, name string, o WriteOptions) (*Result[model.Family], error) {
	return sendWrite[model.Family](ctx, c, newPost("families", name, "resume"), o)
}

// ShippedFamily returns the YAML of a family as the controller's release ships it.
func (c *Client) ShippedFamily(ctx context.Context, name string) ([]byte, error) {
	data, _, err := c.readResponse(ctx, newGet("families", name, "shipped"))
	return data, err
}

// Tenants lists the tenants that the caller may see.
func (c *Client) Tenants(ctx context.Context) ([]model.Tenant, error) {
	return fetchAll[model.Tenant](ctx, c, newGet("tenants"))
}

// Tenant gets one tenant, with its quota usage.
func (c *Client) Tenant(ctx context.Context, name string) (*model.Tenant, error) {
	return fetch[model.Tenant](ctx, c, newGet("tenants", name))
}

// PutTenant creates or replaces a tenant.
func (c *Client) PutTenant(ctx context.Context, t *model.Tenant, o WriteOptions) (*Result[model.Tenant], error) {
	return writeIdempotent[model.Tenant](ctx, c, newPut("tenants", t.Name), t, o)
}

// DeleteTenant deletes a tenant that owns nothing.
func (c *Client) DeleteTenant(ctx context.Context, name string, o WriteOptions) (*Result[model.Tenant], error) {
	return sendWrite[model.Tenant](ctx, c, newDelete("tenants", name), o)
}

// Settings gets the Settings document as it was saved, without the defaults.
func (c *Client) Settings(ctx context.Context) (*model.Settings, error) {
	return fetch[model.Settings](ctx, c, newGet("settings"))
}

// PutSettings replaces the Settings document.
func (c *Client) PutSettings(ctx context.Context, s *model.Settings, o WriteOptions) (*Result[model.Settings], error) {
	return writeIdempotent[model.Settings](ctx, c, newPut("settings"), s, o)
}

// DeleteSettings restores every default.
func (c *Client) DeleteSettings(ctx context.Context, o WriteOptions) (*Result[model.Settings], error) {
	return sendWrite[model.Settings](ctx, c, newDelete("settings"), o)
}

// Tokens lists the tokens, without their secrets.
func (c *Client) Tokens(ctx context.Context) ([]model.Token, error) {
	return fetchAll[model.Token](ctx, c, newGet("tokens"))
}

// CreateToken creates a token. Only this response has its secret.
func (c *Client) CreateToken(ctx context.Context, t *model.Token, o WriteOptions) (*Result[model.Token], error) {
	return writeJSON[model.Token](ctx, c, newPost("tokens"), t, o)
}

// DeleteToken revokes a token.
func (c *Client) DeleteToken(ctx context.Context, id string, o WriteOptions) (*Result[model.Token], error) {
	return sendWrite[model.Token](ctx, c, newDelete("tokens", id), o)
}
