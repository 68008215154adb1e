package registry

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

// unlimitedDefaultTenant is the default tenant while it has no record.
var unlimitedDefaultTenant = &model.Tenant{Kind: model.KindTenant, Name: model.DefaultTenant}

func getTenant(v store.View, name string) *model.Tenant {
	tenant := record.Tenants.Get(v, name)
	if tenant == nil && name == model.DefaultTenant {
		return unlimitedDefaultTenant
	}
	return tenant
}

func (r *Registry) newTenantDocument(v store.View, tenant *model.Tenant) *model.Tenant {
	doc := *tenant
	doc.Used = r.quotas.GetUsage(v, doc.Name).ToDocument()
	return &doc
}

// Tenant returns a tenant that the caller may read, with its usage.
func (r *Registry) Tenant(v store.View, caller auth.Principal, name string) (*model.Tenant, error) {
	if err := caller.Authorize(model.RoleViewer); err != nil {
		return nil, err
	}
	tenant := getTenant(v, name)
	if _, err := caller.AuthorizeTenant(name); err != nil || tenant == nil {
		return nil, newNotFoundError("tenant", name, "")
	}
	return r.newTenantDocument(v, tenant), nil
}

// Tenants returns the tenants that the caller may see, by name.
func (r *Registry) Tenants(v store.View, caller auth.Principal) []*model.Tenant {
	names := slices.AppendSeq([]string{model.DefaultTenant}, record.Tenants.Keys(v, ""))
	slices.Sort(names)
	docs := []*model.Tenant{}
	for _, name := range slices.Compact(names) {
		if doc, err := r.Tenant(v, caller, name); err == nil {
			docs = append(docs, doc)
		}
	}
	return docs
}

// PutTenant creates or replaces a tenant. A limit below its usage stops no instance.
func (r *Registry) PutTenant(ctx context.Context, caller auth.Principal, input *model.Tenant, opts Options) (zero Result[model.Tenant], err error) {
	if err := caller.Authorize(model.RoleAdmin); err != nil {
		return zero, err
	}
	if err := validation.ValidateTenant(input); err != nil {
		return zero, err
	}
	doc := model.Tenant{Kind: model.KindTenant, Name: input.Name, Quota: input.Quota, Families: input.Families}
	for _, given := range input.Locations {
		name, _ := r.LocationName(given)
		doc.Locations = append(doc.Locations, name)
	}
	r.quotas.Refresh()
	result, err := commitWrite(ctx, r, opts, func(tx *store.Txn) (_ Result[model.Tenant], err error) {
		old, next, action := getTenant(tx, doc.Name), doc, model.ActionCreate
		if old != nil {
			next.Revision, next.Source, action = old.Revision, old.Source, model.ActionUpdate
		}
		changes := Diff(old, &next)
		if err := opts.checkIfMatch(next.Revision); err != nil {
			return zero, err
		}
		if next.Source, err = opts.resolveOwner(next.Source, len(changes) > 0); err != nil {
			return zero, err
		}
		switch {
		case len(changes) == 0 && next.Source == old.Source:
			action = model.ActionNone
		case opts.Manifest == nil && record.EqualJSON(&doc, unlimitedDefaultTenant):
			// The default tenant cannot be deleted, so removing its limits is how the API releases ownership.
			next = doc
			record.Tenants.Delete(tx, next.Name)
		default:
			next.Revision = opts.getNextRevision(tx, next.Revision)
			record.Tenants.Put(tx, next.Name, &next)
		}
		return Result[model.Tenant]{Document: r.newTenantDocument(tx, &next), Action: action, Preview: newPreview(changes, nil)}, nil
	})
	return result, validation.WithSubject("tenant "+doc.Name, err)
}

// DeleteTenant deletes a tenant that has no instances, volumes or orphans, and revokes
// its tokens. Only a manifest can delete the default tenant, which removes its limits.
func (r *Registry) DeleteTenant(ctx context.Context, caller auth.Principal, name string, opts Options) (zero Result[model.Tenant], err error) {
	if err := caller.Authorize(model.RoleAdmin); err != nil {
		return zero, err
	}
	return commitWrite(ctx, r, opts, func(tx *store.Txn) (Result[model.Tenant], error) {
		tenant := getTenant(tx, name)
		if tenant == nil {
			return zero, newNotFoundError("tenant", name, "")
		}
		err := opts.checkDeletable(tenant.Revision, tenant.Source)
		if name != model.DefaultTenant {
			err = cmp.Or(err, checkTenantEmpty(tx, name), auth.RevokeTenantTokens(tx, name))
		} else if opts.Manifest == nil {
			err = model.Errorf(model.CodeConflict, "it always exists")
		}
		record.Tenants.Delete(tx, name)
		return Result[model.Tenant]{Document: tenant, Action: model.ActionDelete}, validation.WithSubject("tenant "+name, err)
	})
}

// checkTenantEmpty fails if the tenant has records that a later tenant of the same name would inherit.
func checkTenantEmpty(v store.View, tenant string) error {
	prefix := record.GetTenantPrefix(tenant)
	for key := range record.Instances.Keys(v, prefix) {
		return model.Errorf(model.CodeConflict, "it still has instances, such as %s", strings.TrimPrefix(key, prefix))
	}
	for key := range record.Storages.Keys(v, prefix) {
		return model.Errorf(model.CodeConflict, "it still has released volumes, such as those of %s", strings.TrimPrefix(key, prefix))
	}
	for _, orphan := range record.Orphans.Scan(v, "") {
		if orphan.Tenant == tenant {
			return model.Errorf(model.CodeConflict, "it still has orphans, such as %s", orphan.Ref)
		}
	}
	return nil
}
