package store_test

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// registerOlderController shows a controller of release 0.1.0, named "old", to those that start later.
func (s *fixture) registerOlderController() (upgrade func()) {
	var maxFormat atomic.Int64
	s.cluster = func(context.Context) (*model.Cluster, error) {
		return &model.Cluster{Controllers: []model.Controller{{Name: "old", MaxStoreFormat: int(maxFormat.Load())}}}, nil
	}
	return func() { maxFormat.Store(store.Format) }
}

func (c *controller) takeBackup() []byte {
	c.t.Helper()
	var backup bytes.Buffer
	require.NoError(c.t, c.Backup(c.t.Context(), &backup))
	return backup.Bytes()
}

func (c *controller) expectFormat(expected int) {
	c.t.Helper()
	if format := c.readState().Format(); format != expected {
		c.t.Fatalf("the store has format %d, expected %d", format, expected)
	}
}

func (c *controller) waitForLatestFormat() {
	c.t.Helper()
	testserver.WaitUntil(c.t, "the format is upgraded", func() bool { return c.readState().Format() == store.Format })
}

func TestFormatIsUpgradedAfterTheLastOlderController(t *testing.T) {
	t.Parallel()
	s, _, upgrade := storetest.OpenMixed(t, nil)
	requireFormat := func(tx *store.Txn) error { return store.RequireFormat(tx, 2, "a schedule") }
	err := s.Write(t.Context(), requireFormat)
	if expectCode(t, err, model.CodeConflict); !strings.Contains(err.Error(), "a schedule requires store format 2; first upgrade these controllers: old") {
		t.Errorf("the error is %v", err)
	}
	before := s.CachedState()
	upgrade()
	after, keys, err := s.WaitForChange(t.Context(), before)
	if require.NoError(t, err); before.Format() != 1 || after.Format() != 2 || !slices.Equal(keys, []string{store.FormatKey}) {
		t.Errorf("format %d became %d, with the changed keys %q", before.Format(), after.Format(), keys)
	}
	require.NoError(t, s.Write(t.Context(), requireFormat))
}

func testUnsharedStoreIsUpgraded(t *testing.T, s *fixture) {
	writeFirstFormat(s, `"kept"`)
	s.cluster = nil
	c := s.start()
	c.waitForLatestFormat()
	checkReads(t, c, s.start().readState(), contents{map[string]string{"k": "kept"}, map[string]string{"k": "archived"}}, "k")
	// A Consul snapshot from before the upgrade is upgraded again.
	s.do(store.Op{Verb: store.DeletePrefix})
	writeFirstFormat(s, `"older"`)
	testserver.WaitUntil(t, "the snapshot is loaded", func() bool { return listNotes(c.readState())["k"] == "older" })
	c.waitForLatestFormat()
}

func testRestoreChoosesFormat(t *testing.T, s *fixture) {
	latest := newEmbeddedFixture(t).start()
	latest.expectFormat(2)
	latestBackup := latest.takeBackup()

	upgrade := s.registerOlderController()
	c := s.start()
	c.expectFormat(1)
	oldBackup := c.takeBackup()
	for _, wipe := range []bool{false, true} {
		if wipe {
			s.do(store.Op{Verb: store.DeletePrefix})
		}
		err := c.restore(latestBackup, true)
		if expectCode(t, err, model.CodeConflict); !strings.HasSuffix(err.Error(), "controllers: old") {
			t.Errorf("the error is %v", err)
		}
		require.NoError(t, c.restore(oldBackup, true))
		c.expectFormat(1)
	}

	upgrade()
	c.waitForLatestFormat()
	s.registerOlderController()
	c = s.start()
	require.NoError(t, c.restore(oldBackup, true))
	c.expectFormat(2)
}
