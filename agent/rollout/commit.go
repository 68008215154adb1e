package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
)

const (
	maxConcurrentWrites = 4
	// maxBatchBytes keeps a rollout's queued writes within one commit, so that they do not delay tenants' requests.
	maxBatchBytes = store.MaxBytes / maxConcurrentWrites
)

var (
	errStaleRead   = errors.New("the rollout's records changed during the step")
	errRepinFailed = errors.New("an instance no longer passes validation on the target revision")
)

// pinWrite is an instance's record, and its replacement on the target pin.
type pinWrite struct{ from, to *record.Instance }

// commitStep stores a step. The pins of the instances that take a slot are
// updated in the same write as the record that lists them, so a new leader knows of each.
func (c *controller) commitStep(ctx context.Context, state *store.State, step rolloutStep) error {
	if err := c.commitBulk(ctx, state, step.bulk); err != nil {
		return err
	}
	existing := record.Rollouts.Get(state, c.family)
	// Creating or deleting an instance changes only this count, which is not worth a write.
	stored := record.ValueOrZero(existing)
	stored.Updated = step.rollout.Updated
	if len(step.monitored) == 0 && reflect.DeepEqual(stored, step.rollout) {
		return nil
	}
	pins := make([]pinWrite, len(step.monitored))
	for i, key := range step.monitored {
		var err error
		if pins[i], err = c.preparePinWrite(state, key, true); err != nil {
			return err
		}
	}
	if err := c.write(ctx, state, pins, &step.rollout); err != nil {
		return err
	}
	if existing != nil && existing.State != step.rollout.State {
		c.log.Info("rollout "+string(step.rollout.State), zap.Uint64("family_revision", c.target.Family), zap.String("reason", step.rollout.Reason))
	}
	return nil
}

// commitBulk updates the pins of unmonitored instances, in batches of at most batchSize records and about maxBatchBytes.
func (c *controller) commitBulk(ctx context.Context, state *store.State, keys []string) error {
	writes, writesCtx := errgroup.WithContext(ctx)
	writes.SetLimit(maxConcurrentWrites)
	for len(keys) > 0 && writesCtx.Err() == nil {
		var batch []pinWrite
		for size := 0; len(keys) > 0 && len(batch) < c.batchSize && size < maxBatchBytes; keys = keys[1:] {
			pin, err := c.preparePinWrite(state, keys[0], false)
			if err != nil {
				return errors.Join(err, writes.Wait())
			}
			batch, size = append(batch, pin), size+pin.to.EstimateSize()
		}
		writes.Go(func() error { return c.write(writesCtx, state, batch, nil) })
	}
	return cmp.Or(writes.Wait(), ctx.Err())
}

func (c *controller) preparePinWrite(state *store.State, key string, isMonitored bool) (pinWrite, error) {
	update := c.outdated[key]
	to, err := c.cfg.Repinner.Repin(state, update.from, c.target)
	switch {
	case err != nil:
		return pinWrite{}, fmt.Errorf("%w: %s: %w", errRepinFailed, key, err)
	case isMonitored:
		to.RolloutRevision = to.Revision
	case update.isSameWorkload && update.class == classNoRestart:
		// It keeps the workload of its last monitored update, which may still be reverted.
	default:
		to.RolloutRevision = 0
	}
	return pinWrite{update.from, to}, nil
}

// write stores pins and, unless it is nil, rollout. It fails with errStaleRead if a record differs from that in state.
func (c *controller) write(ctx context.Context, state *store.State, pins []pinWrite, rollout *record.Rollout) error {
	family, existing := record.Families.Get(state, c.family), record.Rollouts.Get(state, c.family)
	return c.cfg.Term.Write(ctx, func(tx *store.Txn) error {
		if record.Families.Get(tx, c.family) != family || record.GetLatestPin(tx, family) != c.target || record.Rollouts.Get(tx, c.family) != existing {
			return errStaleRead
		}
		for _, pin := range pins {
			key := pin.from.Key()
			if record.Instances.Get(tx, key) != pin.from {
				return errStaleRead
			}
			if err := c.cfg.Repinner.CheckRepinQuota(tx, pin.from, pin.to); err != nil {
				return fmt.Errorf("%w: %s: %w", errRepinFailed, key, err)
			}
			record.Instances.Put(tx, key, pin.to)
		}
		if rollout != nil {
			record.Rollouts.Put(tx, c.family, rollout)
		}
		return nil
	})
}
