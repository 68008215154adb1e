package store

// batch is the writes of one commit, run in order against one tree.
type batch struct {
	journalEntry
	base        *State
	records     *tree
	uncachedOps []Op
	size        int
	writes      []*writeRequest
	// term is the Term of the batch's fenced writes, or nil if it has none.
	term *Term
	// dirty is true if there is anything to commit.
	dirty bool
}

// newBatch copies base's tree. The caller holds Store.mu if other goroutines can reach base.
func newBatch(base *State) *batch {
	return &batch{head: base.head.newChild(), base: base, records: base.records.Copy()}
}

// addWrite runs w in the batch. It reports false, with no effect, if w must wait for the next commit.
func (b *batch) addWrite(w *writeRequest) bool {
	if w.term != nil && b.term != nil && w.term != b.term {
		return false
	}
	tx := &Txn{batch: b, head: b.head, records: b.records}
	tx.head.Revision++
	changes, size, err := tx.run(w.run)
	switch keys := len(changes) + len(tx.uncachedOps); {
	case err != nil || keys == 0 && !tx.forceCommit:
		tx.rollBack()
	case len(b.uncachedOps)+len(tx.uncachedOps) > MaxKeys || b.size+size > MaxBytes,
		// A full compaction retains its own journal entry, so that entry must contain no replaced value.
		tx.head.Journal.FullCompaction == tx.head.Sequence && len(b.changes) > 0:
		tx.rollBack()
		return false
	default:
		b.head = tx.head
		b.head.Revision = max(tx.head.Revision, tx.minRevision)
		b.head.Keys = b.records.Len()
		b.head.Journal.Live += tx.computeSizeDelta(changes)
		b.head.Used = b.head.Used || w.term == nil && !w.internal
		b.changes, b.uncachedOps = append(b.changes, changes...), append(b.uncachedOps, tx.uncachedOps...)
		b.size += size
		b.dirty = true
		if w.term != nil {
			b.term = w.term
		}
	}
	w.result = err
	b.writes = append(b.writes, w)
	return true
}

// buildDataOps finishes the batch, and returns the operations that store all of it except the head.
func (b *batch) buildDataOps() []Op {
	b.advanceCompaction()
	ops := b.truncateJournal()
	ops = append(ops, Op{Verb: Set, Key: b.head.formatEntryKey(b.head.Sequence), Value: b.encode()})
	for _, op := range b.uncachedOps {
		op.Key = b.head.archivePrefix() + op.Key
		ops = append(ops, op)
	}
	return ops
}

// buildCommitOps finishes the batch, and returns the transaction that commits it if the head is at version.
func (b *batch) buildCommitOps(version uint64) []Op {
	data := b.buildDataOps()
	ops := []Op{{Verb: Swap, Key: headKey, Value: b.head.encode(), Version: version}}
	if b.term != nil {
		ops = append(ops, b.term.buildFenceOps()...)
	}
	return append(ops, data...)
}
