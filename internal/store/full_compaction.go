package store

import "context"

// ForceCompaction starts a full compaction, which removes every table value that this write or an earlier one has
// replaced. Later commits perform it; Store.FinishFullCompaction completes it immediately.
func (tx *Txn) ForceCompaction() {
	tx.head.Journal.FullCompaction, tx.head.Journal.Compaction = tx.head.Sequence, compaction{From: tx.head.Sequence}
	tx.forceCommit = true
}

// FinishFullCompaction makes empty commits until no full compaction is pending.
func (s *Store) FinishFullCompaction(ctx context.Context) error {
	for {
		var pending bool
		err := s.submitWrite(ctx, &writeRequest{internal: true, fn: func(tx *Txn) error {
			pending = tx.head.Journal.isFullCompactionPending()
			tx.forceCommit = pending
			return nil
		}})
		if err != nil || !pending {
			return err
		}
	}
}

func (e journalRange) isFullCompactionPending() bool { return e.Oldest < e.FullCompaction }
