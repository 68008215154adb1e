package store_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
)

// staleLock is a lock whose holder never learns that it has lost it, like a frozen process.
type staleLock struct {
	store.Lock
	store.Lease
}

func (u *staleLock) Acquire(ctx context.Context) (_ store.Lease, err error) {
	u.Lease, err = u.Lock.Acquire(ctx)
	return u, err
}

func (*staleLock) Context() context.Context { return context.Background() }

func TestLeaderThatCannotReadTheStoreGivesUpTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newEmbeddedFixture(t)
		blind, other := s.start(), s.start()
		term := storetest.AcquireTerm(t, blind.Store, s.lock)
		fail := func(context.Context, []store.Op, func() ([]store.Pair, error)) ([]store.Pair, error) {
			return nil, errLost
		}
		for range 3 {
			blind.intercept(fail)
			time.Sleep(5 * time.Second)
			blind.intercept(nil)
			time.Sleep(time.Second)
		}
		if !term.Held() {
			t.Fatal("passing faults ended the term")
		}
		blind.intercept(fail)
		time.Sleep(time.Minute)
		expectError(t, context.Cause(term.Context()), errLost)
		require.NoError(t, storetest.AcquireTerm(t, other.Store, s.lock).Write(t.Context(), incrementCounter))
	})
}

func testEndedTermCannotWrite(t *testing.T, s *fixture) {
	old, successor := s.start(), s.start()
	lock := &staleLock{Lock: s.lock}
	term := storetest.AcquireTerm(t, old.Store, lock)
	require.NoError(t, term.Write(t.Context(), putNote("k", "old")))
	old.watchDisabled.Store(true)
	lock.Release()
	next := storetest.AcquireTerm(t, successor.Store, s.lock)
	expectNotes(t, successor.CachedState(), map[string]string{"k": "old"})

	expectError(t, term.Write(t.Context(), putNote("k", "old")), store.ErrNotLeader)
	expectError(t, term.Write(t.Context(), putNote("k", "late")), store.ErrNotLeader)
	expectError(t, term.RaiseEpoch(t.Context(), next.Epoch()), store.ErrNotLeader)
	expectNotes(t, successor.readState(), map[string]string{"k": "old"})
	if term.Held() || !next.Held() {
		t.Errorf("the old term is held: %v; the new: %v", term.Held(), next.Held())
	}
}

// testFailedFence loses the lock while no new term has moved the head.
func testFailedFence(t *testing.T, s *fixture) {
	c := s.start()
	lock := &staleLock{Lock: s.lock}
	term := storetest.AcquireTerm(t, c.Store, lock)
	held, release := c.blockNextCommit()
	first := c.writeAsync(incrementCounter)
	held()
	fenced := make(chan error)
	go func() { fenced <- term.Write(t.Context(), putNote("leader", "")) }()
	users := c.writeAsync(putNote("user", ""))
	c.waitForQueueLength(2)
	lock.Release()
	release()
	require.NoError(t, errors.Join(<-first, <-users))
	expectError(t, <-fenced, store.ErrNotLeader)
	expectNotes(t, s.start().readState(), map[string]string{"user": ""})
	expectError(t, context.Cause(term.Context()), store.ErrNotLeader)
}

func testEpochOnlyGrows(t *testing.T, s *fixture) {
	c := s.start()
	first := storetest.AcquireTerm(t, c.Store, s.lock)
	require.NoError(t, errors.Join(first.RaiseEpoch(t.Context(), 41), first.RaiseEpoch(t.Context(), 7)))
	require.NoError(t, first.Write(t.Context(), func(tx *store.Txn) error { tx.AdvanceRevision(500); return nil }))
	first.End()
	other := s.start()
	second := storetest.AcquireTerm(t, other.Store, s.lock)
	if first.Epoch() != 42 || second.Epoch() != 43 || other.readState().Revision() != 501 {
		t.Errorf("epochs are %d and %d, and the revision is %d", first.Epoch(), second.Epoch(), other.readState().Revision())
	}
}
