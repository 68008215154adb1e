package store_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
)

func isLoad(ops []store.Op) bool {
	return ops[0].Verb == store.List && strings.Contains(ops[0].Key, "/journal/")
}

// launchWithBlockedLoad starts a controller whose load stops at its first read, before or after the back end has responded.
func (s *fixture) launchWithBlockedLoad(answered bool) (c *controller, release func()) {
	held, released := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() {
		close(held)
		select {
		case <-released:
		case <-s.t.Context().Done():
		}
	})
	c = s.launch(func(_ context.Context, ops []store.Op, next func() ([]store.Pair, error)) ([]store.Pair, error) {
		if isLoad(ops) && answered {
			defer hold()
		} else if isLoad(ops) {
			hold()
		}
		return next()
	})
	<-held
	return c, func() { close(released) }
}

func (s *fixture) countJournalEntries() (n int) {
	for _, p := range s.list("data/") {
		if strings.Contains(p.Key, "/journal/") {
			n++
		}
	}
	return n
}

// testReloadOutlastsTheJournal makes more than JournalLength commits while a load is on its way.
// A load takes that long only for a large store, which so few commits do not compact.
func testReloadOutlastsTheJournal(t *testing.T, s *fixture) {
	writer := s.start()
	writer.put("gone", "")
	for i := range 3 {
		writer.put(fmt.Sprint("large", i), generateRandomText(store.MaxBytes/2))
	}
	watched := writer.readState()
	slow, release := s.launchWithBlockedLoad(true)
	for range store.JournalLength + 30 {
		require.NoError(t, writer.Write(t.Context(), incrementCounter))
	}
	require.NoError(t, writer.Write(t.Context(), func(tx *store.Txn) error { notes.Delete(tx, "gone"); return nil }))
	release()
	if got, loads := getCounter(slow.readState()), slow.getMetric("regent_store_loads_total"); got != store.JournalLength+30 || loads != 1 {
		t.Errorf("counted %d after %v loads", got, loads)
	}
	_, changed, err := writer.WaitForChange(t.Context(), watched)
	if require.NoError(t, err); !slices.Equal(changed, []string{"counters/n", "notes/gone"}) {
		t.Errorf("a watcher that fell behind was given %q", changed)
	}
}

// testLoadSurvivesTruncation removes the entries that one controller is about to load, and that another has yet to follow.
func testLoadSurvivesTruncation(t *testing.T, s *fixture) {
	writers, behind := []*controller{s.start(), s.start()}, s.startWithoutWatch()
	writers[0].put("written once", "and rewritten")
	slow, release := s.launchWithBlockedLoad(false)
	const commits = store.JournalLength + 64
	for i := range commits {
		require.NoError(t, writers[i/100%2].Write(t.Context(), incrementCounter))
	}
	if entries := s.countJournalEntries(); entries < store.JournalLength || entries >= store.JournalLength+16 {
		t.Errorf("the journal has %d entries", entries)
	}
	release()
	for _, c := range []*controller{slow, behind} {
		if expectNotes(t, c.readState(), map[string]string{"written once": "and rewritten"}); getCounter(c.readState()) != commits {
			t.Errorf("counted %d", getCounter(c.readState()))
		}
	}
	if loads, faults := behind.getMetric("regent_store_loads_total"), slow.getMetric("regent_store_errors_total"); loads != 2 || faults != 0 {
		t.Errorf("the lagging controller loaded %v times, and the starting one saw %v faults", loads, faults)
	}
}

// takeSnapshot returns the operations that take a small store back to this moment.
func (s *fixture) takeSnapshot() []store.Op {
	ops := []store.Op{{Verb: store.DeletePrefix}}
	for _, p := range s.list("") {
		ops = append(ops, newSetOp(p.Key, string(p.Value)))
	}
	return ops
}

// forkHistory goes back to a snapshot, and makes that many other commits on top of it.
func (s *fixture) forkHistory(snapshot []store.Op, commits int) {
	s.do(snapshot...)
	c := s.start()
	for range commits {
		require.NoError(s.t, c.Write(s.t.Context(), incrementCounter))
	}
}

// testForkedJournal has another history grow past a cache before that notices the snapshot.
func testForkedJournal(t *testing.T, s *fixture) {
	c := s.startWithoutWatch()
	c.put("kept", "")
	snapshot, kept := s.takeSnapshot(), notes.Get(c.readState(), "kept")
	c.put("undone", "")
	s.forkHistory(snapshot, 5)
	state := c.readState()
	if expectNotes(t, state, map[string]string{"kept": ""}); getCounter(state) != 5 || notes.Get(state, "kept") != kept {
		t.Errorf("counted %d, or an unchanged record has a new address", getCounter(state))
	}
}

// testLoadSurvivesASnapshot takes the store back to before the commits that a controller is about to load.
func testLoadSurvivesASnapshot(t *testing.T, s *fixture) {
	writer := s.start()
	writer.put("k", "in the snapshot")
	snapshot := s.takeSnapshot()
	writer.put("k", "later")
	slow, release := s.launchWithBlockedLoad(false)
	s.do(snapshot...)
	release()
	expectNotes(t, slow.readState(), map[string]string{"k": "in the snapshot"})
	if faults := slow.getMetric("regent_store_errors_total"); faults != 0 {
		t.Errorf("a sound store was reported as damaged %v times", faults)
	}
}

