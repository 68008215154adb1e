package store_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

func testSeedsOnce(t *testing.T, s *fixture) {
	s.seed = incrementCounter
	a, b, c := s.launch(), s.launch(), s.launch()
	for _, other := range []*controller{b, c, s.launch()} {
		if got := other.readState(); got.Cluster() == "" || got.Cluster() != a.readState().Cluster() || getCounter(got) != 1 || got.Revision() != 1 {
			t.Errorf("cluster %q at revision %d was seeded %d times", got.Cluster(), got.Revision(), getCounter(got))
		}
	}
}

func testWritesAreSerializable(t *testing.T, s *fixture) {
	const writers, each = 12, 20
	controllers := []*controller{s.start(), s.start(), s.start()}
	var revisions sync.Map
	var wg sync.WaitGroup
	for i := range writers {
		wg.Go(func() {
			for range each {
				var revision uint64
				err := controllers[i%3].Write(t.Context(), func(tx *store.Txn) error {
					revision = tx.Revision()
					return incrementCounter(tx)
				})
				if _, used := revisions.LoadOrStore(revision, true); err != nil || used {
					t.Errorf("revision %d: used before: %v, error: %v", revision, used, err)
				}
				if state, err := controllers[(i+1)%3].ReadLinearizable(t.Context()); err != nil || state.Revision() < revision {
					t.Errorf("another controller does not show revision %d: %v", revision, err)
				}
			}
		})
	}
	wg.Wait()
	if got := getCounter(controllers[0].readState()); got != writers*each {
		t.Errorf("counted to %d, want %d", got, writers*each)
	}
}

func testLaggingController(t *testing.T, s *fixture) {
	ahead, behind := s.start(), s.startWithoutWatch()
	behind.put("k", "old")

	ahead.put("k", "new")
	expectNotes(t, behind.CachedState(), map[string]string{"k": "old"})
	behind.put("k", "old")
	expectNotes(t, ahead.readState(), map[string]string{"k": "old"})

	ahead.put("needed", "")
	require.NoError(t, behind.Write(t.Context(), func(tx *store.Txn) error {
		if notes.Get(tx, "needed") == nil {
			return errRejected
		}
		return nil
	}))

	before := ahead.readState().Revision()
	if behind.put("k", "old"); ahead.readState().Revision() != before {
		t.Error("a write that changes nothing made a commit")
	}
}

func testFailedWriteIsIsolated(t *testing.T, s *fixture) {
	c := s.start()
	held, release := c.blockNextCommit()
	first := c.writeAsync(incrementCounter)
	held()
	refused := c.writeAsync(func(tx *store.Txn) error { return errors.Join(putNote("refused", "")(tx), errRejected) })
	panicked := c.writeAsync(func(tx *store.Txn) error { panic(putNote("panicked", "")(tx)) })
	good := c.writeAsync(putNote("good", ""))
	c.waitForQueueLength(3)
	release()
	require.NoError(t, errors.Join(<-first, <-good))
	expectError(t, <-refused, errRejected)
	if err := <-panicked; err == nil || !strings.Contains(err.Error(), "panicked") {
		t.Errorf("a write that panicked returned %v", err)
	}
	expectNotes(t, s.start().readState(), map[string]string{"good": ""})
}

func testChangedInTxn(t *testing.T, s *fixture) {
	c := s.start()
	c.put("untouched", "")
	since := c.readState()
	held, release := c.blockNextCommit()
	committed := c.writeAsync(putNote("committed", ""))
	held()
	batched := c.writeAsync(putNote("batched", ""))
	c.waitForQueueLength(1)
	var changed []string
	own := c.writeAsync(func(tx *store.Txn) error {
		notes.Put(tx, "own", new(""))
		changed = store.ListChangedKeys(tx, since)
		return nil
	})
	c.waitForQueueLength(2)
	release()
	require.NoError(t, errors.Join(<-committed, <-batched, <-own))
	if slices.Sort(changed); !slices.Equal(changed, []string{"notes/batched", "notes/committed", "notes/own"}) {
		t.Errorf("changed keys are %q", changed)
	}
}

// generateRandomText is text that the journal cannot compress.
func generateRandomText(n int) string {
	r, text := rand.New(rand.NewPCG(uint64(n), 0)), make([]byte, n)
	for i := range text {
		text[i] = byte('?' + r.IntN(29))
	}
	return string(text)
}

