package registry

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// maxSuggestions limits the names that are compared with one that is not found.
const maxSuggestions = 200

// sharedTrue is the field active of every active document. It must not be modified.
var sharedTrue = new(true)

// Lookup returns the record of an instance that the caller may see.
func (r *Registry) Lookup(v store.View, caller auth.Principal, ref model.Ref) (*record.Instance, error) {
	ref, err := r.Resolve(caller, ref)
	if err != nil {
		return nil, err
	}
	if inst := record.Instances.Get(v, ref.Key()); inst != nil {
		return inst, nil
	}
	return nil, r.newInstanceNotFoundError(v, ref)
}

func (r *Registry) newInstanceNotFoundError(v store.View, ref model.Ref) error {
	var names []string
	for key := range record.Instances.Keys(v, strings.TrimSuffix(ref.Key(), ref.Name)) {
		if names = append(names, model.RefFromKey(key).Name); len(names) == maxSuggestions {
			break
		}
	}
	hint := ""
	if nearest := document.Nearest(ref.Name, names); nearest != "" {
		hint = fmt.Sprintf("; did you mean %q?", nearest)
	}
	return newNotFoundError("instance", ref.String(), hint)
}

// Instance returns an instance with its status.
func (r *Registry) Instance(v store.View, caller auth.Principal, ref model.Ref) (*model.Instance, error) {
	inst, err := r.Lookup(v, caller, ref)
	if err != nil {
		return nil, err
	}
	return NewInstanceDocument(v, inst, caller.CanReadOutput()), nil
}

// NewInstanceDocument returns an instance as the API serves it. With withOutput, its reasons end with replica output.
func NewInstanceDocument(v store.View, inst *record.Instance, withOutput bool) *model.Instance {
	// One allocation holds both values.
	combined := &struct {
		doc    model.Instance
		status model.InstanceStatus
	}{newSpecDocument(inst), record.GetStatus(v, inst).ToDocument(withOutput)}
	combined.doc.Status = &combined.status
	return &combined.doc
}

func newSpecDocument(inst *record.Instance) model.Instance {
	return model.Instance{
		Kind: model.KindInstance, Location: inst.Location, Family: inst.Family, Name: inst.Name, Tenant: inst.Tenant,
		InstanceSpec: withDefaults(inst.Spec), ID: inst.ID, Revision: inst.Revision, Source: inst.Source,
	}
}

func withDefaults(spec model.InstanceSpec) model.InstanceSpec {
	spec.Active = cmp.Or(spec.Active, sharedTrue)
	spec.Updates = cmp.Or(spec.Updates, model.UpdatesAutomatic)
	return spec
}
