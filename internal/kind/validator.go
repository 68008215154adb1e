package kind

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/regent-cp/regent/configs"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/family"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

// Validator checks documents without a controller, against the documents that
// were added to it and the families that this release ships.
type Validator struct {
	settings model.Settings
	// compiled caches families by name. It holds nil for one that is unknown or invalid.
	compiled map[string]*family.Compiled
	// compileErrors has a key for each added family, with nil if it is valid.
	compileErrors map[string]error
}

// NewValidator returns a Validator that has only the shipped families.
func NewValidator() *Validator {
	return &Validator{compiled: map[string]*family.Compiled{}, compileErrors: map[string]error{}}
}

// Add makes object available to the documents that depend on it. Add every document before validating any.
func (v *Validator) Add(object Object) {
	switch doc := object.(type) {
	case *model.Settings:
		v.settings = *doc
	case *model.Family:
		v.compiled[doc.Name], v.compileErrors[doc.Name] = family.Compile(doc)
	}
}

// HasFamily reports whether a family with this name was added.
func (v *Validator) HasFamily(name string) bool {
	_, isAdded := v.compileErrors[name]
	return isAdded
}

// findFamily returns the added family, or else the shipped one. It returns nil if that is unknown or invalid.
func (v *Validator) findFamily(name string) *family.Compiled {
	if _, isCached := v.compiled[name]; !isCached {
		var shipped model.Family
		v.compiled[name] = nil
		if document.Decode(name, configs.Families()[name], &shipped) == nil {
			v.compiled[name], _ = family.Compile(&shipped) // A test compiles every shipped family.
		}
	}
	return v.compiled[name]
}

func (v *Validator) validateInstance(inst *model.Instance) (warning string, err error) {
	if _, err = v.NormalizeInstance(inst); err == nil && v.findFamily(inst.Family) == nil {
		warning = fmt.Sprintf("its options are not checked, since the files hold no valid family %s", inst.Family)
	}
	return warning, err
}

// NormalizeInstance validates inst, and returns its spec as it would be stored.
func (v *Validator) NormalizeInstance(inst *model.Instance) (*model.InstanceSpec, error) {
	spec, compiled := inst.InstanceSpec, v.findFamily(inst.Family)
	err := validation.ValidateInstance(inst)
	if err != nil || compiled == nil {
		return &spec, err
	}
	if spec.Options, err = compiled.Normalize(inst.Options); err != nil {
		return nil, err
	}
	in := family.Input{Ref: inst.Ref(), Options: spec.Options, Ports: spec.Ports, Values: v.settings.Locations[inst.Location].Values, Secrets: map[string]string{}}
	in.Ref.Tenant = cmp.Or(in.Ref.Tenant, model.DefaultTenant)
	for name := range compiled.Family().Secrets {
		in.Secrets[name] = "stored"
	}
	for _, name := range slices.Sorted(maps.Keys(inst.Secrets)) {
		in.Secrets[name], err = "supplied", errors.Join(err, compiled.CheckSecret(name, inst.Secrets[name].Value))
	}
	if err != nil || compiled.UsesValues() && in.Values == nil {
		return &spec, err
	}
	// Only a controller knows the location's engine, so the instance is valid if it renders for any engine.
	for _, in.Engine = range []model.Engine{model.EngineKubernetes, model.EngineNomad, model.EngineHost} {
		if _, err = compiled.Render(in); err == nil {
			break
		}
	}
	return &spec, err
}
