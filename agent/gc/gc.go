// Package gc deletes expired tombstones, and the revisions of families and
// location values that no pin names.
package gc

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
)

const (
	tombstoneTTL       = 24 * time.Hour
	collectionInterval = 10 * time.Minute
)

// Config holds the dependencies of the controller.
type Config struct {
	Store *store.Store
	Term  *store.Term
	Log   *zap.Logger
}

// NewController returns a task that collects garbage every collectionInterval.
func NewController(cfg Config) reconcile.Runnable {
	return reconcile.Periodic{
		Operation:   "collect garbage",
		GetInterval: func() time.Duration { return collectionInterval },
		Do: func(ctx context.Context) error {
			return collectGarbage(ctx, cfg.Term, cfg.Store.CachedState(), time.Now())
		},
		Log: cfg.Log,
	}
}

// collectGarbage needs no precondition on its writes: a new pin is always a
// latest revision or a rollout's, so a revision that is unused in state stays unused.
func collectGarbage(ctx context.Context, term *store.Term, state *store.State, now time.Time) error {
	var expired []string
	for id, tombstone := range record.Tombstones.Scan(state, "") {
		if now.Sub(tombstone.At) > tombstoneTTL {
			expired = append(expired, id)
		}
	}

	used := map[string]bool{record.RevisionKey("", record.ValueOrZero(record.LiveSettings.Get(state, "")).Values): true}
	markUsed := func(family string, pin record.Pin) {
		used[record.RevisionKey(family, pin.Family)] = true
		used[record.RevisionKey("", pin.Values)] = true
	}
	for name, family := range record.Families.Scan(state, "") {
		markUsed(name, record.GetLatestPin(state, family))
	}
	for name, rollout := range record.Rollouts.Scan(state, "") {
		markUsed(name, rollout.Target)
		markUsed(name, rollout.LastGoodPin)
	}
	for _, inst := range record.Instances.Scan(state, "") {
		markUsed(inst.Family, inst.Pin)
	}
	isUsed := func(key string) bool { return used[key] }

	return errors.Join(
		record.Tombstones.DeleteAll(ctx, term, expired),
		record.FamilyRevisions.DeleteAll(ctx, term, slices.DeleteFunc(slices.Collect(record.FamilyRevisions.Keys(state, "")), isUsed)),
		record.ValueRevisions.DeleteAll(ctx, term, slices.DeleteFunc(slices.Collect(record.ValueRevisions.Keys(state, "")), isUsed)),
	)
}
