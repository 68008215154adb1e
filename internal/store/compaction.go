package store

// The journal retains every version of a record until it is compacted. Compaction is incremental: each commit also
// rewrites the next few records, in key order. Once all are rewritten, no entry before the compaction's first is
// needed. Its progress is in the head, so any controller's commit continues it.
const (
	// entryOverhead is about the memory that Consul uses for a key, in addition to its value.
	entryOverhead = 2 << 10
	// A commit rewrites rewriteFactor times the bytes that it changes, up to MaxBytes, so compaction keeps up.
	rewriteFactor   = 4
	minRewriteBytes = 16 << 10
)

// journalRange is the range of journal entries that contains the state, and their size.
type journalRange struct {
	// Oldest is the first entry that is still stored.
	Oldest uint64 `json:"oldest"`
	// Base is the entry from which a replay yields the whole state.
	Base uint64 `json:"base"`
	// Bytes is the cost of the entries from Base on, and Live the size of the state.
	Bytes      int        `json:"bytes"`
	Live       int        `json:"live"`
	Compaction compaction `json:"sweep,omitzero"`
	// FullCompaction is the first entry of the latest full compaction. All older entries are deleted.
	FullCompaction uint64 `json:"scrub,omitempty"`
}

// compaction is the progress of the running compaction, or zero if there is none.
type compaction struct {
	// From is its first entry, and Bytes the cost of the entries since.
	From  uint64 `json:"from"`
	Bytes int    `json:"bytes"`
	// Next is the first key that has not been rewritten.
	Next string `json:"next"`
}

// needsCompaction reports whether the journal costs over twice what a compaction would leave of it.
func (e journalRange) needsCompaction() bool { return e.Bytes > 2*e.Live+JournalLength*entryOverhead }

// advanceCompaction adds a complete batch to the journal's size, and selects the records that it rewrites.
func (b *batch) advanceCompaction() {
	journal, changed := &b.head.Journal, sumSizes(b.changes)
	if journal.Compaction.From == 0 && journal.needsCompaction() {
		journal.Compaction.From = b.head.Sequence
	}
	if journal.Compaction.From == 0 {
		journal.Bytes += entryOverhead + changed
		return
	}
	capacity := min(max(rewriteFactor*changed, minRewriteBytes), MaxBytes)
	if journal.isFullCompactionPending() {
		capacity = MaxBytes
	}
	var finished bool
	b.rewritten, journal.Compaction.Next, finished = selectRecordsToRewrite(b.records, journal.Compaction.Next, capacity)
	cost := entryOverhead + changed + sumSizes(b.rewritten)
	journal.Bytes += cost
	journal.Compaction.Bytes += cost
	if finished {
		journal.Base, journal.Bytes, journal.Compaction = journal.Compaction.From, journal.Compaction.Bytes, compaction{}
	}
}

// selectRecordsToRewrite returns the records, starting at from, that fit in capacity (at least one), and the next
// key.
func selectRecordsToRewrite(records *tree, from string, capacity int) (selected []keyValue, next string, finished bool) {
	for e := range scanTree(records, "", from) {
		if capacity -= e.size(); capacity < 0 && len(selected) > 0 {
			return selected, e.key, false
		}
		selected = append(selected, e)
	}
	return selected, "", true
}

// truncateJournal returns operations that delete the oldest entries, once no load or lagging controller needs them.
func (b *batch) truncateJournal() []Op {
	journal := &b.head.Journal
	oldest, needed := journal.Oldest, min(journal.Base, max(journal.FullCompaction, b.head.Sequence+1-min(JournalLength, b.head.Sequence)))
	switch end := oldest - oldest%blockLength + blockLength; {
	case end <= needed:
		journal.Oldest = end
		return []Op{{Verb: DeletePrefix, Key: b.head.formatBlockPrefix(oldest)}}
	case oldest < needed && journal.isFullCompactionPending():
		journal.Oldest++
		return []Op{{Verb: Delete, Key: b.head.formatEntryKey(oldest)}}
	}
	return nil
}
