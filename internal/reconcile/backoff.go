package reconcile

import (
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/regent-cp/regent/model"
)

// DefaultBackoff limits the delay before a failed watch or store write is retried.
var DefaultBackoff = model.Backoff{Min: model.Duration(50 * time.Millisecond), Max: model.Duration(2 * time.Second)}

// Backoff is the retry state of one operation. The zero value has had no failure.
type Backoff struct{ exponential backoff.ExponentialBackOff }

// NextDelay records a failure and returns the delay before the next attempt. It
// doubles from limits.Min to limits.Max, less a random jitter of up to 25%.
func (b *Backoff) NextDelay(limits model.Backoff) time.Duration {
	// The library's jitter is symmetric, and 7/8 ± 1/8 never exceeds the limit.
	e := &b.exponential
	e.MaxInterval = time.Duration(limits.Max) / 8 * 7
	e.InitialInterval = min(time.Duration(limits.Min)/8*7, e.MaxInterval)
	e.Multiplier, e.RandomizationFactor = 2, 1.0/7
	return e.NextBackOff()
}
