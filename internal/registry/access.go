package registry

import (
	"cmp"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

// Resolve returns ref with the caller's tenant if it names none, and with the location's name in place of an alias.
func (r *Registry) Resolve(caller auth.Principal, ref model.Ref) (model.Ref, error) {
	if err := caller.Authorize(model.RoleViewer); err != nil {
		return ref, err
	}
	var err error
	if ref.Tenant, err = caller.AuthorizeTenant(cmp.Or(ref.Tenant, caller.DefaultTenant())); err != nil {
		return ref, err
	}
	ref.Location, _ = r.LocationName(ref.Location)
	return ref, validation.ValidateRef(ref)
}

// checkIsolation fails if a caller who is not an admin writes to a location that neither isolates tenants nor sets TrustTenants.
func (r *Registry) checkIsolation(v store.View, caller auth.Principal, location string) error {
	if l, _ := r.getLocation(location); caller.IsAdmin() || l.TrustTenants {
		return nil
	}
	switch observed := record.Locations.Get(v, location); {
	case observed != nil && observed.Isolated:
		return nil
	case observed == nil || !observed.Reachable:
		return model.Errorf(model.CodeForbidden,
			"location %s is not known to isolate tenants, so only admins can write to it until the leader has connected to it", location)
	}
	return model.Errorf(model.CodeForbidden,
		"location %s does not isolate tenants, so only admins can write to it unless its config sets trust_tenants", location)
}
