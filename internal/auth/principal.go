// Package auth authenticates tokens, and decides what a principal may do.
package auth

import (
	"cmp"
	"slices"
	"time"

	"github.com/regent-cp/regent/model"
)

// Method identifies how a principal was authenticated.
type Method int

// The authentication methods. The zero value is none.
const (
	MethodAdminToken Method = iota + 1
	MethodStoredToken
	MethodManifest
)

// Principal is the authenticated identity of a request. Its zero value has no role, and is allowed nothing.
type Principal struct {
	Method Method
	// Name is what history and the audit log show.
	Name   string
	Role   model.Role
	Tenant string
	// TokenID and Expires are those of a stored token.
	TokenID string
	Expires time.Time
}

// ManifestPrincipal makes the writes of manifest directories. Whoever can
// change a manifest can change a family, so it is an admin.
var ManifestPrincipal = Principal{Method: MethodManifest, Name: "manifest", Role: model.RoleAdmin}

// roleOrder lists the roles, each after those that it includes.
var roleOrder = []model.Role{model.RoleViewer, model.RoleEditor, model.RoleAdmin}

// HasRole reports whether the principal's role includes role.
func (p Principal) HasRole(role model.Role) bool {
	required := slices.Index(roleOrder, role)
	return required >= 0 && slices.Index(roleOrder, p.Role) >= required
}

// Authorize fails with model.CodeForbidden unless the principal's role includes role.
func (p Principal) Authorize(role model.Role) error {
	if !p.HasRole(role) {
		return model.Errorf(model.CodeForbidden, "this needs the role %s, and the token's is %s", role, p.Role)
	}
	return nil
}

// IsAdmin reports whether the principal may access every tenant.
func (p Principal) IsAdmin() bool { return p.HasRole(model.RoleAdmin) }

// CanReadOutput reports whether the principal may read what replicas print.
func (p Principal) CanReadOutput() bool { return p.HasRole(model.RoleEditor) }

// DefaultTenant returns the tenant of a request that names none.
func (p Principal) DefaultTenant() string { return cmp.Or(p.Tenant, model.DefaultTenant) }

// AuthorizeTenant returns the tenant that a request for tenant covers, or ""
// for all tenants. Another tenant gets the same error as one that does not exist.
func (p Principal) AuthorizeTenant(tenant string) (string, error) {
	switch {
	case p.IsAdmin() && tenant == "":
		return "", nil
	case p.IsAdmin():
		return tenant, model.CheckName("tenant", tenant)
	case tenant != "" && tenant != p.DefaultTenant():
		return p.DefaultTenant(), model.Errorf(model.CodeNotFound, "there is no tenant %q", tenant)
	}
	return p.DefaultTenant(), p.Authorize(model.RoleViewer)
}
