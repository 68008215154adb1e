package registry

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/model"
)

// Diff lists the fields that differ between two documents. Either may be nil.
func Diff[T any](from, to *T) []model.Change {
	var a, b model.Value
	if from != nil {
		a = record.EncodeJSON(from)
	}
	if to != nil {
		b = record.EncodeJSON(to)
	}
	return diffValues(nil, "", a, b)
}

// maxDiffPath is the path length past which an object is reported as one change. Each change repeats its path.
const maxDiffPath = 256

func diffValues(changes []model.Change, path string, from, to model.Value) []model.Change {
	if bytes.Equal(from, to) {
		return changes
	}
	a, fromIsObject := decodeFields(from)
	b, toIsObject := decodeFields(to)
	if !fromIsObject || !toIsObject || len(a)+len(b) == 0 && path != "" || len(path) > maxDiffPath {
		return append(changes, model.Change{Field: path, From: from, To: to})
	}
	for _, key := range getSortedKeyUnion(a, b) {
		changes = diffValues(changes, strings.TrimPrefix(path+"."+key, "."), a[key], b[key])
	}
	return changes
}

// decodeFields decodes the members of a JSON object. It treats a nil v as an object with no members.
func decodeFields(v model.Value) (fields map[string]model.Value, isObject bool) {
	if v == nil {
		return nil, true
	}
	isObject = v[0] == '{' && json.Unmarshal(v, &fields) == nil
	return fields, isObject
}

func getSortedKeyUnion[V any](a, b map[string]V) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

// diffSecrets lists the secrets whose versions differ.
func diffSecrets(from, to map[string]string) (changes []model.Change) {
	for _, name := range getSortedKeyUnion(from, to) {
		if from[name] == to[name] {
			continue
		}
		change := model.Change{Field: "secrets." + name}
		if from[name] != "" {
			change.From = model.StringValue(secret.Masked)
		}
		if to[name] != "" {
			change.To = model.StringValue("[new secret]")
		}
		changes = append(changes, change)
	}
	return changes
}
