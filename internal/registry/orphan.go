package registry

import (
	"cmp"
	"context"
	"time"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// findOrphan returns the orphan of ref that is not being removed, or nil. It scans the table, which is empty except after a restore.
func findOrphan(v store.View, ref model.Ref) *record.Orphan {
	for _, orphan := range record.Orphans.Scan(v, "") {
		if orphan.Ref == ref && record.Tombstones.Get(v, orphan.ID) == nil {
			return orphan
		}
	}
	return nil
}

func newOrphanDocument(orphan *record.Orphan) model.Orphan {
	return model.Orphan{ID: orphan.ID, Ref: orphan.Ref, Since: orphan.Since}
}

// ListOrphans returns the orphans of every tenant. The caller must require the role admin.
func ListOrphans(v store.View) []model.Orphan {
	orphans := []model.Orphan{}
	for _, orphan := range record.Orphans.Scan(v, "") {
		orphans = append(orphans, newOrphanDocument(orphan))
	}
	return orphans
}

// DeleteOrphan writes an orphan's tombstone, and releases its volumes. The leader
// removes the workload, and deletes the orphan's record once the workload has exited.
func (r *Registry) DeleteOrphan(ctx context.Context, caller auth.Principal, id string, opts Options) (Result[model.Orphan], error) {
	if err := caller.Authorize(model.RoleAdmin); err != nil {
		return Result[model.Orphan]{}, err
	}
	return commitWrite(ctx, r, opts, func(tx *store.Txn) (Result[model.Orphan], error) {
		orphan := record.Orphans.Get(tx, id)
		if orphan == nil {
			return Result[model.Orphan]{}, newNotFoundError("orphan", id, "")
		}
		if _, isConfigured := r.getLocation(orphan.Location); !isConfigured {
			record.Orphans.Delete(tx, id) // No leader observes the workload's exit.
		}
		if record.Tombstones.Get(tx, id) == nil {
			now := time.Now().UTC()
			record.Tombstones.Put(tx, id, &record.Tombstone{Ref: orphan.Ref, At: now})
			releaseOrphanVolumes(tx, orphan, now)
		}
		return Result[model.Orphan]{Document: new(newOrphanDocument(orphan)), Action: model.ActionDelete}, nil
	})
}

// releaseOrphanVolumes lists an orphan's volumes as released, unless an instance or a storage record has its name.
// Engines do not report volumes, so these are the ones that the family declares. The orphan's options
// are lost, so each SizeMB is 0, and a Class that is an expression is empty.
func releaseOrphanVolumes(tx *store.Txn, orphan *record.Orphan, now time.Time) {
	key, family := orphan.Key(), record.Families.Get(tx, orphan.Family)
	if family == nil || record.Instances.Get(tx, key) != nil || record.Storages.Get(tx, key) != nil {
		return
	}
	volumes := map[string]record.Volume{}
	for name, template := range record.FamilyRevisions.Get(tx, record.RevisionKey(family.Name, family.Revision)).Workload.Volumes {
		volume := record.Volume{Copies: 1}
		if class := cmp.Or(model.VolumeClass(template.Class), model.VolumeLocal); class == model.VolumeLocal || class == model.VolumeShared {
			volume.Class = class
		}
		volumes[name] = volume
	}
	if len(volumes) > 0 {
		record.Storages.Put(tx, key, &record.Storage{Ref: orphan.Ref, ID: orphan.Storage, Volumes: volumes, Released: &record.RetainedState{At: now}})
	}
}
