// Package render turns a stored instance into the workload that its location runs,
// and validates the instance against its family, its volumes and that location.
package render

import (
	"cmp"
	"maps"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/regent-cp/regent/internal/family"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

const maxCachedFamilies = 1024

// WorkloadValidator is the part of a driver that rejects what its engine cannot run.
type WorkloadValidator interface {
	ValidateWorkload(w, previous *model.Workload) error
}

// LocationLookup returns a location's engine and driver, or zero values if it is not configured.
type LocationLookup func(name string) (model.Engine, WorkloadValidator)

// Renderer renders instances. It writes nothing to the store, and is safe for concurrent use.
type Renderer struct {
	keys           *secret.Keyring
	lookupLocation LocationLookup
	// compiledFamilies is keyed by the address of the stored document, which is never modified.
	compiledFamilies *lru.Cache[*model.Family, *CompiledFamily]
}

// New returns a Renderer that seals generated secrets with keys.
func New(keys *secret.Keyring, lookupLocation LocationLookup) *Renderer {
	cache, _ := lru.New[*model.Family, *CompiledFamily](maxCachedFamilies) // It fails only for a size below 1.
	return &Renderer{keys: keys, lookupLocation: lookupLocation, compiledFamilies: cache}
}

// Render returns the workload that inst is expected to run, at inst.Pin.
func (r *Renderer) Render(v store.View, inst *record.Instance) (*model.Workload, error) {
	t, err := r.GetTemplate(v, inst.Family, inst.Pin)
	if err != nil {
		return nil, err
	}
	return r.renderTemplate(t, inst)
}

func (r *Renderer) renderTemplate(t Template, inst *record.Instance) (*model.Workload, error) {
	// A secret that the family has dropped stays in the record, in case a later revision declares it again.
	secrets := inst.GetSecretVersions()
	maps.DeleteFunc(secrets, func(name, _ string) bool { return !t.AllowsSecret(name) })
	engine, _ := r.lookupLocation(inst.Location)
	return t.Render(family.Input{
		Ref:     inst.Ref,
		Engine:  cmp.Or(engine, inst.Engine),
		Options: t.mergeImmutableOptions(inst),
		Values:  t.Values[inst.Location],
		Secrets: secrets,
		Ports:   inst.Spec.Ports,
	})
}

// RenderAndValidate checks inst against t, its volumes and its location, and returns its workload. It sets the
// fields that follow from those: Spec.Options, ImmutableOptions, Secrets, Engine and Request. It replaces
// maps and never modifies them, so inst may be a shallow copy of a stored record.
func (r *Renderer) RenderAndValidate(v store.View, t Template, inst *record.Instance) (*model.Workload, error) {
	if err := t.normalizeOptions(inst); err != nil {
		return nil, err
	}
	if err := r.generateMissingSecrets(v, t, inst); err != nil {
		return nil, err
	}
	w, err := r.renderTemplate(t, inst)
	if err != nil {
		return nil, err
	}
	if inst.Spec.IdleTimeout != 0 && w.Idle == nil {
		return nil, model.Invalid("idle_timeout", "family %s cannot tell when an instance is idle", inst.Family)
	}
	if err := checkVolumes(w, inst, record.GetStorage(v, inst)); err != nil {
		return nil, err
	}
	if engine, validator := r.lookupLocation(inst.Location); validator != nil {
		capabilities := record.ValueOrZero(record.Locations.Get(v, inst.Location)).Capabilities
		if err := cmp.Or(validator.ValidateWorkload(w, getTargetWorkload(v, inst.Key())), capabilities.Check(w)); err != nil {
			if model.CodeOf(err) == "" {
				err = model.Errorf(model.CodeInvalid, "%v", err)
			}
			return nil, validation.WithSubject("location "+inst.Location+" cannot run it", err)
		}
		inst.Engine = engine
	}
	inst.Request = record.ResourceRequest{Resources: w.Resources, Replicas: w.Replicas, Volumes: w.Volumes}
	return w, nil
}

// getTargetWorkload returns the workload of the instance's Plan.Target, or nil.
func getTargetWorkload(v store.View, key string) *model.Workload {
	if plan := record.Plans.Get(v, key); plan != nil && plan.Target != nil {
		return plan.Target.Workload
	}
	return nil
}

func (r *Renderer) generateMissingSecrets(v store.View, t Template, inst *record.Instance) error {
	for name, spec := range t.Family().Secrets {
		if _, ok := inst.Secrets[name]; ok || !spec.Generate {
			continue
		}
		sealed, err := r.keys.Seal(v, secret.Generate())
		if err != nil {
			return err
		}
		inst.Secrets = record.WithEntry(inst.Secrets, name, sealed)
	}
	return nil
}

// checkVolumes fails if w shrinks a volume, changes its class, or mounts one that is being purged. It covers
// the volumes in storage, and those in inst.Request, which the leader may be provisioning concurrently.
func checkVolumes(w *model.Workload, inst *record.Instance, storage *record.Storage) error {
	for _, name := range slices.Sorted(maps.Keys(w.Volumes)) {
		requested, existing := w.Volumes[name], inst.Request.Volumes[name]
		if storage != nil {
			if provisioned, ok := storage.Volumes[name]; provisioned.Purge {
				return validation.NewVolumePurgingError(name)
			} else if ok {
				existing = model.Volume{Class: provisioned.Class, SizeMB: max(existing.SizeMB, provisioned.SizeMB)}
			}
		}
		switch {
		case existing.Class != "" && existing.Class != requested.Class:
			return model.Invalid("volumes."+name, "it is %s, and cannot become %s", existing.Class, requested.Class)
		case requested.SizeMB < existing.SizeMB:
			return model.Invalid("volumes."+name, "it has %d MB, and cannot shrink to %d: sizes only grow", existing.SizeMB, requested.SizeMB)
		}
	}
	return nil
}

// PredictRestart returns the restart that replacing old with next, whose workload is w, would cause, or nil.
func (r *Renderer) PredictRestart(v store.View, old, next *record.Instance, w *model.Workload) *model.Restart {
	if old == nil || w == nil || !record.ShouldRun(v, old) || !next.IsEnabled() {
		return nil
	}
	if plan := record.Plans.Get(v, old.Key()); plan != nil && plan.Rejected != nil && plan.Rejected.Hash == w.Hash() {
		return nil
	}
	isManual := next.Spec.Updates == model.UpdatesManual
	// A switch from manual to automatic updates applies a pending change.
	appliesPendingChange := old.Spec.Updates == model.UpdatesManual && !isManual
	running, err := r.Render(v, old)
	if err == nil && running.Hash() == w.Hash() && !appliesPendingChange {
		return nil
	}
	if running = cmp.Or(getTargetWorkload(v, old.Key()), running); running == nil {
		return nil
	}
	causes := running.RestartCauses(w)
	if len(causes) == 0 {
		return nil
	}
	return &model.Restart{Ref: old.Ref, Causes: causes, Manual: isManual}
}
