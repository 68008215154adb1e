package store

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/regent-cp/regent/model"
)

// MaxQueue is the capacity of a controller's write queue. leaderQueueReserve of it is reserved for fenced writes, so
// that users' writes cannot starve the leader.
const (
	MaxQueue           = 4096
	leaderQueueReserve = 512
)

// maxBatchWrites limits the writes in one commit, none of which returns before it.
const maxBatchWrites = 256

var (
	errAbandoned        = errors.New("the write was cancelled by its caller")
	errOutcomeTruncated = errors.New("this controller fell too far behind to tell whether the write was made")
)

// writeRequest is one call of Write.
type writeRequest struct {
	fn   func(*Txn) error
	term *Term
	// internal marks the store's own writes.
	internal bool
	done     chan error

	// mu guards abandoned, so that fn never runs after the caller has returned.
	mu        sync.Mutex
	abandoned bool

	// result is the error from the latest run of fn.
	result error
	// cacheVerified is true once the cache has been synced with the head after the write was enqueued.
	cacheVerified bool
}

func (w *writeRequest) run(tx *Txn) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.abandoned {
		return errAbandoned
	}
	if w.term != nil {
		if err := w.term.checkFencing(tx.head, w.internal); err != nil {
			return err
		}
	}
	return w.fn(tx)
}

// Write runs fn on the latest state and commits its changes, unless it returns
// an error. It is serializable, and the cache shows the changes on return.
//
// fn may run several times, but never after Write has returned; only the last run takes effect. It blocks all other
// writes, so it must be fast and must not call the store. After CodeUnavailable the outcome is unknown.
func (s *Store) Write(ctx context.Context, fn func(*Txn) error) error {
	return s.submitWrite(ctx, &writeRequest{fn: fn})
}

// enqueueWrite checks the queue length and enqueues under one lock, so that a burst cannot exceed the limit.
func (s *Store) enqueueWrite(w *writeRequest) error {
	limit := MaxQueue
	if w.term == nil {
		limit -= leaderQueueReserve
	}
	s.enqueueMu.Lock()
	defer s.enqueueMu.Unlock()
	if len(s.writeQueue) >= limit {
		s.metrics.shed.Inc()
		return model.Errorf(model.CodeBusy, "too many writes are waiting (limit %d); try again shortly", limit)
	}
	s.writeQueue <- w
	return nil
}

func (s *Store) submitWrite(ctx context.Context, w *writeRequest) error {
	if err := s.checkCircuitBreaker(); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return newUnavailableError(err)
	}
	w.done = make(chan error, 1)
	err := s.enqueueWrite(w)
	if err != nil {
		return err
	}
	select {
	case err = <-w.done:
		return err
	case <-s.stopped:
		err = errStopped
	case <-ctx.Done():
		err = ctx.Err()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.abandoned = true
	return newUnavailableError(err)
}

// committer is the state of the group commit goroutine.
type committer struct {
	*Store
	pending []*writeRequest
	window  batchWindow
	// conflictCount counts consecutive commits that failed with ErrConflict.
	conflictCount int
	// hasTicket is true if this controller may have a key under ticketPrefix.
	hasTicket bool
}

func (s *Store) runGroupCommit(ctx context.Context) {
	c := &committer{Store: s}
	for ctx.Err() == nil {
		if len(c.pending) == 0 {
			c.cancelTicket(ctx)
			select {
			case w := <-s.writeQueue:
				c.pending = append(c.pending, w)
			case <-ctx.Done():
				return
			}
		}
		if err := c.commitNextBatch(ctx); err != nil {
			c.drainQueue()
			c.completeWrites(len(c.pending), func(*writeRequest) error { return newUnavailableError(err) })
		}
	}
}

func (c *committer) drainQueue() {
	for len(c.pending) < maxBatchWrites && len(c.writeQueue) > 0 {
		c.pending = append(c.pending, <-c.writeQueue)
	}
}

// completeWrites sends the first n pending writes their results, and removes them.
func (c *committer) completeWrites(n int, result func(*writeRequest) error) {
	for _, w := range c.pending[:n] {
		w.done <- result(w)
	}
	c.pending = slices.Delete(c.pending, 0, n)
}

// commitNextBatch makes one commit attempt. An error fails every pending write.
func (c *committer) commitNextBatch(ctx context.Context) error {
	if f := c.lastFailure.Load(); f != nil && c.checkCircuitBreaker() != nil {
		return f.err
	}
	expiredWriter, err := c.waitForTicket(ctx)
	if err != nil {
		return err
	}
	b, version := c.beginBatch()
	if b == nil {
		return c.syncJournal(ctx, nil)
	}
	c.fillBatch(b)
	switch {
	case b.dirty:
		if committed, err := c.commitBatch(ctx, b, version, expiredWriter); !committed {
			return err
		}
	case slices.ContainsFunc(b.writes, func(w *writeRequest) bool { return !w.cacheVerified }):
		// Without a commit, no compare-and-swap would detect a stale cache.
		if err := c.syncToHead(ctx, c.readHead); err != nil {
			return err
		}
		if c.CachedState().head.Commit != b.head.Parent {
			for _, w := range c.pending {
				w.cacheVerified = true
			}
			return nil
		}
	}
	c.window = newBatchWindow(len(c.pending)+len(c.writeQueue), writeDelayPerCaller)
	c.completeWrites(len(b.writes), func(w *writeRequest) error { return w.result })
	return nil
}

