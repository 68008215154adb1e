package reconcile

import (
	"context"
	"errors"

	"github.com/regent-cp/regent/internal/store"
)

// ErrStopWatch, returned by a handler, makes Watch return nil.
var ErrStopWatch = errors.New("stop the watch")

// Change is the effect of one or more commits.
type Change struct {
	Previous, Current *store.State
	// Keys holds the store keys that differ, sorted. Use Table.Match on them.
	Keys []string
}

// Watch calls handle for each change of the store after since. Commits that
// arrive during a call are merged into the next. With a nil since, the first
// call has the first loaded state, no Previous and no Keys.
//
// Watch returns nil when ctx is cancelled, and otherwise the error of handle or of a stopped store.
func Watch(ctx context.Context, s *store.Store, since *store.State, handle func(Change) error) error {
	for {
		current, keys, err := s.WaitForChange(ctx, since)
		if err == nil && ctx.Err() == nil {
			err = handle(Change{Previous: since, Current: current, Keys: keys})
		}
		switch {
		case ctx.Err() != nil, errors.Is(err, ErrStopWatch):
			return nil
		case err != nil:
			return err
		}
		since = current
	}
}
