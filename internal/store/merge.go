package store

import (
	"context"
	"time"
)

// Replacement describes a state that replaces another which it does not descend from: a
// backup that is being restored, or a Consul snapshot that a running controller finds.
type Replacement struct {
	// Previous is the state that is replaced, or nil if this controller has loaded none.
	Previous *State
	// PreviousIsStale is true if the store could not be read, so that Previous may lack the latest commits.
	PreviousIsStale bool
	Restored        *State
	// Taken is the time of the backup, or zero for a snapshot.
	Taken time.Time
}

// MergeFunc returns the writes that copy irreversible changes into the restored state. They are committed before this
// controller serves that state. It may be called again, and its writes must be idempotent.
type MergeFunc func(Replacement) []func(*Txn) error

// applyWrites runs writes on base, and calls commit for each batch that changes something.
// commit returns the state after the batch.
func applyWrites(base *State, writes []func(*Txn) error, commit func(*batch) (*State, error)) (*State, error) {
	for len(writes) > 0 {
		b := newBatch(base)
		for len(writes) > 0 {
			w := &writeRequest{internal: true, fn: writes[0]}
			if !b.addWrite(w) {
				break
			}
			if writes = writes[1:]; w.result != nil {
				return nil, w.result
			}
		}
		if b.dirty {
			var err error
			if base, err = commit(b); err != nil {
				return nil, err
			}
		}
	}
	return base, nil
}

// mergeRollback commits the writes of Config.Merge on top of a loaded state that is older than the
// cache, and returns the result. Any other state is returned as it is.
func (s *Store) mergeRollback(ctx context.Context, loaded *State) (*State, error) {
	previous := s.CachedState()
	if previous == nil || s.merge == nil {
		return loaded, nil
	}
	if isRollback(previous.head, loaded.head) {
		s.mergePending = true
		s.mu.Lock()
		s.handleHistoryChange(previous.head, loaded.head)
		s.mu.Unlock()
	}
	if !s.mergePending {
		return loaded, nil
	}
	merged, err := applyWrites(loaded, s.merge(Replacement{Previous: previous, Restored: loaded}), func(b *batch) (*State, error) {
		// This commit can hide the rollback from other controllers, so it does what they would on noticing one.
		b.head.Revision = max(b.head.Revision, previous.Revision()+revisionJump)
		b.head.Epoch = max(b.head.Epoch, previous.Epoch())
		if b.base.Revision() < previous.Revision()+revisionJump {
			b.head.Term = ""
		}
		pairs, err := s.backend.Do(ctx, b.buildCommitOps(b.base.head.version)...)
		if err != nil {
			return nil, err
		}
		b.head.version = pairs[0].Version
		return &State{head: b.head, records: b.records, store: s}, nil
	})
	s.mergePending = err != nil
	return merged, err
}

// isRollback reports whether now is an earlier state of the same cluster than old, or a fork of one.
func isRollback(old, now head) bool {
	return now.Commit != old.Commit && now.Cluster == old.Cluster && (now.Sequence <= old.Sequence || now.Revision < old.Revision)
}
