// Package patch builds JSON merge patches from CLI arguments, and applies them to documents.
package patch

import (
	"encoding/json"
	"fmt"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/model"
)

// Patch is a JSON merge patch, whose values are of type Patch or model.Value.
type Patch map[string]any

// Null is the value that removes a field.
var Null = model.Value("null")

// Set sets the field at path.
func (p Patch) Set(value model.Value, path ...string) {
	for _, name := range path[:len(path)-1] {
		child, ok := p[name].(Patch)
		if !ok {
			child = Patch{}
			p[name] = child
		}
		p = child
	}
	p[path[len(path)-1]] = value
}

// SplitAssignment splits an argument at its first "=". Its error shows form, such as "KEY=VALUE".
func SplitAssignment(arg, form string) (name, value string, err error) {
	name, value, ok := strings.Cut(arg, "=")
	if !ok || name == "" {
		return "", "", fmt.Errorf("%q is not of the form %s", arg, form)
	}
	return name, value, nil
}

// ParseValue parses text as YAML. Empty text is the empty string.
func ParseValue(field, text string) (model.Value, error) {
	value := model.StringValue("")
	if text == "" {
		return value, nil
	}
	return value, document.Decode(field, []byte(text), &value)
}

// ParseAssignments parses FIELD=VALUE arguments, in which a field is a dotted path and a value is YAML.
func ParseAssignments(args []string) (Patch, error) {
	p := Patch{}
	for _, arg := range args {
		field, text, err := SplitAssignment(arg, "FIELD=VALUE")
		if err != nil {
			return nil, err
		}
		value, err := ParseValue(field, text)
		if err != nil {
			return nil, err
		}
		p.Set(value, strings.Split(field, ".")...)
	}
	return p, nil
}

// ParseRemovals returns a patch that removes fields. It rejects a field that T does not have.
func ParseRemovals[T any](fields []string) (Patch, error) {
	p := Patch{}
	for _, field := range fields {
		p.Set(Null, strings.Split(field, ".")...)
	}
	data, _ := json.Marshal(p) // A patch holds only JSON.
	return p, document.Decode("", data, new(T))
}

// Apply returns a copy of doc with p applied.
func Apply[T any](doc *T, p Patch) (*T, error) {
	before, err := json.Marshal(doc)
	if err != nil {
		return nil, err
	}
	changes, _ := json.Marshal(p) // A patch holds only JSON.
	after, err := jsonpatch.MergePatch(before, changes)
	if err != nil {
		return nil, err
	}
	result := new(T)
	return result, document.Decode("", after, result)
}
