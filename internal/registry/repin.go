package registry

import (
	"github.com/regent-cp/regent/internal/quota"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Render returns the workload that inst is expected to run.
func (r *Registry) Render(v store.View, inst *record.Instance) (*model.Workload, error) {
	return r.renderer.Render(v, inst)
}

// Repin returns a copy of inst at another pin, and writes nothing. It fails if the family
// or the engine rejects the instance, and with CodeForbidden if it would exceed a quota.
func (r *Registry) Repin(v store.View, inst *record.Instance, pin record.Pin) (*record.Instance, error) {
	t, err := r.renderer.GetTemplate(v, inst.Family, pin)
	if err != nil {
		return nil, err
	}
	next := *inst
	next.Pin = pin
	if _, err := r.renderer.RenderAndValidate(v, t, &next); err != nil {
		return nil, err
	}
	if err := r.CheckRepinQuota(v, inst, &next); err != nil {
		return nil, err
	}
	return &next, nil
}

// CheckRepinQuota fails with CodeForbidden if replacing old with next, a result
// of Repin, would exceed the tenant's quota. It does not render, so it may run in a Txn.
func (r *Registry) CheckRepinQuota(v store.View, old, next *record.Instance) error {
	return r.quotas.Check(v, old.Tenant, quota.ComputeDelta(v, old, next, record.ShouldRun(v, old)))
}
