package store_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/store"
)

// keepNotes is a merge that carries every note of the previous state over.
func keepNotes(r store.Replacement) (writes []func(*store.Txn) error) {
	for key, value := range listNotes(r.Previous) {
		writes = append(writes, putNote(key, value))
	}
	return writes
}

func testRollbackIsMerged(t *testing.T, s *fixture) {
	s.merge = keepNotes
	c := s.start()
	snapshot := s.takeSnapshot()
	// The merge takes more than one commit.
	for i := range 3 {
		c.put(fmt.Sprint(i), generateRandomText(store.MaxBytes/2))
	}
	require.NoError(t, c.Write(t.Context(), incrementCounter))
	before := c.readState()
	s.do(snapshot...)
	after, _, err := c.WaitForChange(t.Context(), before)
	require.NoError(t, err)
	if expectNotes(t, after, listNotes(before)); getCounter(after) != 0 || after.Revision() <= before.Revision() {
		t.Errorf("the counter is %d, and revision %d followed %d", getCounter(after), after.Revision(), before.Revision())
	}
	c.put("later", "")
	expectNotes(t, s.start().readState(), listNotes(c.readState()))
}

func testRestoreMergesConcurrentCommit(t *testing.T, s *fixture) {
	s.merge = keepNotes
	c, other := s.start(), s.start()
	backup := c.takeBackup()
	commit := sync.OnceFunc(func() { other.put("concurrent", "") })
	c.intercept(func(_ context.Context, ops []store.Op, next func() ([]store.Pair, error)) ([]store.Pair, error) {
		if ops[0].Key == "restore" && len(ops) > 1 && isCommit(ops[1:]) {
			commit()
		}
		return next()
	})
	require.NoError(t, c.restore(backup, true))
	expectNotes(t, other.readState(), map[string]string{"concurrent": ""})
}
