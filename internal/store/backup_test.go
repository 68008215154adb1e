package store_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/model"
)

// populateStore writes more than a restore moves in one transaction, and backs it up.
func populateStore(c *controller) (backup []byte, want contents) {
	want = contents{map[string]string{"large": generateRandomText(store.MaxBytes - 100)}, map[string]string{}}
	c.put("large", want.notes["large"])
	for round := range 12 {
		require.NoError(c.t, c.Write(c.t.Context(), func(tx *store.Txn) error {
			for _, key := range edgeCaseKeys {
				key = fmt.Sprint(round, key)
				want.notes[key], want.events[key] = "note "+key, "entry "+key
				notes.Put(tx, key, new(want.notes[key]))
				events.Put(tx, key, new(want.events[key]))
			}
			return nil
		}))
	}
	var b bytes.Buffer
	require.NoError(c.t, c.Backup(c.t.Context(), &b))
	return b.Bytes(), want
}

func (c *controller) restore(backup []byte, force bool) error {
	return c.Restore(c.t.Context(), bytes.NewReader(backup), force)
}

func expectOneGeneration(s *fixture) {
	s.t.Helper()
	generations := map[string]bool{}
	for _, p := range s.list("data/") {
		generations[strings.Split(p.Key, "/")[1]] = true
	}
	if len(generations) != 1 || len(s.list("restore")) != 0 {
		s.t.Errorf("a restore left something behind: %v", generations)
	}
}

// testBackupIsConsistent commits to a table and an archive together, just before and just after the archive is read.
func testBackupIsConsistent(t *testing.T, s *fixture) {
	c, writer := s.start(), s.start()
	both := func(value string) error {
		return writer.Write(t.Context(), func(tx *store.Txn) error {
			events.Put(tx, "k", &value)
			return putNote("k", value)(tx)
		})
	}
	c.intercept(func(_ context.Context, ops []store.Op, next func() ([]store.Pair, error)) ([]store.Pair, error) {
		if !strings.HasSuffix(ops[0].Key, "/archive/") {
			return next()
		}
		before := both("before")
		pairs, err := next()
		return pairs, errors.Join(before, err, both("after"))
	})
	var backup bytes.Buffer
	earlier := c.readState()
	require.NoError(t, c.Backup(t.Context(), &backup))
	expectNotes(t, earlier, nil)
	restored := newEmbeddedFixture(t).start()
	require.NoError(t, restored.restore(backup.Bytes(), false))
	want := map[string]string{"k": "before"}
	checkReads(t, restored, restored.readState(), contents{want, want}, "k")
}

// testBackupMixesNoHistories restores a snapshot between a backup's read of the cache and that of the archive.
func testBackupMixesNoHistories(t *testing.T, s *fixture) {
	c := s.start()
	for _, commits := range []int{0, 3} {
		c.intercept(nil)
		snapshot := s.takeSnapshot()
		c.put("undone", "")
		c.intercept(func(_ context.Context, ops []store.Op, next func() ([]store.Pair, error)) ([]store.Pair, error) {
			if strings.HasSuffix(ops[0].Key, "/archive/") {
				s.forkHistory(snapshot, commits)
			}
			return next()
		})
		expectCode(t, c.Backup(t.Context(), io.Discard), model.CodeUnavailable)
	}
}

func testWipedStore(t *testing.T, s *fixture) {
	s.seed = incrementCounter
	c, other := s.start(), s.start()
	backup, want := populateStore(c)
	c.put("after the backup", "")
	term := storetest.AcquireTerm(t, c.Store, s.lock)
	require.NoError(t, term.Write(t.Context(), func(tx *store.Txn) error { tx.AdvanceRevision(1 << 40); return nil }))
	term.End()
	before := other.readState()
	s.do(store.Op{Verb: store.DeletePrefix})

	waitForLoadError(c, "cluster id has vanished")
	waitForLoadError(other, "cluster id has vanished")
	expectCode(t, c.Write(t.Context(), incrementCounter), model.CodeUnavailable)
	if keys := s.list("data/"); len(keys) != 0 || other.CachedState() != before {
		t.Fatalf("after a wipe the cache changed, or the store was given %v", keys)
	}

	require.NoError(t, c.restore(backup, false))
	after := other.readState()
	checkReads(t, other, after, want, "")
	if after.Cluster() != before.Cluster() || after.Revision() <= before.Revision() {
		t.Errorf("cluster %s at %d became %s at %d", before.Cluster(), before.Revision(), after.Cluster(), after.Revision())
	}
	if after.Epoch() < before.Epoch() {
		t.Errorf("epoch %d followed %d", after.Epoch(), before.Epoch())
	}
	other.put("k", "")
}

