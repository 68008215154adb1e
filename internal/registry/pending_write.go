package registry

import (
	"cmp"
	"maps"
	"slices"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

// pendingWrite is the validated result of an instanceMutation, or its error, before the commit.
type pendingWrite struct {
	readSet
	registry *Registry
	view     *store.State
	mutation *instanceMutation

	next record.Instance
	// workload is set if next has been rendered.
	workload *model.Workload
	restart  bool
	// wakes ends a suspension, and restarts the idle timeout.
	wakes bool

	// The remaining fields are computed last, so that the commit does not have to.
	err           error
	isNewRevision bool
	dryRunPreview *model.Preview
	ports         portClaim
	// estimatedBytes is the approximate size of the commit.
	estimatedBytes int
}

func (r *Registry) prepareWrite(v *store.State, mutation *instanceMutation) *pendingWrite {
	p := &pendingWrite{readSet: loadReadSet(v, mutation.ref), registry: r, view: v, mutation: mutation}
	if p.err = p.initializeNext(); p.err == nil {
		p.err = validation.WithSubject("instance "+mutation.ref.String(), p.applyEdit())
	}
	if p.err != nil {
		return p
	}
	if p.wakes {
		p.next.Suspended = false
	}
	if p.isNewRevision = p.needsRevision(); p.isNewRevision {
		if p.old != nil && v.Format() >= 2 {
			p.next.Delta = computeDelta(p.old, &p.next)
		}
		p.estimatedBytes = p.old.EstimateSize() + p.next.EstimateSize()
		p.ports = p.computePortClaim()
		if mutation.DryRun {
			p.dryRunPreview = p.buildPreview(v)
		}
	}
	return p
}

// initializeNext sets p.next to a copy of the stored record, or to a new record if the mutation may create one.
func (p *pendingWrite) initializeNext() error {
	r, ref := p.registry, p.mutation.ref
	switch _, configured := r.getLocation(ref.Location); {
	case p.old != nil:
		p.next = *p.old
		return nil
	case !p.mutation.mayCreate:
		return r.newInstanceNotFoundError(p.view, ref)
	case !configured:
		return newNotFoundError("location", ref.Location, r.suggestLocation(ref.Location))
	case p.tenant == nil:
		return newNotFoundError("tenant", ref.Tenant, "")
	case p.family == nil:
		return newFamilyNotFoundError(p.view, p.mutation.principal, ref.Family)
	}
	p.next = record.Instance{Ref: ref, ID: model.NewID(), Storage: model.NewID(), Pin: p.newPin}
	if p.storage != nil {
		p.next.Storage = p.storage.ID
	}
	if p.orphan != nil {
		p.next.ID, p.next.Storage = p.orphan.ID, p.orphan.Storage
	}
	if storage := record.GetStorage(p.view, &p.next); storage != nil && storage.Released != nil {
		p.next.ImmutableOptions, p.next.Secrets = storage.Released.ImmutableOptions, storage.Released.Secrets
	}
	return nil
}

// applyEdit checks the mutation's preconditions, runs its edit function, and checks ownership and the tenant's allowlists.
func (p *pendingWrite) applyEdit() (err error) {
	mutation := p.mutation
	err = cmp.Or(p.registry.checkIsolation(p.view, mutation.principal, mutation.ref.Location), mutation.checkIfMatch(p.next.Revision), p.checkNotDeleting())
	if err != nil {
		return err
	}
	if p.old == nil {
		if err := checkTenantAllowlists(p.tenant, mutation.ref); err != nil {
			return err
		}
	}
	if err := mutation.edit(p); err != nil {
		return err
	}
	isSpecChanged := p.isSpecChanged()
	if p.next.Source, err = mutation.resolveOwner(p.next.Source, isSpecChanged || p.next.Deleting); err != nil {
		return err
	}
	// An instance outside its tenant's allowlists can still be stopped, restarted and deleted.
	if p.old != nil && p.willRun() && (isSpecChanged || !record.ShouldRun(p.view, p.old)) {
		return checkTenantAllowlists(p.tenant, mutation.ref)
	}
	return nil
}

func (p *pendingWrite) wasSuspended() bool { return p.old != nil && record.IsSuspended(p.view, p.old) }

// willRun reports whether the instance is meant to have replicas after the write.
func (p *pendingWrite) willRun() bool { return p.next.IsEnabled() && (p.wakes || !p.wasSuspended()) }

func (p *pendingWrite) checkNotDeleting() error {
	if p.old != nil && p.old.Deleting && p.mutation.action != actionDelete {
		return model.Errorf(model.CodeConflict, "it is being deleted: try again when the deletion has finished")
	}
	if p.old == nil && p.storage != nil {
		for name, volume := range p.storage.Volumes {
			if volume.Purge {
				return validation.NewVolumePurgingError(name)
			}
		}
	}
	return nil
}

func checkTenantAllowlists(tenant *model.Tenant, ref model.Ref) error {
	switch {
	case len(tenant.Locations) > 0 && !slices.Contains(tenant.Locations, ref.Location):
		return model.Errorf(model.CodeForbidden, "tenant %s may use only the locations %v", tenant.Name, tenant.Locations)
	case len(tenant.Families) > 0 && !slices.Contains(tenant.Families, ref.Family):
		return model.Errorf(model.CodeForbidden, "tenant %s may use only the families %v", tenant.Name, tenant.Families)
	}
	return nil
}

func (p *pendingWrite) isSpecChanged() bool {
	return p.old == nil || !record.EqualJSON(p.old.Spec, p.next.Spec)
}

// needsRevision reports whether the write makes a new revision. While the instance
// is held, any write through the API does, since a new revision ends the hold.
func (p *pendingWrite) needsRevision() bool {
	old, next := p.old, &p.next
	return p.restart || p.isSpecChanged() ||
		p.wakes && p.view.Format() < 2 || // Format 1 has no suspension record.
		old.Deleting != next.Deleting || old.Purge != next.Purge ||
		!maps.EqualFunc(old.Secrets, next.Secrets, record.Secret.SameVersion) || !maps.EqualFunc(old.Overridden, next.Overridden, record.Secret.SameVersion) ||
		p.mutation.Manifest == nil && p.plan.held && p.plan.heldRevision == old.Revision
}

// setSpec replaces the spec and the given secrets. If a rollout has not reached the instance yet, the spec must be valid
// at the latest pin. The instance keeps its pin if the spec is valid there too, unless it is held after a restore
// and already runs the latest pin's workload.
func (p *pendingWrite) setSpec(spec model.InstanceSpec, secrets map[string]*string) error {
	if spec.IsActive() {
		spec.Active = nil
	} else {
		p.wakes = p.wasSuspended()
	}
	if spec.Updates == model.UpdatesAutomatic {
		spec.Updates = ""
	}
	p.next.Spec = spec
	latest := *p
	err := p.validateAtPin(p.next.Pin, secrets)
	if !p.isPinOutdated() || err == nil && !p.isSpecChanged() {
		return err
	}
	if err := latest.validateAtPin(p.newPin, secrets); err != nil {
		return err
	}
	if err != nil || p.getHeldWorkloadHash() == latest.workload.Hash() {
		*p = latest
	}
	return nil
}

// getHeldWorkloadHash returns the hash of the workload that a held instance runs, or "" if it is not held.
func (p *pendingWrite) getHeldWorkloadHash() string {
	if p.old == nil || !p.plan.held {
		return ""
	}
	return record.GetStatus(p.view, p.old).CurrentHash
}

func (p *pendingWrite) isPinOutdated() bool { return p.next.Pin != p.newPin && !p.isRolloutHalted }

func (p *pendingWrite) validateAtPin(pin record.Pin, secrets map[string]*string) error {
	t, err := p.registry.renderer.GetTemplate(p.view, p.next.Family, pin)
	if err != nil {
		return err
	}
	p.next.Pin = pin
	if err := p.setSecrets(t, secrets); err != nil {
		return err
	}
	p.workload, err = p.registry.renderer.RenderAndValidate(p.view, t, &p.next)
	return err
}