// fillBatch runs the pending writes, and those that arrive meanwhile, until b is full.
func (c *committer) fillBatch(b *batch) {
	for i := 0; i < len(c.pending) || c.dequeueWrite(); i++ {
		if !b.addWrite(c.pending[i]) {
			return
		}
	}
}

// dequeueWrite moves one write from writeQueue to pending, and reports whether it did.
func (c *committer) dequeueWrite() bool {
	// New writes would need another read barrier, and could starve those that have passed one.
	if c.pending[0].cacheVerified || len(c.pending) >= maxBatchWrites {
		return false
	}
	if len(c.writeQueue) > 0 {
		c.pending = append(c.pending, <-c.writeQueue)
		return true
	}
	w, ok := waitForRequest(c.window, len(c.pending), c.writeQueue)
	if ok {
		c.pending = append(c.pending, w)
	}
	return ok
}

// beginBatch starts a batch on the cached state, or returns nil if that is known to be stale.
func (c *committer) beginBatch() (b *batch, version uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.loading || c.headVersion == 0 {
		return nil, 0
	}
	b = newBatch(c.CachedState())
	b.head.Revision = max(b.head.Revision, c.lowerBounds.revision)
	return b, c.headVersion
}

// commitBatch sends b. If it returns false and no error, b can never commit, and its writes can run again.
func (c *committer) commitBatch(ctx context.Context, b *batch, version uint64, expiredWriter string) (committed bool, err error) {
	ops := append(b.buildCommitOps(version), c.buildTicketOps(expiredWriter)...)
	c.mu.Lock()
	c.lastSentBatch = b
	c.mu.Unlock()
	start := time.Now()
	pairs, err := c.sendOps(ctx, ops)
	if err != nil && !errors.Is(err, ErrConflict) && !errors.Is(err, ErrNotLeader) {
		c.metrics.errors.Inc()
		if pairs, err = c.resendCommit(ctx, b, ops); err != nil {
			if committed, known := c.resolveOutcome(b); known {
				return committed, nil
			}
			c.recordFailure(start, err)
			return false, err
		}
	}
	if err != nil {
		return c.handleRejection(ctx, b, err)
	}
	c.conflictCount, c.hasTicket = 0, false
	c.applyOwnCommit(b, pairs)
	c.metrics.commitSeconds.Observe(time.Since(start).Seconds())
	c.metrics.writes.Add(float64(len(b.writes)))
	return true, nil
}

// handleRejection handles a commit that the back end rejected. A proxy may have sent it twice, so the cache is synced
// to determine whether the first copy committed.
func (c *committer) handleRejection(ctx context.Context, b *batch, reason error) (committed bool, err error) {
	if errors.Is(reason, ErrNotLeader) {
		// The fenced writes fail when they are retried, and the others commit.
		b.term.cancel(ErrNotLeader)
		err = c.syncJournal(ctx, nil)
	} else {
		c.metrics.conflicts.Inc()
		c.conflictCount++
		err = c.enqueueTicket(ctx)
	}
	now := c.CachedState().head
	committed, known := c.resolveOutcome(b)
	if !known && err == nil && now.Generation == b.head.Generation && now.Sequence > b.head.Sequence {
		err = errOutcomeTruncated
	}
	return committed, err
}

func (c *committer) sendOps(ctx context.Context, ops []Op) ([]Pair, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.backend.Do(ctx, ops...)
}

// resendCommit retries a commit whose outcome is unknown, which is safe because only one copy can swap the head. If
// this copy is rejected, the first may have committed, so the cache is synced for resolveOutcome.
func (c *committer) resendCommit(ctx context.Context, b *batch, ops []Op) ([]Pair, error) {
	if _, known := c.resolveOutcome(b); known {
		return nil, ErrConflict
	}
	if f := c.lastFailure.Load(); f != nil && c.checkCircuitBreaker() != nil {
		return nil, f.err
	}
	pairs, err := c.sendOps(ctx, ops)
	if errors.Is(err, ErrConflict) || errors.Is(err, ErrNotLeader) {
		return nil, errors.Join(err, c.syncJournal(ctx, nil))
	}
	return pairs, err
}

// resolveOutcome determines from the chain of commit ids whether b has committed.
func (c *committer) resolveOutcome(b *batch) (committed, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	successor := c.recentCommits[b.head.Sequence%JournalLength]
	committed = c.hasAppliedCommit(b.head)
	return committed, committed || successor.parent == b.head.Parent
}

// applyOwnCommit applies the committed batch b to the cache.
func (c *committer) applyOwnCommit(b *batch, pairs []Pair) {
	h := b.head
	for _, p := range pairs {
		if p.Key == headKey {
			h.version = p.Version
		}
	}
	c.mu.Lock()
	c.tickets = parseTickets(pairs)
	c.applyJournalEntry(b.journalEntry, b.records)
	c.mu.Unlock()
	c.confirmHead(b.base, h)
	c.recordSuccess()
}
