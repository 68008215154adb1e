package registry

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/regent-cp/regent/internal/admission"
	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/quota"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

// The values of record.Instance.Action that the registry branches on.
const (
	actionCreate = string(model.ActionCreate)
	actionUpdate = string(model.ActionUpdate)
	actionDelete = string(model.ActionDelete)
)

// instanceMutation is one write request for an instance. Its edit function modifies pendingWrite.next.
type instanceMutation struct {
	Options
	principal auth.Principal
	ref       model.Ref
	action    string
	mayCreate bool
	edit      func(*pendingWrite) error
}

// errStaleReadSet means that the readSet of a pendingWrite changed before its commit.
var errStaleReadSet = errors.New("the read set changed before the commit")

// applyMutation authorizes and commits a mutation. It validates and renders on the
// calling goroutine, and again if the readSet has changed by the time of the commit.
func (r *Registry) applyMutation(ctx context.Context, mutation instanceMutation) (result Result[model.Instance], err error) {
	if err := mutation.principal.Authorize(model.RoleEditor); err != nil {
		return result, err
	}
	if mutation.ref, err = r.Resolve(mutation.principal, mutation.ref); err != nil {
		return result, err
	}
	// Concurrent mutations of one instance would invalidate each other's read sets.
	instanceLock, err := acquireLease(ctx, r.instanceLocks, mutation.ref.Key(), 1)
	if err != nil {
		return result, err
	}
	defer instanceLock.Release()
	if mutation.Manifest == nil {
		lease, err := acquireLease(ctx, r.pendingWrites, admission.GetTenant(ctx), 1)
		if err != nil {
			return result, err
		}
		defer lease.Release()
	}
	for {
		if result, err = r.tryMutation(ctx, &mutation); !errors.Is(err, errStaleReadSet) {
			return result, err
		}
	}
}

func (r *Registry) tryMutation(ctx context.Context, mutation *instanceMutation) (zero Result[model.Instance], err error) {
	if err := admission.AcquireSlot(ctx); err != nil {
		return zero, newCanceledError(err)
	}
	state, err := r.getState(ctx)
	if err != nil {
		return zero, err
	}
	p := r.prepareWrite(state, mutation)
	if p.tenant != nil && p.tenant.Quota != (model.Quota{}) {
		r.quotas.Refresh()
	}
	options := mutation.Options
	options.estimatedBytes = p.estimatedBytes
	return commitWrite(ctx, r, options, func(tx *store.Txn) (Result[model.Instance], error) {
		if p.readSet != loadReadSet(tx, mutation.ref) {
			return zero, errStaleReadSet
		}
		if p.err != nil {
			return zero, p.err
		}
		return p.commit(tx)
	})
}

// commit writes p to tx. It does not modify p, since the store may run the transaction again.
func (p *pendingWrite) commit(tx *store.Txn) (Result[model.Instance], error) {
	old, next, mutation := p.old, p.next, p.mutation
	result := Result[model.Instance]{Action: model.ActionUpdate}
	if !p.isNewRevision {
		if next.Source == old.Source && !p.wakes {
			return Result[model.Instance]{Action: model.ActionNone, Document: NewInstanceDocument(tx, old, true)}, nil
		}
		// An instance that only wakes, or moves between files, keeps its revision.
		next = *old
		next.Source, next.Suspended = p.next.Source, p.next.Suspended
	}
	if err := cmp.Or(p.registry.quotas.Check(tx, next.Tenant, quota.ComputeDelta(tx, old, &next, p.willRun())), p.checkPortClaim(tx)); err != nil {
		return result, validation.WithSubject("instance "+next.String(), err)
	}
	now := time.Now().UTC().Truncate(time.Millisecond)
	if p.wakes && tx.Format() >= 2 {
		record.Suspensions.Put(tx, next.Key(), &record.Suspension{Serial: tx.Revision(), At: now, By: mutation.principal.Name})
	}
	if !p.isNewRevision {
		record.Instances.Put(tx, next.Key(), &next)
		result.Document = NewInstanceDocument(tx, &next, true)
		return result, nil
	}
	next.Revision, next.Action = mutation.getNextRevision(tx, next.Revision), mutation.action
	next.UpdatedBy, next.UpdatedAt = mutation.principal.Name, now
	if p.restart {
		next.Restart = next.Revision
	}
	if next.Deleting {
		result.Action = model.ActionDelete
	}
	result.Preview = p.dryRunPreview
	if old == nil {
		result.Action, next.Action = model.ActionCreate, actionCreate
		p.adoptOrphanAndVolumes(tx, &next)
	} else if old.Delta == nil || old.Delta.IsSpecChanged {
		record.History.Put(tx, record.HistoryKey(old.ID, old.HistoryCount), newHistoryEntry(old))
		next.HistoryCount++
	}
	record.Instances.Put(tx, next.Key(), &next)
	result.Document = NewInstanceDocument(tx, &next, true)
	return result, nil
}

// adoptOrphanAndVolumes assigns to a new instance the orphan and the released volumes that have its name.
func (p *pendingWrite) adoptOrphanAndVolumes(tx *store.Txn, next *record.Instance) {
	if p.orphan != nil {
		next.Adopted = next.Revision
		record.Orphans.Delete(tx, p.orphan.ID)
	}
	switch {
	case p.storage == nil:
	case p.storage.ID == next.Storage:
		taken := *p.storage
		taken.Released = nil
		record.Storages.Put(tx, next.Key(), &taken)
	default:
		// The orphan has other volumes, so these were purged after the backup that still lists them.
		record.Storages.Delete(tx, next.Key())
	}
}
