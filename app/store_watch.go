package app

import (
	"cmp"
	"context"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
)

// waitForState returns the first state for which predicate is true, or nil if ctx is cancelled or the store stops.
func (c *controller) waitForState(ctx context.Context, predicate func(*store.State) bool) (match *store.State) {
	// controller.run reports the error of a stopped store.
	_ = reconcile.Watch(ctx, c.store, nil, func(change reconcile.Change) error {
		if !predicate(change.Current) {
			return nil
		}
		match = change.Current
		return reconcile.ErrStopWatch
	})
	return match
}

// watchSettingsAndKey applies the stored log level, and reports whether the secrets key decrypts the store, until ctx is cancelled.
func (c *controller) watchSettingsAndKey(ctx context.Context) {
	// controller.run reports the error of a stopped store.
	_ = reconcile.Watch(ctx, c.store, nil, func(change reconcile.Change) error {
		c.settings.apply(record.ValueOrZero(record.LiveSettings.Get(change.Current, "")).Tuning)
		if err := c.keys.Check(change.Current); c.member.reportProblem(problemSecretsKey, err) && err != nil {
			c.log.Error("secrets key check failed; this controller will not lead or serve secrets",
				zap.String("secrets_key_file", c.config.SecretsKeyFile), zap.Error(err))
		}
		return nil
	})
}

// checkState fails if state belongs to an unexpected cluster, or if the secrets key does not decrypt it.
// The controller then neither leads nor reports readiness.
func (c *controller) checkState(state *store.State) error {
	return cmp.Or(c.checkClusterID(state), c.keys.Check(state))
}

func (c *controller) isStateValid(state *store.State) bool { return c.checkState(state) == nil }

// withValidState blocks until checkState passes, and returns a context that is cancelled
// when it fails again, as it does when the other controllers rotate the secrets key.
func (c *controller) withValidState(ctx context.Context) (context.Context, context.CancelFunc) {
	c.waitForState(ctx, c.isStateValid)
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		if state := c.waitForState(ctx, func(state *store.State) bool { return !c.isStateValid(state) }); state != nil {
			cancel(c.checkState(state))
		}
	}()
	return ctx, func() { cancel(nil) }
}

// syncKeys wraps the store's data keys with the keys in secrets_key_file, which rotates the secrets key. It retries until that succeeds.
func (c *controller) syncKeys(ctx context.Context) {
	var backoff reconcile.Backoff
	for c.waitForState(ctx, c.isStateValid) != nil {
		if c.keys.Sync(ctx, c.store) == nil || !clock.Sleep(ctx, backoff.NextDelay(reconcile.DefaultBackoff)) {
			return
		}
	}
}
