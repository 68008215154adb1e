package registry

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

// Volumes returns a tenant's volumes, or with no tenant all that the caller may see.
func (r *Registry) Volumes(v store.View, caller auth.Principal, tenant string) ([]model.ListedVolume, error) {
	if err := caller.Authorize(model.RoleViewer); err != nil {
		return nil, err
	}
	tenant, err := caller.AuthorizeTenant(tenant)
	if err != nil {
		return nil, err
	}
	volumes := []model.ListedVolume{}
	for _, storage := range record.Storages.Scan(v, record.GetTenantPrefix(tenant)) {
		volumes = append(volumes, listVolumes(v, storage)...)
	}
	return volumes, nil
}

// listVolumes returns the volumes in storage, sorted by name.
func listVolumes(v store.View, storage *record.Storage) (volumes []model.ListedVolume) {
	for _, name := range slices.Sorted(maps.Keys(storage.Volumes)) {
		volumes = append(volumes, newListedVolume(v, storage, name))
	}
	return volumes
}

func newListedVolume(v store.View, storage *record.Storage, name string) model.ListedVolume {
	volume := storage.Volumes[name]
	listed := model.ListedVolume{
		ID: driver.VolumeID{Storage: storage.ID, Name: name}.String(), Ref: storage.Ref, Volume: name,
		Class: volume.Class, SizeMB: volume.SizeMB, Copies: volume.Copies, State: model.VolumeReleased,
		Revision: getStorageRevision(v, storage),
	}
	switch inst := record.Instances.Get(v, storage.Key()); {
	case volume.Purge || inst != nil && inst.Purge:
		listed.State = model.VolumePurging
	case isVolumeInUse(v, storage, name):
		listed.State = model.VolumeInUse
	case storage.Released != nil:
		listed.ReleasedAt = storage.Released.At
	}
	return listed
}

// getStorageRevision returns a value for If-Match that distinguishes the instances that have had the
// same volumes, whose ids pass from each instance to the next of the same name.
func getStorageRevision(v store.View, storage *record.Storage) uint64 {
	if inst := record.Instances.Get(v, storage.Key()); inst != nil {
		return inst.Revision
	}
	if storage.Released == nil {
		return 0
	}
	return uint64(storage.Released.At.UnixMicro())
}

// isVolumeInUse reports whether any workload mounts the volume, or may mount it later.
func isVolumeInUse(v store.View, storage *record.Storage, name string) bool {
	inst := record.Instances.Get(v, storage.Key())
	if inst == nil {
		orphan := findOrphan(v, storage.Ref)
		return orphan != nil && orphan.Storage == storage.ID
	}
	plan := record.Plans.Get(v, storage.Key())
	if _, declared := inst.Request.Volumes[name]; declared || plan != nil && plan.Hold != nil {
		return true
	}
	return slices.ContainsFunc(plan.ListRevisions(), func(a *record.WorkloadRevision) bool {
		_, has := a.Workload.Volumes[name]
		return has
	})
}

// DeleteVolume marks a released volume for purging, after which the leader destroys its data.
func (r *Registry) DeleteVolume(ctx context.Context, caller auth.Principal, id string, opts Options) (zero Result[model.ListedVolume], err error) {
	if err := caller.Authorize(model.RoleEditor); err != nil {
		return zero, err
	}
	state, err := r.cfg.Store.ReadLinearizable(ctx)
	if err != nil {
		return zero, err
	}
	storageID, name, _ := strings.Cut(id, "-")
	tenant, _ := caller.AuthorizeTenant("") // It cannot fail for an empty name and a caller with a role.
	var key string
	for k, storage := range record.Storages.Scan(state, record.GetTenantPrefix(tenant)) {
		if storage.ID == storageID {
			key = k
			break
		}
	}
	return commitWrite(ctx, r, opts, func(tx *store.Txn) (Result[model.ListedVolume], error) {
		storage := record.Storages.Get(tx, key)
		if _, exists := record.ValueOrZero(storage).Volumes[name]; !exists || storage.ID != storageID {
			return zero, newNotFoundError("volume", id, "")
		}
		if err := cmp.Or(r.checkIsolation(tx, caller, storage.Location), validation.WithSubject("volume "+id, opts.checkIfMatch(getStorageRevision(tx, storage)))); err != nil {
			return zero, err
		}
		preview := newPurgePreview(newListedVolume(tx, storage, name))
		err := purgeVolume(tx, key, name)
		return Result[model.ListedVolume]{Document: new(newListedVolume(tx, record.Storages.Get(tx, key), name)), Action: model.ActionDelete, Preview: preview}, err
	})
}

func purgeVolume(tx *store.Txn, key, name string) error {
	storage := *record.Storages.Get(tx, key)
	if isVolumeInUse(tx, &storage, name) {
		return model.Errorf(model.CodeConflict, "volume %s is in use by %s: delete that first", name, storage.Ref)
	}
	volume := storage.Volumes[name]
	volume.Purge = true
	storage.Volumes = record.WithEntry(storage.Volumes, name, volume)
	record.Storages.Put(tx, key, &storage)
	return nil
}
