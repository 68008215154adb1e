package api

import (
	"context"

	"github.com/regent-cp/regent/api/watch"
	"github.com/regent-cp/regent/internal/admission"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/model"
)

// waitUntilSettled blocks until inst has settled, or for at most c.wait. It returns the current document,
// or nil if the instance was deleted. The cached state must already include the awaited write.
func (c *requestContext) waitUntilSettled(inst *model.Instance) *model.Instance {
	ctx, done := c.startLongRunning()
	defer done()
	c.view = nil // Lets the garbage collector free that state during the wait.
	ctx, cancel := context.WithTimeout(ctx, c.wait)
	defer cancel()
	key := inst.Ref().Key()
	changed, unsubscribe := c.server.notifier.Subscribe(watch.InstanceTopic(key), watch.LocationTopic(inst.Location))
	defer unsubscribe()
	for {
		if admission.AcquireSlot(c) != nil {
			return inst
		}
		state := c.server.cfg.Store.CachedState()
		current := record.Instances.Get(state, key)
		switch {
		case inst.ID == "" && record.Storages.Get(state, key).HasPendingPurge():
			// The instance was already deleted, and the wait is for the purge of its volumes.
		case current == nil || current.ID != inst.ID:
			return nil
		default:
			if inst = registry.NewInstanceDocument(state, current, c.principal.CanReadOutput()); isSettled(inst.Status) {
				return inst
			}
		}
		admission.ReleaseSlot(c)
		select {
		case <-changed:
		case <-ctx.Done():
			_ = admission.AcquireSlot(c) // For the response. It fails only if the client has disconnected.
			return inst
		}
	}
}

// isSettled reports whether a wait may end. A deletion settles only if it is
// blocked; otherwise the wait lasts until the instance is gone.
func isSettled(s *model.InstanceStatus) bool {
	// A status that was written in store format 1 has a Reason and no ReasonCode.
	isBlocked := s.ReasonCode != "" || s.Pending != "" || s.Reason != ""
	return s.Settled && (s.State != model.StateDeleting || isBlocked)
}
