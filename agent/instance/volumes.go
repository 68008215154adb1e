package instance

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// computeStorageRecord returns the storage record with the plan's volumes
// added, or stored itself if that has them already. It never removes a volume.
func computeStorageRecord(in *planInput, stored *record.Storage, plan *record.Plan) *record.Storage {
	inst := in.inst
	var declared map[string]model.Volume
	var replicaCount int
	switch {
	case plan.Target != nil && !plan.Stopped && !inst.Deleting:
		declared, replicaCount = plan.Target.Workload.Volumes, plan.ExpectedReplicaCount()
	case stored == nil && in.observed.Observation != nil && (plan.Target == nil || inst.Adopted != 0):
		// A restore has lost the record. Without one, a deletion would leave unlisted volumes.
		declared, replicaCount = inst.Request.Volumes, inst.Request.Replicas
	}
	if len(declared) == 0 {
		return stored
	}
	next := &record.Storage{Ref: inst.Ref, ID: inst.Storage, Volumes: map[string]record.Volume{}}
	isSameStorage := stored != nil && stored.ID == inst.Storage
	if isSameStorage {
		maps.Copy(next.Volumes, stored.Volumes)
	}
	for name, spec := range declared {
		volume := next.Volumes[name]
		volume.Class, volume.SizeMB, volume.Copies = spec.Class, max(volume.SizeMB, spec.SizeMB), max(volume.Copies, 1)
		if spec.Class == model.VolumeLocal {
			volume.Copies = max(volume.Copies, replicaCount)
		}
		volume.Used = volume.Used || plan.Target != nil && in.countReady(plan.Target.WorkloadVersion) > 0
		next.Volumes[name] = volume
	}
	if isSameStorage && stored.Released == nil && len(stored.PreviousSecrets) == 0 && maps.Equal(next.Volumes, stored.Volumes) {
		return stored
	}
	return next
}

// listUsedVolumes returns the names of the instance's volumes that may hold data.
func listUsedVolumes(records instanceRecords) (names []string) {
	for name, volume := range record.ValueOrZero(records.storage).Volumes {
		if volume.Used && records.storage.ID == records.inst.Storage {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// releaseStorage returns the storage record that a deleted instance leaves. It
// has the latest secrets, so that a rotation which has not run yet is not undone.
func releaseStorage(records instanceRecords, in *planInput) *record.Storage {
	storage, latest := *records.storage, records.inst.Secrets
	storage.Released = &record.RetainedState{At: in.now, ImmutableOptions: records.inst.ImmutableOptions, Secrets: latest}
	if serving := records.plan.ServingRevision(); serving != nil && in.storeFormat >= 2 {
		storage.PreviousSecrets = maps.Clone(serving.Secrets)
		maps.DeleteFunc(storage.PreviousSecrets, func(name string, previous record.Secret) bool { return previous.SameVersion(latest[name]) })
	}
	return &storage
}

// renderWithPreviousSecrets returns the instance's workload with the secrets
// that its volumes last ran with, or nil if those are its own.
func (r *reconciliation) renderWithPreviousSecrets() *record.WorkloadRevision {
	previous := record.ValueOrZero(r.records.storage).PreviousSecrets
	if len(previous) == 0 {
		return nil
	}
	inst := *r.records.inst
	inst.Secrets = map[string]record.Secret{}
	maps.Copy(inst.Secrets, r.records.inst.Secrets)
	maps.Copy(inst.Secrets, previous)
	revision, _ := r.render(&inst) // With no fallback, a failed start is only reported.
	return revision
}

// purgeMarkedVolumes destroys the volumes whose Purge is set, and reports
// whether it got as far as writing the storage record.
func (r *reconciliation) purgeMarkedVolumes(ctx context.Context) (bool, error) {
	var names []string
	for name, volume := range record.ValueOrZero(r.records.storage).Volumes {
		if volume.Purge {
			names = append(names, name)
		}
	}
	if len(names) == 0 || !r.canCallDriver() || r.purgeVolumes(ctx, names) != nil {
		return false, nil
	}
	remaining := *r.records.storage
	remaining.Volumes = maps.Clone(remaining.Volumes)
	maps.DeleteFunc(remaining.Volumes, func(_ string, volume record.Volume) bool { return volume.Purge })
	return true, r.write(ctx, 0, func(tx *store.Txn) {
		if len(remaining.Volumes) == 0 {
			record.Storages.Delete(tx, r.key)
		} else {
			record.Storages.Put(tx, r.key, &remaining)
		}
	})
}

// getPendingPurge returns why w cannot run yet, if it has a volume that is being destroyed.
func (r *reconciliation) getPendingPurge(w *model.Workload) record.Reason {
	for name, volume := range record.ValueOrZero(r.records.storage).Volumes {
		if _, isMounted := w.Volumes[name]; isMounted && volume.Purge {
			return record.Reason{Code: model.ReasonVolumeInUse, Message: fmt.Sprintf("the earlier volume %s is still being deleted", name)}
		}
	}
	return record.Reason{}
}