func testRestoreMoves(t *testing.T, s *fixture) {
	source := newEmbeddedFixture(t).start()
	backup, want := populateStore(source)
	s.seed = putNote("seed", "")
	c := s.start()
	term := storetest.AcquireTerm(t, c.Store, s.lock)
	require.NoError(t, term.Write(t.Context(), incrementCounter))

	require.NoError(t, c.restore(backup, false))
	checkReads(t, c, c.CachedState(), want, "")
	if got := s.start().readState().Cluster(); got != source.readState().Cluster() {
		t.Errorf("the cluster id became %s", got)
	}
	expectError(t, term.Write(t.Context(), incrementCounter), store.ErrNotLeader)
	if next := storetest.AcquireTerm(t, c.Store, s.lock); next.Epoch() <= term.Epoch() {
		t.Errorf("epoch %d followed %d", next.Epoch(), term.Epoch())
	}
	expectOneGeneration(s)
}

func testRestoreRefuses(t *testing.T, s *fixture) {
	backup, want := populateStore(newEmbeddedFixture(t).start())
	c := s.start()
	require.NoError(t, storetest.AcquireTerm(t, c.Store, s.lock).Write(t.Context(), func(tx *store.Txn) error {
		tx.MarkUsed()
		return putNote("newer", "")(tx)
	}))
	expectCode(t, c.restore(backup, false), model.CodeConflict)
	if notes.Get(c.readState(), "newer") == nil {
		t.Fatal("a refused restore changed the store")
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func(busy *controller) {
		for clock.Sleep(ctx, time.Millisecond) {
			_ = busy.Write(ctx, incrementCounter)
		}
	}(s.start())
	require.NoError(t, c.restore(backup, true))
	checkReads(t, c, c.readState(), want, "")
}

// testInterruptedRestore makes a restore fail permanently at each of its steps in turn.
func testInterruptedRestore(t *testing.T, s *fixture) {
	backup, want := populateStore(newEmbeddedFixture(t).start())
	c := s.start()
	c.put("mine", "")
	for allowed := int32(0); ; allowed++ {
		var steps atomic.Int32
		c.intercept(func(_ context.Context, ops []store.Op, next func() ([]store.Pair, error)) ([]store.Pair, error) {
			if ops[0].Verb == store.Swap && steps.Add(1) > allowed {
				return nil, errLost
			}
			return next()
		})
		if c.restore(backup, true) == nil {
			if allowed < 5 {
				t.Errorf("the restore took only %d steps", allowed)
			}
			break
		}
		expectNotes(t, s.start().readState(), map[string]string{"mine": ""})
	}
	checkReads(t, c, c.readState(), want, "")
	expectOneGeneration(s)
}

func testSupersededRestore(t *testing.T, s *fixture) {
	backup, want := populateStore(newEmbeddedFixture(t).start())
	first, second := s.start(), s.start()
	var steps atomic.Int32
	var secondErr error
	first.intercept(func(_ context.Context, ops []store.Op, next func() ([]store.Pair, error)) ([]store.Pair, error) {
		if ops[0].Verb == store.Swap && steps.Add(1) == 3 {
			secondErr = second.restore(backup, true)
		}
		return next()
	})
	expectCode(t, first.restore(backup, true), model.CodeConflict)
	require.NoError(t, secondErr)
	checkReads(t, first, first.readState(), want, "")
	expectOneGeneration(s)
}

func testDamagedBackup(t *testing.T, s *fixture) {
	c := s.start()
	backup, _ := populateStore(c)
	before := c.readState()
	zr, err := gzip.NewReader(bytes.NewReader(backup))
	require.NoError(t, err)
	plain, err := io.ReadAll(zr)
	require.NoError(t, err)
	edited := func(old, replacement string) []byte {
		var b bytes.Buffer
		zw := gzip.NewWriter(&b)
		_, err := zw.Write(bytes.Replace(plain, []byte(old), []byte(replacement), 1))
		require.NoError(t, err)
		require.NoError(t, zw.Close())
		return b.Bytes()
	}
	damaged := [][]byte{
		nil, plain, backup[:len(backup)-1],
		edited(`"format":2`, `"format":3`),
		edited(`"value":"note 0"`, `"value":0`),
		edited(`"records":`, `"records":1`),
		edited(`"key":"archive/`, `"key":"../../`),
		edited(`"key":"state/notes/1"`, `"key":"state/notes/0z"`),
	}
	r := rand.New(rand.NewPCG(3, 4))
	for range 5 {
		flipped := bytes.Clone(backup)
		flipped[10+r.IntN(len(backup)-10)] ^= 0x55
		damaged = append(damaged, flipped, backup[:r.IntN(len(backup))])
	}
	for _, data := range damaged {
		expectCode(t, c.restore(data, true), model.CodeInvalid)
	}
	if c.readState() != before {
		t.Error("a damaged backup changed the store")
	}
	expectOneGeneration(s)
}
