package render

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/regent-cp/regent/internal/family"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

// CompiledFamily is one revision of a family, ready to render.
type CompiledFamily struct {
	*family.Compiled
	// isImmutable is keyed by option name.
	isImmutable map[string]bool
}

// CompileFamily validates and compiles doc, without the cache.
func CompileFamily(doc *model.Family) (*CompiledFamily, error) {
	compiled, err := family.Compile(doc)
	if err != nil {
		return nil, err
	}
	f := &CompiledFamily{Compiled: compiled, isImmutable: map[string]bool{}}
	for name, schema := range doc.Options {
		var flags struct{ Immutable bool }
		f.isImmutable[name] = json.Unmarshal(schema, &flags) == nil && flags.Immutable
	}
	return f, nil
}

// Template is the family revision and the location values that a record.Pin names.
type Template struct {
	*CompiledFamily
	Values record.Values
}

// GetTemplate returns the template of a family at pin. It compiles the family unless that revision is cached.
func (r *Renderer) GetTemplate(v store.View, familyName string, pin record.Pin) (Template, error) {
	doc := record.FamilyRevisions.Get(v, record.RevisionKey(familyName, pin.Family))
	if doc == nil {
		return Template{}, fmt.Errorf("revision %d of family %s is not in the store", pin.Family, familyName)
	}
	f, ok := r.compiledFamilies.Get(doc)
	if !ok {
		var err error
		if f, err = CompileFamily(doc); err != nil {
			return Template{}, validation.WithSubject("family "+familyName, err)
		}
		r.compiledFamilies.Add(doc, f)
	}
	t := Template{CompiledFamily: f}
	if pin.Values != 0 {
		values := record.ValueRevisions.Get(v, record.RevisionKey("", pin.Values))
		if values == nil {
			return t, fmt.Errorf("revision %d of the locations' values is not in the store", pin.Values)
		}
		t.Values = *values
	}
	return t, nil
}

// mergeImmutableOptions returns the options in inst.Spec, and the immutable options that the spec omits.
func (t Template) mergeImmutableOptions(inst *record.Instance) map[string]model.Value {
	if len(inst.ImmutableOptions) == 0 {
		return inst.Spec.Options
	}
	options := maps.Clone(inst.ImmutableOptions)
	maps.DeleteFunc(options, func(name string, _ model.Value) bool { return !t.isImmutable[name] })
	for name, value := range inst.Spec.Options {
		if !record.IsNull(value) {
			options[name] = value
		}
	}
	return options
}

// normalizeOptions replaces inst.Spec.Options and inst.ImmutableOptions with their
// normalized values. It fails if an immutable option differs from its first value.
func (t Template) normalizeOptions(inst *record.Instance) error {
	options, err := t.Normalize(t.mergeImmutableOptions(inst))
	if err != nil {
		return err
	}
	immutable := t.Immutable(options)
	for _, name := range slices.Sorted(maps.Keys(inst.ImmutableOptions)) {
		if value, ok := immutable[name]; ok && !record.EqualJSON(value, inst.ImmutableOptions[name]) {
			return model.Invalid("options."+name, "it is immutable, and was fixed at %s when the instance or its volumes were created", inst.ImmutableOptions[name])
		}
	}
	explicit := make(map[string]model.Value, len(inst.Spec.Options))
	for name, value := range options {
		if !record.IsNull(inst.Spec.Options[name]) {
			explicit[name] = value
		}
	}
	inst.Spec.Options, inst.ImmutableOptions = explicit, immutable
	return nil
}
