package store

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// memoryJournal applies commits to a map, as a back end would.
type memoryJournal struct {
	t           *testing.T
	state       *State
	entries     map[string]journalEntry
	compactions int
}

func newMemoryJournal(t *testing.T, after uint64) *memoryJournal {
	return &memoryJournal{t: t, state: newEmptyState(nil, Format, "c", after), entries: map[string]journalEntry{}}
}

func (j *memoryJournal) commit(changes ...keyValue) {
	b := newBatch(j.state)
	for _, c := range changes {
		b.addWrite(&writeRequest{fn: func(tx *Txn) error { tx.setRecord(c); return nil }})
	}
	j.storeBatch(b)
}

func (j *memoryJournal) forceCompaction() {
	b := newBatch(j.state)
	b.addWrite(&writeRequest{fn: func(tx *Txn) error { tx.ForceCompaction(); return nil }})
	j.storeBatch(b)
}

func (j *memoryJournal) storeBatch(b *batch) {
	ops := b.buildDataOps()
	if size := sumSizes(b.rewritten); size > MaxBytes {
		j.t.Fatalf("a commit carries %d bytes", size)
	}
	for _, op := range ops {
		if op.Verb != Set {
			maps.DeleteFunc(j.entries, func(key string, _ journalEntry) bool { return strings.HasPrefix(key, op.Key) })
			continue
		}
		stored, err := parseJournalEntry(op.Value)
		if err != nil {
			j.t.Fatal(err)
		}
		j.entries[op.Key] = stored
	}
	if b.head.Journal.Base != j.state.head.Journal.Base {
		j.compactions++
	}
	j.state = &State{head: b.head, records: b.records}
}

// checkReplay replays what a load would, and compares the head's sums with what is there.
func (j *memoryJournal) checkReplay() {
	h := j.state.head
	var needed []journalEntry
	var cost int
	for n := min(h.Journal.Oldest, h.Journal.Base); n <= h.Sequence; n++ {
		next, ok := j.entries[h.formatEntryKey(n)]
		if !ok {
			j.t.Fatalf("entry %d is missing at %+v", n, h)
		}
		if n >= h.Journal.Base {
			needed, cost = append(needed, next), cost+entryOverhead+sumSizes(next.changes)+sumSizes(next.rewritten)
		}
	}
	want := slices.Collect(j.state.scan("", ""))
	if got := slices.Collect(scanTree(replayJournal(needed, nil), "", "")); !isSameRecords(got, want) {
		j.t.Fatalf("a replay gave %d records that are not the %d of %+v", len(got), len(want), h)
	}
	if h.Journal.Live != sumSizes(want) || h.Journal.Bytes != cost || len(j.entries) != int(h.Sequence+1-h.Journal.Oldest) {
		j.t.Fatalf("%+v, but the state takes %d bytes, and %d entries cost %d", h.Journal, sumSizes(want), len(j.entries), cost)
	}
}

func newSizedRecord(key string, n int, fill byte) keyValue {
	return keyValue{key, &storedValue{value: slices.Repeat([]byte{fill}, n)}}
}

func TestReplayYieldsTheStateAtEveryStageOfCompaction(t *testing.T) {
	for seed, shape := range []struct{ keys, size, changes int }{{3, MaxBytes - 20, 1}, {100, 20_000, 4}, {600, 1000, 10}} {
		r := rand.New(rand.NewPCG(uint64(seed), 7))
		j := newMemoryJournal(t, r.Uint64N(100))
		for commit := range JournalLength + 200 {
			changes := make([]keyValue, 1+r.IntN(shape.changes))
			for i := range changes {
				// Low keys change often and high ones hardly ever, so only a compaction keeps those.
				changes[i] = keyValue{key: fmt.Sprint(r.IntN(1 + r.IntN(1+r.IntN(shape.keys))))}
				if r.IntN(4) > 0 {
					changes[i] = newSizedRecord(changes[i].key, 1+r.IntN(shape.size), byte(commit))
				}
			}
			compactions, before := j.compactions, j.state
			held := slices.Collect(before.scan("", ""))
			if j.commit(changes...); j.compactions > compactions || r.IntN(40) == 0 {
				j.checkReplay()
			}
			if !slices.Equal(held, slices.Collect(before.scan("", ""))) {
				t.Fatal("a commit changed the state before it")
			}
		}
		if j.checkReplay(); j.compactions == 0 || len(j.entries) < JournalLength || len(j.entries) >= JournalLength+blockLength {
			t.Errorf("%+v: %d entries are left after %d compactions", shape, len(j.entries), j.compactions)
		}
	}
}

func TestTheJournalFollowsTheSizeOfTheState(t *testing.T) {
	const records, size = 2000, 4000
	j := newMemoryJournal(t, 0)
	each := func(change func(key string) keyValue) (peak int) {
		for i := range records {
			j.commit(change(fmt.Sprint(i)))
			peak = max(peak, j.state.head.Journal.Bytes)
		}
		j.checkReplay()
		return peak
	}
	if each(func(key string) keyValue { return newSizedRecord(key, size, 0) }); j.compactions > 0 {
		t.Error("a journal with nothing out of date was swept")
	}
	for round := range byte(3) {
		if peak, live := each(func(key string) keyValue { return newSizedRecord(key, size, round+1) }), j.state.head.Journal.Live; peak > 4*live {
			t.Errorf("the journal of %d bytes of records reached %d", live, peak)
		}
	}
	each(func(key string) keyValue { return keyValue{key: key} })
	if left := j.state.head.Journal.Bytes; left > 2*JournalLength*entryOverhead {
		t.Errorf("the journal of an empty store costs %d bytes", left)
	}
}

func TestSmallCommitsRewriteLargeRecords(t *testing.T) {
	j := newMemoryJournal(t, 0)
	j.commit(newSizedRecord("large", MaxBytes-20, 0))
	for i := range 2 * JournalLength {
		j.commit(newSizedRecord("small", 1, byte(i)))
	}
	if j.checkReplay(); j.compactions == 0 {
		t.Error("no compaction finished")
	}
}

func TestFullCompactionRestartsAndLosesNoRecord(t *testing.T) {
	const records = 20
	j := newMemoryJournal(t, 0)
	for i := 0; j.state.head.Journal.Compaction.Next == ""; i++ {
		j.commit(newSizedRecord(fmt.Sprint(i%records), MaxBytes/2, byte(i)))
	}
	j.forceCompaction()
	first := j.state.head.Sequence
	for range 4 * records {
		j.checkReplay()
		j.commit()
	}
	if journal := j.state.head.Journal; journal.Oldest != first {
		t.Errorf("a full compaction in entry %d left %+v", first, journal)
	}
}