func (s *fixture) containsText(text string) bool {
	return slices.ContainsFunc(s.list("data/"), func(p store.Pair) bool { return strings.Contains(storetest.Plain(p.Value), text) })
}

func (c *controller) forceCompaction() error {
	return errors.Join(c.Write(c.t.Context(), func(tx *store.Txn) error { tx.ForceCompaction(); return nil }), c.FinishFullCompaction(c.t.Context()))
}

func testFullCompactionCoversItsOwnBatch(t *testing.T, s *fixture) {
	c := s.start()
	held, release := c.blockNextCommit()
	first := c.writeAsync(incrementCounter)
	held()
	put := c.writeAsync(putNote("a", "short-lived secret"))
	c.waitForQueueLength(1)
	replace := c.writeAsync(func(tx *store.Txn) error {
		tx.ForceCompaction()
		return putNote("a", "replaced")(tx)
	})
	c.waitForQueueLength(2)
	release()
	if require.NoError(t, errors.Join(<-first, <-put, <-replace, c.FinishFullCompaction(t.Context()))); s.containsText("short-lived secret") {
		t.Error("a replaced value is still stored")
	}
}

// staleWaitBackend is a back end whose Wait returns an out-of-date response when told to, and none otherwise.
type staleWaitBackend struct {
	store.Backend
	answers chan store.Pair
}

func (b staleWaitBackend) Wait(ctx context.Context, _ string, _ uint64) (store.Pair, error) {
	select {
	case pair := <-b.answers:
		return pair, nil
	case <-ctx.Done():
		return store.Pair{}, context.Canceled
	}
}

// testOwnFullCompaction has a controller's own commits remove the entries that it is about to read.
// A reload would race with its next commit, and could take the cache back to before that.
func testOwnFullCompaction(t *testing.T, s *fixture) {
	hints := staleWaitBackend{s.backend, make(chan store.Pair)}
	s.backend = hints
	c := s.start()
	old := s.list("head")[0]
	c.put("k", "")
	held, released := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() { close(held); <-released })
	c.intercept(func(ctx context.Context, ops []store.Op, next func() ([]store.Pair, error)) ([]store.Pair, error) {
		if isCommit(ops) || len(ops) == 1 {
			return next()
		}
		hold()
		return c.Backend.Do(context.WithoutCancel(ctx), ops...)
	})
	for waiting := true; waiting; {
		select {
		case hints.answers <- old:
		case <-held:
			waiting = false
		}
	}
	c.put("k", "replaced")
	err := c.forceCompaction()
	close(released)
	require.NoError(t, err)
	hints.answers <- s.list("head")[0]
	if c.readState(); c.getMetric("regent_store_loads_total") != 1 {
		t.Error("a cache that was up to date was reloaded")
	}
}

func testFullCompaction(t *testing.T, s *fixture) {
	c, other := s.start(), s.start()
	// The second round starts in the middle of the first one's compaction.
	for round, old := range []string{"first secret", "second secret"} {
		c.put("a", old)
		for i := range 20 - 18*round {
			c.put(fmt.Sprint("filler", i), generateRandomText(store.MaxBytes/2+round))
		}
		if !s.containsText(old) {
			t.Fatalf("%q cannot be seen in the back end", old)
		}
		require.NoError(t, c.Write(t.Context(), func(tx *store.Txn) error {
			tx.ForceCompaction()
			return putNote("a", "replaced")(tx)
		}))
	}
	require.NoError(t, other.FinishFullCompaction(t.Context()))
	if s.containsText("first secret") || s.containsText("second secret") {
		t.Error("a replaced value is still stored")
	}
	before := c.readState()
	if require.NoError(t, c.FinishFullCompaction(t.Context())); c.readState() != before {
		t.Error("a full compaction that had finished made a commit")
	}
	expectNotes(t, s.start().readState(), listNotes(before))
}

// testLargestCompaction has commits at every limit rewrite the largest record.
func testLargestCompaction(t *testing.T, s *fixture) {
	c := s.start()
	term := storetest.AcquireTerm(t, c.Store, s.lock)
	c.put("largest", generateRandomText(store.MaxBytes-20))
	for round, swept := 0, false; !swept; round++ {
		if round == 100 {
			t.Fatal("the journal was never swept")
		}
		before, text := c.getMetric("regent_store_journal_bytes"), generateRandomText(store.MaxBytes-1200-round)
		require.NoError(t, term.Write(t.Context(), func(tx *store.Txn) error {
			for i := range store.MaxKeys - 1 {
				events.Put(tx, fmt.Sprint(i), new(""))
			}
			return putNote("changing", text)(tx)
		}))
		swept = c.getMetric("regent_store_journal_bytes") < before
	}
	expectNotes(t, s.start().readState(), listNotes(c.readState()))
}
