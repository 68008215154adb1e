package store_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/store"
)

func testLeftoverKeys(t *testing.T, s *fixture) {
	backup, expected := populateStore(newEmbeddedFixture(t).start())
	writeFirstFormat(s, `""`)
	s.do(store.Op{Verb: store.Delete, Key: "head"})
	s.cluster = nil
	c := s.launch()
	if waitForLoadError(c, "3 keys of an earlier cluster remain"); len(s.list("head")) != 0 {
		t.Fatal("the store was initialised")
	}
	require.NoError(t, c.restore(backup, false))
	checkReads(t, c, c.readState(), expected, "")
}
