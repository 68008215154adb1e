package store

import (
	"context"
	"errors"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/clock"
)

var (
	errRestored = errors.New("the store was restored or replaced")
	errEnded    = errors.New("the term was ended by this controller")
)

// Term is one period of leadership.
type Term struct {
	store *Store
	lease Lease
	id    string
	epoch atomic.Uint64

	ctx    context.Context
	cancel context.CancelCauseFunc
}

// AcquireTerm blocks until this controller holds the lock and has incremented the epoch. The cache then includes
// every write of earlier terms. It fails only when ctx ends. The term also ends with ctx. However it ends, the lock
// is released immediately, which fencing makes safe while the term's tasks stop.
func (s *Store) AcquireTerm(ctx context.Context, lock Lock) (*Term, error) {
	for ctx.Err() == nil {
		// A controller that cannot read the store must not take the lock from one that can.
		if _, err := s.ReadLinearizable(ctx); err != nil {
			clock.Sleep(ctx, retryInterval)
			continue
		}
		lease, err := lock.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		t := &Term{store: s, lease: lease, id: newID()}
		t.ctx, t.cancel = context.WithCancelCause(ctx)
		context.AfterFunc(lease.Context(), func() { t.cancel(context.Cause(lease.Context())) })
		context.AfterFunc(t.ctx, lease.Release)
		if err = t.commitEpoch(); err == nil {
			s.metrics.terms.Inc()
			return t, nil
		}
		t.End()
		if clock.Sleep(ctx, retryInterval) {
			s.log.Warn("acquired the leader lock, but committing the new epoch failed; retrying", zap.Error(err))
		}
	}
	return nil, ctx.Err()
}

func (t *Term) commitEpoch() error {
	s := t.store
	s.mu.Lock()
	floor := s.lowerBounds.epoch
	s.mu.Unlock()
	var epoch uint64
	err := s.submitWrite(t.ctx, &writeRequest{term: t, internal: true, fn: func(tx *Txn) error {
		epoch = max(tx.head.Epoch, floor) + 1
		tx.head.Epoch, tx.head.Term, tx.forceCommit = epoch, t.id, true
		return nil
	}})
	if err != nil {
		return err
	}
	t.epoch.Store(epoch)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.CachedState().head.Term != t.id {
		return ErrNotLeader
	}
	s.term = t
	return nil
}

// Epoch is higher than that of every earlier term. Only RaiseEpoch changes it.
func (t *Term) Epoch() uint64 { return t.epoch.Load() }

// Context ends with the term. Its cause says why.
func (t *Term) Context() context.Context { return t.ctx }

// Held reports whether the term is active and its lease has not expired.
func (t *Term) Held() bool { return t.ctx.Err() == nil && t.lease.Held() }

// Token is that of the term's lease, for fencing what is written outside the store.
func (t *Term) Token() string { return t.lease.Token() }

// End ends the term, and returns once the lock is released. It is idempotent.
func (t *Term) End() {
	t.cancel(errEnded)
	t.lease.Release()
}

// Write is Store.Write, but fails with ErrNotLeader once the term has ended.
func (t *Term) Write(ctx context.Context, fn func(*Txn) error) error {
	if t.ctx.Err() != nil {
		return ErrNotLeader
	}
	return t.store.submitWrite(ctx, &writeRequest{term: t, fn: fn})
}

// RaiseEpoch makes the epoch greater than above, an epoch that a host saw before a restore. It is fenced, so a
// deposed leader cannot use it.
func (t *Term) RaiseEpoch(ctx context.Context, above uint64) error {
	var epoch uint64
	err := t.Write(ctx, func(tx *Txn) error {
		epoch = max(tx.head.Epoch, above+1)
		tx.head.Epoch, tx.forceCommit = epoch, true
		return nil
	})
	for err == nil {
		if old := t.epoch.Load(); old >= epoch || t.epoch.CompareAndSwap(old, epoch) {
			break
		}
	}
	return err
}
