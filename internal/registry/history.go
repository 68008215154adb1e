package registry

import (
	"cmp"
	"context"
	"slices"

	"github.com/regent-cp/regent/internal/admission"
	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

func newHistoryEntry(inst *record.Instance) *record.Revision {
	return &record.Revision{
		Revision: model.Revision{
			Revision: inst.Revision, Time: inst.UpdatedAt, By: inst.UpdatedBy, Action: inst.Action, Spec: withDefaults(inst.Spec),
		},
		Secrets: inst.GetSecretVersions(), Delta: inst.Delta,
	}
}

// diffRevisions lists what differs between two revisions. Either may be nil.
func diffRevisions(from, to *record.Revision) []model.Change {
	from, to = cmp.Or(from, new(record.Revision)), cmp.Or(to, new(record.Revision))
	return append(Diff(&from.Spec, &to.Spec), diffSecrets(from.Secrets, to.Secrets)...)
}

// diffSpecs lists what differs between two specs, except active.
func diffSpecs(from, to model.InstanceSpec) []model.Change {
	from.Active = to.Active
	return Diff(&from, &to)
}

// computeDelta describes the revision that replaces old with next.
func computeDelta(old, next *record.Instance) *record.Delta {
	from, to := newHistoryEntry(old), newHistoryEntry(next)
	to.Spec = from.Spec
	to.Spec.Active = new(next.Spec.IsActive())
	spec := old.Spec
	spec.Active = next.Spec.Active
	return &record.Delta{IsSpecChanged: !record.EqualJSON(spec, next.Spec), OtherChanges: diffRevisions(from, to)}
}

// History returns an instance's last revisions, newest first.
func (r *Registry) History(ctx context.Context, v store.View, caller auth.Principal, ref model.Ref) ([]model.Revision, error) {
	inst, err := r.Lookup(v, caller, ref)
	if err != nil {
		return nil, err
	}
	revisions, err := r.readRevisions(ctx, inst)
	if err != nil {
		return nil, err
	}
	if err := admission.AcquireSlot(ctx); err != nil {
		return nil, err
	}
	history := make([]model.Revision, min(len(revisions), record.MaxHistory))
	for i := range history {
		history[i] = revisions[i].Revision
		switch {
		case i+1 == len(revisions):
		case revisions[i].Delta == nil:
			history[i].Changes = diffRevisions(revisions[i+1], revisions[i])
		default:
			history[i].Changes = append(diffSpecs(revisions[i+1].Spec, revisions[i].Spec), revisions[i].Delta.OtherChanges...)
		}
	}
	return history, nil
}

// readRevisions returns the current and the archived revisions of inst, newest first.
func (r *Registry) readRevisions(ctx context.Context, inst *record.Instance) ([]*record.Revision, error) {
	archived, err := record.History.List(ctx, r.cfg.Store, inst.ID+"/")
	if err != nil {
		return nil, err
	}
	revisions := []*record.Revision{newHistoryEntry(inst)}
	for _, entry := range archived {
		// The archive is read later than the record, and may be ahead of it.
		if entry.Revision.Revision < inst.Revision {
			revisions = append(revisions, entry)
		}
	}
	slices.SortFunc(revisions, func(a, b *record.Revision) int { return cmp.Compare(b.Revision.Revision, a.Revision.Revision) })
	return revisions, nil
}

// Rollback sets an instance's spec to that of an earlier revision or, if revision
// is 0, to the latest spec that differs. Its secrets and the field active do not change.
func (r *Registry) Rollback(ctx context.Context, caller auth.Principal, ref model.Ref, revision uint64, opts Options) (result Result[model.Instance], err error) {
	if err := caller.Authorize(model.RoleEditor); err != nil {
		return result, err
	}
	state, err := r.readState(ctx)
	if err != nil {
		return result, err
	}
	inst, err := r.Lookup(state, caller, ref)
	if err != nil {
		return result, err
	}
	spec, specErr := r.findRollbackSpec(ctx, inst, revision)
	if model.CodeOf(specErr) == model.CodeUnavailable {
		return result, specErr
	}
	return r.applyMutation(ctx, instanceMutation{principal: caller, ref: ref, Options: opts, action: "rollback", edit: func(p *pendingWrite) error {
		if p.old.Revision != inst.Revision {
			return model.Errorf(model.CodeConflict, "it changed from revision %d to %d during the rollback: read its history again", inst.Revision, p.old.Revision)
		}
		if specErr != nil {
			return specErr
		}
		return p.setSpec(spec, nil)
	}})
}

func (r *Registry) findRollbackSpec(ctx context.Context, inst *record.Instance, revision uint64) (zero model.InstanceSpec, err error) {
	lease, err := acquireLease(ctx, r.rollbackReads, admission.GetTenant(ctx), 1)
	if err != nil {
		return zero, err
	}
	defer lease.Release()
	revisions, err := r.readRevisions(ctx, inst)
	if err != nil {
		return zero, err
	}
	for _, entry := range revisions[:min(len(revisions), record.MaxHistory)] {
		spec := entry.Spec
		spec.Active = revisions[0].Spec.Active
		if entry.Revision.Revision == revision || revision == 0 && !record.EqualJSON(spec, revisions[0].Spec) {
			return spec, nil
		}
	}
	if revision == 0 {
		return zero, model.Errorf(model.CodeConflict, "its history has no other spec to roll back to")
	}
	return zero, model.Invalid("revision", "%d is not in its history, which has the latest revision and the last %d changes of the spec before it", revision, record.MaxHistory-1)
}

// Events returns an instance's last record.MaxEvents events, oldest first.
func (r *Registry) Events(ctx context.Context, v store.View, caller auth.Principal, ref model.Ref) ([]model.Event, error) {
	inst, err := r.Lookup(v, caller, ref)
	if err != nil {
		return nil, err
	}
	ring, err := record.Events.List(ctx, r.cfg.Store, inst.ID+"/")
	if err != nil {
		return nil, err
	}
	// Starting at the oldest slot keeps events of the same instant in order.
	var oldest uint64
	if status := record.Statuses.Get(v, inst.Key()); status != nil {
		oldest = status.EventCount
	}
	events := make([]model.Event, 0, len(ring))
	for n := range uint64(record.MaxEvents) {
		if event := ring[record.EventKey(inst.ID, oldest+n)]; event != nil {
			events = append(events, event.ToDocument(caller.CanReadOutput()))
		}
	}
	slices.SortStableFunc(events, func(a, b model.Event) int { return a.Time.Compare(b.Time) })
	return events, nil
}
