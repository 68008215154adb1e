package store_test

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

func newSetOp(key, value string) store.Op {
	return store.Op{Verb: store.Set, Key: key, Value: []byte(value)}
}

const (
	firstSlot  = "data/g1/journal/0000000000000006"
	secondSlot = "data/g1/journal/0000000000000007"
)

// newJournalEntryOp stores a journal entry. The first changes pairs of fields are changes, and the rest are rewritten
// records.
func newJournalEntryOp(key, head string, changes byte, fields ...string) store.Op {
	plain := []byte{changes}
	for _, field := range append([]string{head}, fields...) {
		plain = append(binary.AppendUvarint(plain, uint64(len(field))), field...)
	}
	return newSetOp(key, string(store.CompressEntry(plain)))
}

// writeFirstFormat stores the layout of format 1, which every release must open. An older controller keeps it at that format.
func writeFirstFormat(s *fixture, note string) {
	s.registerOlderController()
	const head = `{"format":1,"cluster":"c1","generation":"g1","sequence":7,"commit":"b","parent":"a","revision":9,"epoch":3,"term":"t","keys":1,"used":true,` +
		`"journal":{"oldest":6,"base":6,"bytes":4200,"live":22,"sweep":{"from":7,"bytes":2100,"next":"notes/k"}}}`
	s.do(
		newSetOp("head", head),
		newJournalEntryOp(firstSlot, `{"format":1,"sequence":6,"commit":"a"}`, 1, "notes/gone", `""`, "notes/k", note),
		newJournalEntryOp(secondSlot, head, 1, "notes/gone", ""),
		newSetOp("data/g1/archive/diary/k", `"archived"`),
	)
}

func testFirstFormatOpens(t *testing.T, s *fixture) {
	writeFirstFormat(s, `"cached"`)
	c := s.start()
	state := c.readState()
	checkReads(t, c, state, contents{map[string]string{"k": "cached"}, map[string]string{"k": "archived"}}, "k")
	if state.Cluster() != "c1" || state.Revision() != 9 || state.Epoch() != 3 {
		t.Errorf("opened cluster %s at revision %d, epoch %d", state.Cluster(), state.Revision(), state.Epoch())
	}
}

func testNewerFormat(t *testing.T, s *fixture) {
	s.do(newSetOp("head", `{"format":3,"revision":"in a new form"}`))
	expectError(t, store.New(store.Config{Backend: s.backend}).Run(t.Context()), store.ErrNewerFormat)
	if keys := s.list(""); len(keys) != 1 {
		t.Errorf("the store was written to: %v", keys)
	}
}

func waitForLoadError(c *controller, reason string) {
	c.t.Helper()
	testserver.WaitUntil(c.t, "reads are refused as: "+reason, func() bool {
		_, err := c.ReadLinearizable(c.t.Context())
		return model.CodeOf(err) == model.CodeUnavailable && strings.Contains(err.Error(), reason)
	})
}

func testPartialStore(t *testing.T, s *fixture) {
	for reason, damage := range map[string]store.Op{
		firstSlot + " is missing or damaged":      {Verb: store.Delete, Key: firstSlot},
		secondSlot + " is missing or damaged":     newSetOp(secondSlot, "edited"),
		"0006 is missing or damaged":              newJournalEntryOp(firstSlot, `{"format":1,"sequence":6,"commit":"of another history"}`, 0, "notes/k", `""`),
		"found 0 records where the head counts 1": newJournalEntryOp(firstSlot, `{"format":1,"sequence":6,"commit":"a"}`, 0),
	} {
		writeFirstFormat(s, `""`)
		s.do(damage)
		c := s.launch()
		if waitForLoadError(c, reason); c.CachedState() != nil {
			t.Errorf("part of a store was loaded: %s", reason)
		}
		writeFirstFormat(s, `"mended"`)
		expectNotes(t, c.readState(), map[string]string{"k": "mended"})
	}
}

func testDamagedRecord(t *testing.T, s *fixture) {
	for _, damage := range []string{`{not json`, `{"another": "type"}`} {
		writeFirstFormat(s, damage)
		c := s.launch()
		if waitForLoadError(c, "notes/k cannot be read"); c.CachedState() != nil {
			t.Errorf("the store was loaded with %s", damage)
		}
	}
}

func testDamagedArchive(t *testing.T, s *fixture) {
	const key = "data/g1/archive/diary/k"
	writeFirstFormat(s, `""`)
	s.do(newSetOp(key, `{not json`))
	var backup bytes.Buffer
	if err := s.start().Backup(t.Context(), &backup); err == nil || !strings.Contains(err.Error(), key) || backup.Len() > 0 {
		t.Errorf("the backup gave %d bytes and %v", backup.Len(), err)
	}
}

func testDamagedJournalIsSaved(t *testing.T, s *fixture) {
	writeFirstFormat(s, `"sound"`)
	running := s.start()
	s.do(store.Op{Verb: store.DeletePrefix, Key: "data/g1/journal/"})
	starting := s.launch()
	waitForLoadError(starting, "is missing or damaged")

	var backup bytes.Buffer
	require.NoError(t, running.Backup(t.Context(), &backup))
	require.NoError(t, running.restore(backup.Bytes(), true))
	checkReads(t, starting, starting.readState(), contents{map[string]string{"k": "sound"}, map[string]string{"k": "archived"}}, "k")
}

func testUnreadableValue(t *testing.T, s *fixture) {
	const waits store.Table[model.Duration] = "waits/"
	c := s.start()
	err := c.Write(t.Context(), func(tx *store.Txn) error {
		waits.Put(tx, "negative", new(model.Duration(-1)))
		return incrementCounter(tx)
	})
	if err == nil || !strings.Contains(err.Error(), "waits/negative") || getCounter(c.readState()) != 0 {
		t.Errorf("writing a value that cannot be read back gave %v", err)
	}
}
