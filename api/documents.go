package api

import (
	"cmp"
	"maps"
	"net/http"
	"slices"

	"github.com/regent-cp/regent/configs"
	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

func newViewerRoute(id, pattern, summary string) route {
	return route{id: id, pattern: pattern, summary: summary, role: model.RoleViewer}
}

func newAdminRoute(id, pattern, summary string, flags routeFlag) route {
	return route{id: id, pattern: pattern, summary: summary, role: model.RoleAdmin, flags: flags}
}

func (s *Server) registerDocumentRoutes() {
	s.registerFamilyRoutes()
	s.registerTenantRoutes()
	s.registerSettingsRoutes()
	s.registerTokenRoutes()
}

func (s *Server) registerFamilyRoutes() {
	type result = registry.Result[model.Family]
	reg := s.cfg.Registry
	registerList(s, newViewerRoute("list-families", "GET /v1/families", "List families"), func(c *requestContext, _ *none) ([]*model.Family, error) {
		return reg.Families(c.view, c.principal), nil
	})
	registerGet(s, newViewerRoute("get-family", "GET /v1/families/{name}", "Get a family and its rollout"), func(c *requestContext, _ *none) (*model.Family, error) {
		return reg.Family(c.view, c.principal, c.getPathValue("name"))
	})
	registerWriteWithBody(s, newAdminRoute("put-family", "PUT /v1/families/{name}", "Create or replace a family", supportsIfMatch|returnsCreated), func(c *requestContext, f *model.Family) (result, error) {
		if err := cmp.Or(matchPathField("kind", &f.Kind, model.KindFamily), matchPathField("name", &f.Name, c.getPathValue("name"))); err != nil {
			return result{}, err
		}
		return putDocument(c, func(v store.View) (uint64, error) {
			current, err := reg.Family(v, c.principal, f.Name)
			return record.ValueOrZero(current).Revision, err
		}, func() (result, error) { return reg.PutFamily(c, c.principal, f, c.options) })
	})
	registerWrite(s, newAdminRoute("delete-family", "DELETE /v1/families/{name}", "Delete a family that is not in use", supportsIfMatch), func(c *requestContext, _ *none) (result, error) {
		return reg.DeleteFamily(c, c.principal, c.getPathValue("name"), c.options)
	})
	registerWriteWithBody(s, newAdminRoute("resume-family", "POST /v1/families/{name}/resume", "Resume a halted rollout", supportsIfMatch), func(c *requestContext, _ *none) (result, error) {
		return reg.ResumeFamily(c, c.principal, c.getPathValue("name"), c.options)
	})

	shipped := newAdminRoute("get-shipped-family", "GET /v1/families/{name}/shipped", "Get a family as this release ships it", 0)
	shipped.responseBody = bodySpec{mediaType: yamlType}
	registerRaw(s, shipped, func(c *requestContext, _ *none) error {
		name, shippedFamilies := c.getPathValue("name"), configs.Families()
		if shippedFamilies[name] == nil {
			return model.Errorf(model.CodeNotFound, "no family %q is shipped%s", name, document.Suggest(name, slices.Sorted(maps.Keys(shippedFamilies))))
		}
		c.sendBody(http.StatusOK, yamlType, shippedFamilies[name])
		return nil
	})
}

func (s *Server) registerTenantRoutes() {
	type result = registry.Result[model.Tenant]
	reg := s.cfg.Registry
	registerList(s, newViewerRoute("list-tenants", "GET /v1/tenants", "List tenants"), func(c *requestContext, _ *none) ([]*model.Tenant, error) {
		return reg.Tenants(c.view, c.principal), nil
	})
	registerGet(s, newViewerRoute("get-tenant", "GET /v1/tenants/{name}", "Get a tenant and its use of its quota"), func(c *requestContext, _ *none) (*model.Tenant, error) {
		return reg.Tenant(c.view, c.principal, c.getPathValue("name"))
	})
	registerWriteWithBody(s, newAdminRoute("put-tenant", "PUT /v1/tenants/{name}", "Create or replace a tenant", supportsIfMatch|returnsCreated), func(c *requestContext, t *model.Tenant) (result, error) {
		if err := cmp.Or(matchPathField("kind", &t.Kind, model.KindTenant), matchPathField("name", &t.Name, c.getPathValue("name"))); err != nil {
			return result{}, err
		}
		return putDocument(c, func(v store.View) (uint64, error) {
			current, err := reg.Tenant(v, c.principal, t.Name)
			return record.ValueOrZero(current).Revision, err
		}, func() (result, error) { return reg.PutTenant(c, c.principal, t, c.options) })
	})
	registerWrite(s, newAdminRoute("delete-tenant", "DELETE /v1/tenants/{name}", "Delete a tenant that owns nothing", supportsIfMatch), func(c *requestContext, _ *none) (result, error) {
		return reg.DeleteTenant(c, c.principal, c.getPathValue("name"), c.options)
	})
}

func (s *Server) registerSettingsRoutes() {
	type result = registry.Result[model.Settings]
	reg := s.cfg.Registry
	registerGet(s, newAdminRoute("get-settings", "GET /v1/settings", "Get the settings as they were saved", 0), func(c *requestContext, _ *none) (*model.Settings, error) {
		return reg.SettingsDocument(c.view), nil
	})
	registerWriteWithBody(s, newAdminRoute("put-settings", "PUT /v1/settings", "Replace the settings", supportsIfMatch), func(c *requestContext, settings *model.Settings) (result, error) {
		if err := matchPathField("kind", &settings.Kind, model.KindSettings); err != nil {
			return result{}, err
		}
		return reg.PutSettings(c, c.principal, settings, c.options)
	})
	registerWrite(s, newAdminRoute("delete-settings", "DELETE /v1/settings", "Restore every default", supportsIfMatch), func(c *requestContext, _ *none) (result, error) {
		return reg.DeleteSettings(c, c.principal, c.options)
	})
}

func (s *Server) registerTokenRoutes() {
	type result = registry.Result[model.Token]
	reg := s.cfg.Registry
	registerGet(s, newViewerRoute("who-am-i", "GET /v1/whoami", "Describe the caller's token"), func(c *requestContext, _ *none) (model.Identity, error) {
		return model.Identity{Name: c.principal.Name, Role: c.principal.Role, Tenant: c.principal.Tenant, Expires: c.principal.Expires}, nil
	})
	registerList(s, newAdminRoute("list-tokens", "GET /v1/tokens", "List tokens, without their secrets", 0), func(c *requestContext, _ *none) ([]model.Token, error) {
		return auth.ListTokens(c.view), nil
	})
	create := newAdminRoute("create-token", "POST /v1/tokens", "Create a token, which is shown only in this response", 0)
	create.status = http.StatusCreated
	registerWriteWithBody(s, create, func(c *requestContext, t *model.Token) (result, error) {
		if err := matchPathField("tenant", &t.Tenant, c.tenant); err != nil {
			return result{}, err
		}
		created, err := reg.CreateToken(c, c.principal, t, c.options)
		if err == nil {
			c.subject = created.Document.ID + " (" + string(created.Document.Role) + " " + created.Document.Name + ")"
		}
		return created, err
	})
	registerWrite(s, newAdminRoute("delete-token", "DELETE /v1/tokens/{id}", "Revoke a token and end its streams", 0), func(c *requestContext, _ *none) (result, error) {
		return reg.DeleteToken(c, c.principal, c.getPathValue("id"), c.options)
	})
}
