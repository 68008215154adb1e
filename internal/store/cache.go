package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/regent-cp/regent/internal/clock"
)

// While only this controller commits, and continuously, each commit confirms its cache. watchHead then pauses for
// busyWatchPause after a batch of busyBatchWrites or more, to reduce the back end's load.
const (
	busyBatchWrites = 4
	busyWatchPause  = 10 * time.Millisecond
)

// recentCommit is the id, parent and changed keys of a commit that the cache has applied.
type recentCommit struct {
	commit, parent string
	keys           []string
}

// WaitForChange waits for a state other than after, and returns the keys that differ, in
// order; there may be none. Use Table.Match on them. The cost follows the size
// of the change, unless the caller is far behind or the store was reloaded.
// With a nil after, WaitForChange waits for the first load and returns no keys.
func (s *Store) WaitForChange(ctx context.Context, after *State) (now *State, changedKeys []string, err error) {
	for {
		s.mu.Lock()
		now, changed := s.CachedState(), s.changed
		s.mu.Unlock()
		if now != nil && after == nil {
			return now, nil, nil
		}
		if now != nil && now.head.Commit != after.head.Commit {
			keys := now.listChangedSince(after)
			slices.Sort(keys)
			return now, slices.Compact(keys), nil
		}
		select {
		case <-changed:
		case <-s.stopped:
			return nil, nil, newUnavailableError(errStopped)
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
}

// listKeysBetween walks the recent commits from the later head back to the earlier.
func (s *Store) listKeysBetween(from, to head) (keys []string, known bool) {
	if from.Sequence > to.Sequence {
		from, to = to, from
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for commit, n := to.Commit, to.Sequence; commit != from.Commit; n-- {
		r := &s.recentCommits[n%JournalLength]
		if r.commit != commit || n == from.Sequence {
			return nil, false
		}
		keys, commit = append(keys, r.keys...), r.parent
	}
	return keys, true
}

// applyJournalEntry applies next if its parent is the cached commit, and otherwise ignores it. records is the
// resulting tree, or nil to compute it. The caller holds mu.
func (s *Store) applyJournalEntry(next journalEntry, records *tree) {
	now := s.CachedState()
	if now == nil || next.head.Parent != now.head.Commit {
		return
	}
	if records == nil {
		records = now.records.Copy()
		next.applyTo(records)
	}
	s.recentCommits[next.head.Sequence%JournalLength] = recentCommit{next.head.Commit, next.head.Parent, next.listChangedKeys()}
	s.publishState(&State{head: next.head, records: records, store: s})
}

// publishState replaces the cached state, and wakes its watchers. The caller holds mu.
func (s *Store) publishState(state *State) {
	s.state.Store(state)
	s.headVersion = 0
	if s.term != nil && s.term.id != state.head.Term {
		s.term.cancel(ErrNotLeader)
	}
	close(s.changed)
	s.changed = make(chan struct{})
}

// hasAppliedCommit reports whether the cache has applied a commit. The caller hasAppliedCommit mu.
func (s *Store) hasAppliedCommit(h head) bool {
	return s.CachedState().head.Commit == h.Commit || s.recentCommits[h.Sequence%JournalLength].commit == h.Commit
}

// confirmHead reports whether the cache is at or past h, which was read from the back end while the cache was at
// known or later. A head below known is a stale response or a restored store, and confirms nothing.
func (s *Store) confirmHead(known *State, h head) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.loading || known == nil || h.Sequence < known.head.Sequence {
		return false
	}
	if s.lastSentBatch != nil && s.lastSentBatch.head.Commit == h.Commit {
		s.applyJournalEntry(s.lastSentBatch.journalEntry, s.lastSentBatch.records)
	}
	if s.CachedState().head.Commit == h.Commit {
		s.headVersion = h.version
	}
	return s.hasAppliedCommit(h)
}

// syncToHead advances the cache at least to the head that read returns.
func (s *Store) syncToHead(ctx context.Context, read func(context.Context) (Pair, error)) error {
	start, known := time.Now(), s.CachedState()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	pair, err := read(ctx)
	var h head
	if err == nil {
		h, err = parseHead(pair)
	}
	if known == nil && errors.Is(err, errHeadMissing) {
		err = nil // The first load is about to seed it.
	}
	if err != nil {
		s.recordFailure(start, err)
		return err
	}
	if s.confirmHead(known, h) {
		s.recordSuccess()
		return nil
	}
	return s.syncJournal(ctx, func() bool { return s.confirmHead(known, h) })
}

func (s *Store) readHead(ctx context.Context) (Pair, error) { return s.backend.Get(ctx, headKey) }

// syncJournal applies the journal up to the current head, or requests a reload. It reads nothing if done, which may
// be nil, returns true once syncSemaphore is acquired. The first read shares a transaction with first.
func (s *Store) syncJournal(ctx context.Context, done func() bool, first ...Op) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	select {
	case s.syncSemaphore <- struct{}{}:
		defer func() { <-s.syncSemaphore }()
	case <-ctx.Done():
		return errReloading
	}
	var targetSequence uint64
	for count := uint64(3); ; first = nil {
		if err := s.waitForLoad(ctx); err != nil {
			return err
		}
		if done != nil && done() {
			return nil
		}
		start, from := time.Now(), s.CachedState()
		t, err := s.readJournalTail(ctx, from.head, count, first...)
		if err != nil {
			s.recordFailure(start, err)
			return err
		}
		if t.discontinuous {
			// This controller's own commits may have advanced the cache, and truncated the entries after from.
			if s.CachedState() == from {
				s.requestReload()
			}
			targetSequence = 0
			continue
		}
		reached := s.applyJournalTail(from, t)
		if targetSequence == 0 {
			targetSequence = t.head.Sequence
		}
		if reached >= targetSequence {
			s.recordSuccess()
			return nil
		}
		count = t.head.Sequence - reached + 3
	}
}

// applyJournalTail applies t, and returns the sequence number that the cache has reached.
func (s *Store) applyJournalTail(from *State, t journalTail) uint64 {
	s.mu.Lock()
	s.tickets = t.tickets
	for _, next := range t.entries {
		s.applyJournalEntry(next, nil)
	}
	s.mu.Unlock()
	s.confirmHead(from, t.head)
	return from.head.Sequence + uint64(len(t.entries))
}

// watchHead keeps the cache current without reads, and detects that a failing back end has recovered.
func (s *Store) watchHead(ctx context.Context) error {
	var pausedAfter *batch
	for ctx.Err() == nil {
		s.mu.Lock()
		version := s.headVersion
		busy := s.lastSentBatch != nil && s.lastSentBatch != pausedAfter && len(s.lastSentBatch.writes) >= busyBatchWrites && len(s.tickets) == 0
		pausedAfter = s.lastSentBatch
		s.mu.Unlock()
		if busy && clock.Sleep(ctx, busyWatchPause) {
			continue
		}
		read := func(ctx context.Context) (Pair, error) { return s.backend.Wait(ctx, headKey, version) }
		if s.lastFailure.Load() != nil {
			read = s.readHead
		}
		if err := s.syncToHead(ctx, read); errors.Is(err, ErrNewerFormat) {
			return err
		} else if err != nil {
			clock.Sleep(ctx, retryInterval)
		}
	}
	return nil
}
