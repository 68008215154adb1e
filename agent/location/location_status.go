package location

import (
	"context"
	"reflect"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
)

func (c *Controller) requestStatusUpdate() { c.statusQueue.Add(c.cfg.Name, reconcile.PriorityHigh) }

// updateLocationStatus stores the location's record, and deletes the records of orphans that no longer exist.
func (c *Controller) updateLocationStatus(ctx context.Context, name string) (time.Time, error) {
	state := c.cfg.Store.CachedState()
	stored := record.ValueOrZero(record.Locations.Get(state, name))
	status := c.cache.computeLocationStatus(stored)
	if state.Format() < 2 {
		status.Capabilities = nil
	}
	if err := putIfChanged(ctx, c.cfg.Term, name, stored, status); err != nil {
		return time.Time{}, err
	}
	var absent []string
	for id, orphan := range record.Orphans.Scan(state, "") {
		if orphan.Location == name && c.cache.isAbsent(id) {
			absent = append(absent, id)
		}
	}
	return time.Time{}, record.Orphans.DeleteAll(ctx, c.cfg.Term, absent)
}

// MarkUnconfigured returns a task that marks each stored location which is not
// in configured as unreachable, so that its instances read as unknown. It stops nothing.
func MarkUnconfigured(s *store.Store, term *store.Term, configured []string, log *zap.Logger) reconcile.Runnable {
	queue := reconcile.NewQueue(reconcile.QueueConfig{
		Reconcile: func(ctx context.Context, name string) (time.Time, error) {
			stored := record.ValueOrZero(record.Locations.Get(s.CachedState(), name))
			status := record.Location{Reason: "the location is not in the leader's config", Traits: stored.Traits, Capabilities: stored.Capabilities}
			return time.Time{}, putIfChanged(ctx, term, name, stored, status)
		},
		KeyName: "location", Log: log,
	})
	for name := range record.Locations.Keys(s.CachedState(), "") {
		if !slices.Contains(configured, name) {
			queue.Add(name, reconcile.PriorityHigh)
		}
	}
	return queue
}

func putIfChanged(ctx context.Context, term *store.Term, name string, stored, status record.Location) error {
	if reflect.DeepEqual(stored, status) {
		return nil
	}
	return term.Write(ctx, func(tx *store.Txn) error {
		record.Locations.Put(tx, name, &status)
		return nil
	})
}