func testLimits(t *testing.T, s *fixture) {
	c, other := s.start(), s.start()
	term := storetest.AcquireTerm(t, c.Store, s.lock)
	write := func(keys, size int) error {
		return term.Write(t.Context(), func(tx *store.Txn) error {
			for i, text := 0, generateRandomText(keys*size); i < keys; i++ {
				notes.Put(tx, fmt.Sprint(i), new(text[i*size:][:size]))
			}
			return nil
		})
	}
	require.NoError(t, write(1, store.MaxBytes-16))
	require.NoError(t, write(store.MaxKeys, store.MaxBytes/store.MaxKeys-18))
	expectCode(t, write(1, store.MaxBytes), model.CodeTooLarge)
	expectCode(t, write(store.MaxKeys+1, 1), model.CodeTooLarge)
	for _, key := range []string{"\xff", "line\n", strings.Repeat("k", 2000)} {
		expectCode(t, c.Write(t.Context(), putNote(key, "")), model.CodeInvalid)
	}
	expectNotes(t, other.readState(), listNotes(c.readState()))
	if other.getMetric("regent_store_loads_total") != 1 {
		t.Error("the largest commits did not get through the journal")
	}
}

func testAbandonedWrite(t *testing.T, s *fixture) {
	c := s.start()
	held, release := c.blockNextCommit()
	first := c.writeAsync(incrementCounter)
	held()
	ctx, cancel := context.WithCancel(t.Context())
	gone := make(chan error)
	go func() { gone <- c.Write(ctx, incrementCounter) }()
	c.waitForQueueLength(1)
	cancel()
	expectError(t, <-gone, context.Canceled)
	release()
	require.NoError(t, errors.Join(<-first, c.Write(t.Context(), incrementCounter)))
	if got := getCounter(c.readState()); got != 2 {
		t.Errorf("%d writes ran, want 2", got)
	}
}

func testFullQueue(t *testing.T, s *fixture) {
	c := s.start()
	term := storetest.AcquireTerm(t, c.Store, s.lock)
	held, release := c.blockNextCommit()
	results := []<-chan error{c.writeAsync(incrementCounter)}
	held()
	for range store.MaxQueue + 100 {
		results = append(results, c.writeAsync(func(*store.Txn) error { return nil }))
	}
	testserver.WaitUntil(t, "every write is queued or shed", func() bool {
		return c.getMetric("regent_store_queued_writes")+c.getMetric("regent_store_shed_writes_total") == store.MaxQueue+100
	})
	expectCode(t, c.Write(t.Context(), incrementCounter), model.CodeBusy)
	queued := int(c.getMetric("regent_store_queued_writes"))
	if queued != store.MaxQueue-512 {
		t.Fatalf("%d writes by users are queued", queued)
	}
	leaders := make(chan error)
	go func() { leaders <- term.Write(t.Context(), incrementCounter) }()
	c.waitForQueueLength(queued + 1)
	release()
	require.NoError(t, <-leaders)
	for _, result := range results {
		if err := <-result; err != nil {
			expectCode(t, err, model.CodeBusy)
		}
	}
}

var errLost = errors.New("connection lost")

func testLostCommitResponse(t *testing.T, s *fixture) {
	c, rival := s.start(), s.start()
	c.watchDisabled.Store(true)
	type call = func() ([]store.Pair, error)
	var late call
	for name, first := range map[string]func(send call) ([]store.Pair, error){
		"answer lost":  func(send call) ([]store.Pair, error) { _, _ = send(); return nil, errLost },
		"request lost": func(call) ([]store.Pair, error) { return nil, errLost },
		"sent twice":   func(send call) ([]store.Pair, error) { _, _ = send(); return send() },
		"delayed":      func(send call) ([]store.Pair, error) { late = send; return nil, errLost },
		"answer lost, then a rival": func(send call) ([]store.Pair, error) {
			_, _ = send()
			return nil, errors.Join(errLost, rival.Write(t.Context(), putNote("rival", "after")))
		},
		"request lost, and a rival": func(call) ([]store.Pair, error) {
			return nil, errors.Join(errLost, rival.Write(t.Context(), putNote("rival", "before")))
		},
	} {
		before := getCounter(c.readState())
		var hit atomic.Bool
		c.intercept(func(_ context.Context, ops []store.Op, next call) ([]store.Pair, error) {
			if isCommit(ops) && !hit.Swap(true) {
				return first(func() ([]store.Pair, error) { return s.backend.Do(t.Context(), ops...) })
			}
			return next()
		})
		err := c.Write(t.Context(), incrementCounter)
		if late != nil {
			_, _ = late()
		}
		if got := getCounter(rival.readState()) - before; err != nil || got != 1 {
			t.Errorf("%s: the write committed %d times, and returned %v", name, got, err)
		}
	}
}

