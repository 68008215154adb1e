package instance

import (
	"context"
	"maps"
	"slices"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
)

// reconcileDeletion removes the deployment, then the volumes if they are to be purged, then the records.
func (r *reconciliation) reconcileDeletion(ctx context.Context) error {
	input, inst, storage := r.readObservedInput(), r.records.inst, r.records.storage
	mayBeDeployed := r.records.plan != nil || inst.Adopted != 0 || input.observed.Observation != nil
	shouldPurge := inst.Purge && storage != nil
	if mayBeDeployed || shouldPurge {
		if !r.isSynced() {
			return nil
		}
		if r.canCallDriver() {
			input.driverError = r.removeDeployment(ctx, inst.ID)
		}
		isRemoved := r.canCallDriver() && input.driverError == nil && input.observed.Observation == nil
		if isRemoved && shouldPurge {
			input.driverError = r.purgeVolumes(ctx, slices.Collect(maps.Keys(storage.Volumes)))
		}
		if !isRemoved || input.driverError != nil {
			return r.save(ctx, &planner{input: input, plan: record.ValueOrZero(r.records.plan)})
		}
	}

	err := r.write(ctx, 0, func(tx *store.Txn) {
		record.Instances.Delete(tx, r.key)
		record.Plans.Delete(tx, r.key)
		record.Statuses.Delete(tx, r.key)
		record.Suspensions.Delete(tx, r.key)
		record.Events.DeletePrefix(tx, inst.ID+"/")
		record.History.DeletePrefix(tx, inst.ID+"/")
		record.Profiles.Delete(tx, inst.ID)
		record.Tombstones.Put(tx, inst.ID, &record.Tombstone{Ref: inst.Ref, At: input.now})
		if shouldPurge {
			record.Storages.Delete(tx, r.key)
		} else if storage != nil {
			record.Storages.Put(tx, r.key, releaseStorage(r.records, input))
		}
	})
	if err == nil {
		r.cfg.Log.Info("deleted", zap.String("instance", r.key), zap.Bool("purged", shouldPurge))
	}
	return err
}
