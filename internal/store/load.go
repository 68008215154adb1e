package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/clock"
)

// revisionJump is added to the revision after a restore, to exceed commits that only other controllers saw.
const revisionJump = 1_000_000

func (s *Store) requestReload() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.loading {
		s.loading = true
		s.reloadRequested.Notify()
	}
}

// waitForLoad blocks while a load is in progress.
func (s *Store) waitForLoad(ctx context.Context) error {
	for {
		s.mu.Lock()
		loading, changed := s.loading, s.changed
		s.mu.Unlock()
		if !loading {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			if f := s.lastFailure.Load(); f != nil {
				return f.err
			}
			return errReloading
		}
	}
}

func (s *Store) runLoads(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.reloadRequested:
		}
		for {
			start := time.Now()
			err := s.loadState(ctx)
			if err == nil {
				break
			}
			if errors.Is(err, ErrNewerFormat) {
				return err
			}
			s.recordFailure(start, err)
			// A load is expensive, so the retry delay grows with the duration of the failed attempt.
			if !clock.Sleep(ctx, retryInterval+min(4*time.Since(start), time.Second)) {
				return nil
			}
		}
	}
}

// loadState replaces the cache with the stored state.
func (s *Store) loadState(ctx context.Context) error {
	from, err := s.readOrCreateHead(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout)
	defer cancel()
	state, err := s.readState(ctx, from)
	if err != nil {
		return err
	}
	if state, err = s.mergeRollback(ctx, state); errors.Is(err, ErrConflict) {
		return errReloading
	} else if err != nil {
		return err
	}
	s.installState(state)
	s.recordSuccess()
	s.metrics.loads.Inc()
	return nil
}

// readState replays the journal up to h. Its entries are retained until a whole compaction cycle has completed, which
// takes far longer than a load.
func (s *Store) readState(ctx context.Context, h head) (*State, error) {
	journal, err := s.readJournal(ctx, h.Journal.Base, h)
	if err != nil {
		return nil, err
	}
	state := &State{head: h, records: replayJournal(journal, s.CachedState()), store: s}
	return state, s.checkState(state)
}

// replayJournal returns the records after all of journal. A value that old also has keeps its pointer.
func replayJournal(journal []journalEntry, old *State) *tree {
	records := newTree()
	for _, next := range journal {
		for _, e := range slices.Concat(next.changes, next.rewritten) {
			applyChange(records, old.reuseValue(e))
		}
	}
	return records
}

// installState replaces the cached state with a loaded one.
func (s *Store) installState(state *State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.CachedState(); old != nil {
		s.handleHistoryChange(old.head, state.head)
	}
	s.loading, s.tickets = false, nil
	clear(s.recentCommits[:])
	s.publishState(state)
	s.headVersion = state.head.version
}

// handleHistoryChange ends the term and raises lowerBounds if now is a rollback or another cluster. The caller holds
// mu.
func (s *Store) handleHistoryChange(old, now head) {
	switch {
	case now.Commit == old.Commit:
		return
	case now.Cluster != old.Cluster:
		s.log.Warn("the store's cluster id changed; the previous cluster's workloads are no longer managed",
			zap.String("old", old.Cluster), zap.String("new", now.Cluster))
	case isRollback(old, now):
		s.log.Warn("the store was rolled back to an earlier revision; ending the current term", zap.Uint64("from_revision", old.Revision), zap.Uint64("to_revision", now.Revision))
		s.lowerBounds.revision = max(s.lowerBounds.revision, old.Revision+revisionJump)
	default:
		s.log.Info("reloaded the store", zap.Uint64("from_revision", old.Revision), zap.Uint64("to_revision", now.Revision))
		return
	}
	s.lowerBounds.epoch = max(s.lowerBounds.epoch, old.Epoch)
	if s.term != nil {
		s.term.cancel(errRestored)
	}
}
