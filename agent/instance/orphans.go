package instance

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/agent/location"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// reconcileOrphans handles the deployments that have this instance key and no
// instance record. One with a tombstone is removed. Any other is only recorded
// as an orphan, since a missing record may be the result of a restore.
func (r *reconciliation) reconcileOrphans(ctx context.Context) error {
	for _, observed := range r.observations {
		switch {
		case r.records.inst != nil && r.records.inst.ID == observed.ID:
		case record.Tombstones.Get(r.state, observed.ID) != nil:
			if r.canCallDriver() {
				_ = r.removeDeployment(ctx, observed.ID) // A failure is logged and retried.
			}
		case record.Orphans.Get(r.state, observed.ID) == nil:
			orphan := record.Orphan{Ref: observed.Owner, ID: observed.ID, Storage: observed.Storage, Since: time.Now().UTC()}
			err := r.write(ctx, 0, func(tx *store.Txn) {
				record.Orphans.Put(tx, observed.ID, &orphan)
				tx.AdvanceRevision(observed.Serial)
			})
			if err != nil {
				return err
			}
			r.cfg.Log.Warn("deployment has no instance record; recorded it as an orphan and left it running",
				zap.String("instance", r.key), zap.String("deployment", observed.ID))
		}
	}
	return nil
}

// getStorageConflict returns why the instance cannot run while another deployment has its volumes.
func (r *reconciliation) getStorageConflict(other location.TimedObservation) record.Reason {
	if record.Tombstones.Get(r.state, other.ID) != nil {
		return record.Reason{Code: model.ReasonPreviousTerminating, Message: "an earlier workload with its volumes is being removed"}
	}
	return record.Reason{
		Code:    model.ReasonVolumeInUse,
		Message: fmt.Sprintf("orphan %s has its volumes; an admin can remove it with `regent orphans delete %[1]s`", other.ID),
	}
}
