package store

// checkFencing returns ErrNotLeader for a write from a term that has ended. The commit is conditional on h, so a
// stale h cannot let the write through. opening marks the term's first write, which sets h.Term.
func (t *Term) checkFencing(h head, opening bool) error {
	if t.ctx.Err() != nil || h.Term != t.id && !opening {
		return ErrNotLeader
	}
	return nil
}

// buildFenceOps makes a commit fail if the lease has lost the lock, even before the next term's first write.
func (t *Term) buildFenceOps() []Op { return []Op{{Verb: Fence, Key: t.lease.Token()}} }
