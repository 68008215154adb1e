package kind

import (
	"cmp"
	"context"
	"slices"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

// table is in dependency order: documents are written from first to last, and deleted from last to first.
var table = []Kind{
	&entry[model.Settings]{
		name:     model.KindSettings,
		scope:    ScopeCluster,
		getRef:   func(*model.Settings) model.Ref { return model.Ref{} },
		validate: func(_ *Validator, s *model.Settings) (string, error) { return "", validation.ValidateSettings(s) },
		put:      (*client.Client).PutSettings,
		list: func(api *client.Client, ctx context.Context, _ model.InstanceFilter) ([]model.Settings, error) {
			s, err := api.Settings(ctx)
			if err != nil || s.Tuning == (model.Tuning{}) && len(s.Locations) == 0 {
				return nil, err
			}
			return []model.Settings{*s}, nil
		},
		clearServerFields: func(s *model.Settings) { s.Revision, s.Source = 0, "" },
		putInRegistry:     (*registry.Registry).PutSettings,
		deleteFromRegistry: func(r *registry.Registry, ctx context.Context, p auth.Principal, _ model.Ref, o registry.Options) (registry.Result[model.Settings], error) {
			return r.DeleteSettings(ctx, p, o)
		},
		listSources: scanSources(record.LiveSettings, func(_ string, s *record.Settings) (model.Ref, string) { return model.Ref{}, s.Source }),
		transferToAPI: func(tx *store.Txn, _ model.Ref) {
			updateRecord(tx, record.LiveSettings, "", func(s *record.Settings) { s.Source = model.SourceAPI })
		},
	},
	&entry[model.Tenant]{
		name:     model.KindTenant,
		scope:    ScopeCluster,
		getRef:   func(t *model.Tenant) model.Ref { return model.Ref{Name: t.Name} },
		validate: func(_ *Validator, t *model.Tenant) (string, error) { return "", validation.ValidateTenant(t) },
		put:      (*client.Client).PutTenant,
		list: func(api *client.Client, ctx context.Context, _ model.InstanceFilter) ([]model.Tenant, error) {
			return api.Tenants(ctx)
		},
		clearServerFields: func(t *model.Tenant) { t.Revision, t.Source, t.Used = 0, "", nil },
		putInRegistry:     (*registry.Registry).PutTenant,
		deleteFromRegistry: func(r *registry.Registry, ctx context.Context, p auth.Principal, ref model.Ref, o registry.Options) (registry.Result[model.Tenant], error) {
			return r.DeleteTenant(ctx, p, ref.Name, o)
		},
		listSources: scanSources(record.Tenants, func(name string, t *model.Tenant) (model.Ref, string) { return model.Ref{Name: name}, t.Source }),
		transferToAPI: func(tx *store.Txn, ref model.Ref) {
			updateRecord(tx, record.Tenants, ref.Name, func(t *model.Tenant) { t.Source = model.SourceAPI })
		},
	},
	&entry[model.Family]{
		name:     model.KindFamily,
		scope:    ScopeCluster,
		getRef:   func(f *model.Family) model.Ref { return model.Ref{Name: f.Name} },
		validate: func(v *Validator, f *model.Family) (string, error) { return "", v.compileErrors[f.Name] },
		put:      (*client.Client).PutFamily,
		list: func(api *client.Client, ctx context.Context, _ model.InstanceFilter) ([]model.Family, error) {
			return api.Families(ctx)
		},
		clearServerFields: func(f *model.Family) { f.Revision, f.Source, f.Status = 0, "", nil },
		putInRegistry:     (*registry.Registry).PutFamily,
		deleteFromRegistry: func(r *registry.Registry, ctx context.Context, p auth.Principal, ref model.Ref, o registry.Options) (registry.Result[model.Family], error) {
			return r.DeleteFamily(ctx, p, ref.Name, o)
		},
		listSources: scanSources(record.Families, func(name string, f *record.Family) (model.Ref, string) { return model.Ref{Name: name}, f.Source }),
		transferToAPI: func(tx *store.Txn, ref model.Ref) {
			updateRecord(tx, record.Families, ref.Name, func(f *record.Family) { f.Source = model.SourceAPI })
		},
	},
	&entry[model.Instance]{
		name:  model.KindInstance,
		scope: ScopeTenant,
		getRef: func(inst *model.Instance) model.Ref {
			ref := inst.Ref()
			ref.Tenant = cmp.Or(ref.Tenant, model.DefaultTenant)
			return ref
		},
		validate: (*Validator).validateInstance,
		put:      (*client.Client).PutInstance,
		list: func(api *client.Client, ctx context.Context, filter model.InstanceFilter) ([]model.Instance, error) {
			instances, err := api.Instances(ctx, filter)
			return slices.DeleteFunc(instances, func(inst model.Instance) bool { return inst.Status.State == model.StateDeleting }), err
		},
		clearServerFields: func(inst *model.Instance) { inst.ID, inst.Revision, inst.Source, inst.Status = "", 0, "", nil },
		putInRegistry:     (*registry.Registry).PutInstance,
		deleteFromRegistry: func(r *registry.Registry, ctx context.Context, p auth.Principal, ref model.Ref, o registry.Options) (registry.Result[model.Instance], error) {
			return r.DeleteInstance(ctx, p, ref, false, o)
		},
		listSources: scanSources(record.Instances, func(_ string, inst *record.Instance) (model.Ref, string) {
			if inst.Deleting {
				return inst.Ref, ""
			}
			return inst.Ref, inst.Source
		}),
		transferToAPI: func(tx *store.Txn, ref model.Ref) {
			updateRecord(tx, record.Instances, ref.Key(), func(inst *record.Instance) { inst.Source, inst.Overridden = model.SourceAPI, nil })
		},
	},
}
