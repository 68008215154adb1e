package registry

import (
	"cmp"
	"context"
	"maps"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

// PutInstance creates an instance or replaces its spec. Secrets that doc leaves out are kept.
func (r *Registry) PutInstance(ctx context.Context, caller auth.Principal, doc *model.Instance, opts Options) (Result[model.Instance], error) {
	if err := caller.Authorize(model.RoleEditor); err != nil {
		return Result[model.Instance]{}, err
	}
	if err := validation.ValidateInstance(doc); err != nil {
		return Result[model.Instance]{}, err
	}
	spec, secrets := doc.InstanceSpec, getSuppliedSecrets(doc.Secrets)
	return r.applyMutation(ctx, instanceMutation{principal: caller, ref: doc.Ref(), Options: opts, action: actionUpdate, mayCreate: true, edit: func(p *pendingWrite) error {
		return p.setSpec(spec, secrets)
	}})
}

func getSuppliedSecrets(inputs map[string]model.SecretInput) map[string]*string {
	values := make(map[string]*string, len(inputs))
	for name, input := range inputs {
		values[name] = &input.Value
	}
	return values
}

// PatchInstance applies a merge patch, in JSON or YAML. A secret that it sets to null is removed.
func (r *Registry) PatchInstance(ctx context.Context, caller auth.Principal, ref model.Ref, data []byte, opts Options) (Result[model.Instance], error) {
	if err := caller.Authorize(model.RoleEditor); err != nil {
		return Result[model.Instance]{}, err
	}
	patch, err := parsePatch(data)
	if err != nil {
		return Result[model.Instance]{}, err
	}
	return r.applyMutation(ctx, instanceMutation{principal: caller, ref: ref, Options: opts, action: actionUpdate, edit: func(p *pendingWrite) error {
		doc, err := patch.apply(newSpecDocument(p.old))
		if err != nil {
			return err
		}
		if named, _ := r.Resolve(caller, doc.Ref()); named != p.old.Ref {
			return model.Errorf(model.CodeInvalid, "a patch cannot change the tenant, location, family or name")
		}
		values := getSuppliedSecrets(doc.Secrets)
		maps.Copy(values, patch.removedSecrets)
		return p.setSpec(doc.InstanceSpec, values)
	}})
}

// Start makes an instance active, and wakes it if it is suspended.
func (r *Registry) Start(ctx context.Context, caller auth.Principal, ref model.Ref, opts Options) (Result[model.Instance], error) {
	return r.applyMutation(ctx, instanceMutation{principal: caller, ref: ref, Options: opts, action: "start", edit: func(p *pendingWrite) error {
		// Waking a running instance also cancels a suspension whose probe is in flight.
		p.next.Spec.Active, p.wakes = nil, p.wasSuspended() || p.old.Spec.IsActive() && p.old.Spec.IdleTimeout != 0
		return nil
	}})
}

// Stop makes an instance inactive. It keeps its ports, volumes and secrets.
func (r *Registry) Stop(ctx context.Context, caller auth.Principal, ref model.Ref, opts Options) (Result[model.Instance], error) {
	return r.applyMutation(ctx, instanceMutation{principal: caller, ref: ref, Options: opts, action: "stop", edit: func(p *pendingWrite) error {
		p.next.Spec.Active, p.wakes = new(false), p.wasSuspended()
		return nil
	}})
}

// Restart replaces an instance's replicas with its expected workload.
func (r *Registry) Restart(ctx context.Context, caller auth.Principal, ref model.Ref, opts Options) (Result[model.Instance], error) {
	return r.applyMutation(ctx, instanceMutation{principal: caller, ref: ref, Options: opts, action: "restart", edit: func(p *pendingWrite) error {
		if !p.old.Spec.IsActive() {
			return model.Errorf(model.CodeConflict, "it is stopped: start it instead")
		}
		p.restart, p.wakes = true, p.wasSuspended()
		return nil
	}})
}

// DeleteInstance marks an instance for deletion. Its volumes are released, or
// destroyed if purge is set. A purge also works after the record has been removed.
func (r *Registry) DeleteInstance(ctx context.Context, caller auth.Principal, ref model.Ref, purge bool, opts Options) (Result[model.Instance], error) {
	mutation := instanceMutation{principal: caller, ref: ref, Options: opts, action: actionDelete, edit: func(p *pendingWrite) error {
		p.next.Deleting, p.next.Purge = true, purge || p.old.Purge
		return nil
	}}
	result, err := r.applyMutation(ctx, mutation)
	if !purge || model.CodeOf(err) != model.CodeNotFound {
		return result, err
	}
	if ref, resolveErr := r.Resolve(caller, ref); resolveErr == nil {
		return r.purgeReleasedVolumes(ctx, caller, ref, opts, err)
	}
	return result, err
}

// purgeReleasedVolumes marks a deleted instance's volumes for purging. It returns errNotFound if there are none.
func (r *Registry) purgeReleasedVolumes(ctx context.Context, caller auth.Principal, ref model.Ref, opts Options, errNotFound error) (Result[model.Instance], error) {
	return commitWrite(ctx, r, opts, func(tx *store.Txn) (result Result[model.Instance], err error) {
		storage := record.Storages.Get(tx, ref.Key())
		if storage == nil || storage.Released == nil {
			return result, errNotFound
		}
		// If-Match is the volumes' revision, or 0 to require only that there is no instance.
		revision := getStorageRevision(tx, storage)
		if opts.checkIfMatch(0) == nil {
			opts.IfMatch = nil
		}
		if err := cmp.Or(validation.WithSubject("the volumes of "+ref.String(), opts.checkIfMatch(revision)), r.checkIsolation(tx, caller, ref.Location)); err != nil {
			return result, err
		}
		preview := newPurgePreview(listVolumes(tx, storage)...)
		for name := range storage.Volumes {
			if err := purgeVolume(tx, ref.Key(), name); err != nil {
				return result, err
			}
		}
		doc := NewInstanceDocument(tx, &record.Instance{Ref: ref, Revision: revision, Deleting: true}, true)
		return Result[model.Instance]{Action: model.ActionDelete, Document: doc, Preview: preview}, nil
	})
}
