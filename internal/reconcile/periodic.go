package reconcile

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/clock"
)

// Periodic is a Runnable that calls Do after each interval. An error is logged, and does not stop it.
type Periodic struct {
	// Operation names the task in the log.
	Operation   string
	GetInterval func() time.Duration
	Do          func(ctx context.Context) error
	Log         *zap.Logger
}

// Run implements Runnable.
func (p Periodic) Run(ctx context.Context) error {
	for clock.Sleep(ctx, p.GetInterval()) {
		if err := p.Do(ctx); err != nil && ctx.Err() == nil {
			p.Log.Warn("periodic task failed", zap.String("operation", p.Operation), zap.Duration("retry_in", p.GetInterval()), zap.Error(err))
		}
	}
	return nil
}
