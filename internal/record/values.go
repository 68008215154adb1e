package record

import (
	"bytes"
	"encoding/json"
	"maps"

	"github.com/regent-cp/regent/model"
)

// ValueOrZero returns a copy of a record, or the zero value if it is nil.
func ValueOrZero[T any](record *T) (value T) {
	if record != nil {
		value = *record
	}
	return value
}

// WithEntry returns a copy of m in which key has value. A stored record's maps are shared, and must not be modified.
func WithEntry[V any](m map[string]V, key string, value V) map[string]V {
	next := make(map[string]V, len(m)+1)
	maps.Copy(next, m)
	next[key] = value
	return next
}

// WithoutEntry returns a copy of m that lacks key.
func WithoutEntry[V any](m map[string]V, key string) map[string]V {
	next := maps.Clone(m)
	delete(next, key)
	return next
}

// EncodeJSON encodes a record or a part of one. That cannot fail, as it was decoded from a document.
func EncodeJSON[T any](v T) model.Value {
	data, _ := json.Marshal(v)
	return data
}

// EqualJSON reports whether a and b have the same encoding, in which an empty map field equals a nil one.
func EqualJSON[T any](a, b T) bool { return bytes.Equal(EncodeJSON(a), EncodeJSON(b)) }

// IsNull reports whether v is absent or the JSON null.
func IsNull(v model.Value) bool { return len(v) == 0 || string(v) == "null" }
