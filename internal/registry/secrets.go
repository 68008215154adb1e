package registry

import (
	"context"
	"maps"
	"slices"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/endpoints"
	"github.com/regent-cp/regent/internal/family"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/render"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

// sealOverhead is what encryption adds to a secret: key index, nonce and tag.
const sealOverhead = 1 + 12 + 16

// SetSecrets changes the secrets in values. An empty value is regenerated, and
// a nil one is removed. If values is empty, every generated secret is rotated.
func (r *Registry) SetSecrets(ctx context.Context, caller auth.Principal, ref model.Ref, values map[string]*string, opts Options) (Result[model.Instance], error) {
	return r.applyMutation(ctx, instanceMutation{principal: caller, ref: ref, Options: opts, action: "secrets", edit: func(p *pendingWrite) error {
		if len(values) > 0 {
			return p.setSpec(p.next.Spec, values)
		}
		t, err := r.renderer.GetTemplate(p.view, p.next.Family, p.next.Pin)
		if err != nil {
			return err
		}
		generated := map[string]*string{}
		for name, spec := range t.Family().Secrets {
			if spec.Generate {
				generated[name] = new("")
			}
		}
		if len(generated) == 0 {
			return model.Errorf(model.CodeInvalid, "family %s generates no secrets: name one and supply its value", p.next.Family)
		}
		return p.setSpec(p.next.Spec, generated)
	}})
}

func (p *pendingWrite) setSecrets(t render.Template, values map[string]*string) error {
	if len(values) == 0 {
		return nil
	}
	// The size is checked before the patterns, each of which has its own cost limit.
	suppliedSize := 0
	for _, value := range values {
		suppliedSize += len(record.ValueOrZero(value))
	}
	if len(values) > 2*validation.MaxSecrets || suppliedSize > validation.MaxSecretsSize {
		return validation.NewSecretsLimitError()
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if err := p.setSecret(t, name, values[name]); err != nil {
			return err
		}
	}
	if !isWithinSecretLimits(slices.Collect(maps.Values(p.next.Secrets))) {
		return validation.NewSecretsLimitError()
	}
	for !isWithinSecretLimits(p.next.PreviousSecrets) {
		p.next.PreviousSecrets = p.next.PreviousSecrets[1:]
	}
	return nil
}

func isWithinSecretLimits(secrets []record.Secret) bool {
	size := 0
	for _, s := range secrets {
		size += len(s.Sealed) - sealOverhead
	}
	return len(secrets) <= validation.MaxSecrets && size <= validation.MaxSecretsSize
}

func (p *pendingWrite) setSecret(t render.Template, name string, value *string) error {
	next := &p.next
	switch {
	case value == nil:
		p.retireSecret(name)
		return nil
	case *value == "" && t.Family().Secrets[name].Generate:
		value = new(secret.Generate())
	case *value == "" && t.AllowsSecret(name):
		return model.Invalid("secrets."+name, "the family does not generate it: supply a value")
	default:
		if err := t.CheckSecret(name, *value); err != nil {
			return err
		}
	}
	if p.mutation.Manifest != nil {
		if unchanged, err := p.hasSecretValue(next.Overridden, name, *value); unchanged || err != nil {
			return err
		}
		next.Overridden = record.WithoutEntry(next.Overridden, name)
	}
	if unchanged, err := p.hasSecretValue(next.Secrets, name, *value); unchanged || err != nil {
		return err
	}
	sealed, err := p.registry.cfg.Keys.Seal(p.view, *value)
	if err != nil {
		return err
	}
	p.retireSecret(name)
	next.Secrets = record.WithEntry(next.Secrets, name, sealed)
	return nil
}

func (p *pendingWrite) hasSecretValue(secrets map[string]record.Secret, name, value string) (bool, error) {
	sealed, ok := secrets[name]
	if !ok {
		return false, nil
	}
	storedValue, err := p.registry.cfg.Keys.Open(p.view, sealed)
	return storedValue == value, err
}

// retireSecret moves a secret to PreviousSecrets, where it is kept for masking.
func (p *pendingWrite) retireSecret(name string) {
	next := &p.next
	current, ok := next.Secrets[name]
	if !ok {
		return
	}
	next.Secrets = record.WithoutEntry(next.Secrets, name)
	next.PreviousSecrets = append(slices.Clip(next.PreviousSecrets), current)
	if _, isOverridden := next.Overridden[name]; !isOverridden && p.mutation.Manifest == nil && record.IsManifestSource(next.Source) && len(next.Overridden) < validation.MaxSecrets {
		next.Overridden = record.WithEntry(next.Overridden, name, current)
	}
}

// Secrets returns the values of an instance's secrets.
func (r *Registry) Secrets(v store.View, caller auth.Principal, ref model.Ref) (map[string]string, error) {
	if err := caller.Authorize(model.RoleEditor); err != nil {
		return nil, err
	}
	inst, err := r.Lookup(v, caller, ref)
	if err != nil {
		return nil, err
	}
	return r.cfg.Keys.OpenAll(v, inst.Secrets)
}

// Outputs returns the connection details of the ready replicas or, if there are none,
// of the next replica to start. It omits the outputs that need a missing endpoint.
func (r *Registry) Outputs(v store.View, caller auth.Principal, ref model.Ref) (map[string]string, error) {
	if err := caller.Authorize(model.RoleEditor); err != nil {
		return nil, err
	}
	inst, err := r.Lookup(v, caller, ref)
	if err != nil {
		return nil, err
	}
	resolved := endpoints.Resolve(v, inst.Key())
	revision := resolved.Workload
	if revision == nil {
		return map[string]string{}, nil
	}
	if !resolved.HasReadyReplica {
		revision = r.getNextWorkloadRevision(v, inst)
	}
	values, err := r.cfg.Keys.OpenAll(v, inst.Secrets, revision.Secrets)
	if err != nil {
		return nil, err
	}
	return family.Outputs(revision.Workload, values, resolved.Serving), nil
}

// getNextWorkloadRevision returns the workload that the next replica of inst starts with. inst must have a plan.
func (r *Registry) getNextWorkloadRevision(v store.View, inst *record.Instance) *record.WorkloadRevision {
	plan := record.Plans.Get(v, inst.Key())
	if w, err := r.Render(v, inst); err == nil && plan.AllowsWorkload(inst, w.Hash()) {
		return &record.WorkloadRevision{Workload: w, Secrets: inst.Secrets}
	}
	return plan.Target
}