// testRepeatedCommit has a commit sent twice, and refused the second time for a reason that hides the first.
func testRepeatedCommit(t *testing.T, s *fixture) {
	c, rival := s.startWithoutWatch(), s.start()
	twice := func(between func() error) {
		var hit atomic.Bool
		c.intercept(func(ctx context.Context, ops []store.Op, next func() ([]store.Pair, error)) ([]store.Pair, error) {
			if !isCommit(ops) || hit.Swap(true) {
				return next()
			}
			if _, err := next(); err != nil || between() != nil {
				t.Error("the first copy, or what follows it, failed")
			}
			return c.Backend.Do(context.WithoutCancel(ctx), ops...)
		})
	}
	lock := &staleLock{Lock: s.lock}
	term := storetest.AcquireTerm(t, c.Store, lock)
	twice(func() error { lock.Release(); return nil })
	if err := term.Write(t.Context(), incrementCounter); err != nil || getCounter(rival.readState()) != 1 {
		t.Errorf("before the lock was lost the write committed %d times, and returned %v", getCounter(rival.readState()), err)
	}

	twice(rival.forceCompaction)
	err := c.Write(t.Context(), incrementCounter)
	if got := getCounter(rival.readState()) - 1; got != 1 || err != nil && model.CodeOf(err) != model.CodeUnavailable {
		t.Errorf("before a full compaction the write committed %d times, and returned %v", got, err)
	}
}

func testOutage(t *testing.T, s *fixture) {
	c := s.start()
	c.put("k", "before")
	var calls atomic.Int32
	c.intercept(func(_ context.Context, ops []store.Op, _ func() ([]store.Pair, error)) ([]store.Pair, error) {
		if isCommit(ops) {
			calls.Add(1)
		}
		return nil, errLost
	})
	expectCode(t, c.Write(t.Context(), putNote("k", "during")), model.CodeUnavailable)
	expectCode(t, c.Write(t.Context(), putNote("k", "before")), model.CodeUnavailable)
	_, err := c.ReadLinearizable(t.Context())
	expectCode(t, err, model.CodeUnavailable)
	_, err = events.List(t.Context(), c.Store, "")
	expectCode(t, err, model.CodeUnavailable)
	expectNotes(t, c.CachedState(), map[string]string{"k": "before"})

	testserver.WaitUntil(t, "the outage is known", func() bool { return c.Err() != nil })
	calls.Store(0)
	if expectCode(t, c.Write(t.Context(), incrementCounter), model.CodeUnavailable); calls.Load() != 0 {
		t.Error("a write waited on a back end that is known to be down")
	}
	c.intercept(nil)
	testserver.WaitUntilNoError(t, "the store recovers unasked", c.Err)
	c.put("k", "after")
}

func testSlowControllerIsNotStarved(t *testing.T, s *fixture) {
	slow := s.start()
	slow.intercept(func(_ context.Context, ops []store.Op, next func() ([]store.Pair, error)) ([]store.Pair, error) {
		if isCommit(ops) {
			time.Sleep(80 * time.Millisecond)
		}
		return next()
	})
	ctx, stop := context.WithTimeout(t.Context(), testserver.DefaultTimeout)
	var busy sync.WaitGroup
	defer busy.Wait()
	defer stop()
	for _, c := range []*controller{s.start(), s.start()} {
		busy.Go(func() {
			for ctx.Err() == nil {
				_ = c.Write(ctx, incrementCounter)
			}
		})
	}
	for i := range 3 {
		require.NoError(t, slow.Write(ctx, putNote("slow", fmt.Sprint(i))))
	}
	if lost := slow.getMetric("regent_store_conflicts_total"); lost > 3*10 {
		t.Errorf("three writes lost %v races", lost)
	}
}

func testExpiredTicket(t *testing.T, s *fixture) {
	c := s.start()
	s.do(store.Op{Verb: store.Set, Key: "turns/dead", Value: []byte("50ms")})
	c.put("k", "learns of the claim")
	c.put("k", "waits it out")
	if left := s.list("turns/"); len(left) != 0 {
		t.Errorf("claims are left: %v", left)
	}
}
