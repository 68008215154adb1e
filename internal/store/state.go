package store

import (
	"bytes"
	"iter"
	"strings"
	"sync/atomic"

	"github.com/tidwall/btree"
	"go.uber.org/zap"
)

// View is a consistent state of the store: a State, or a Txn with its own writes.
type View interface {
	// Revision is the commit that made this state, or that a Txn will make.
	Revision() uint64
	// Cluster is the store's random id.
	Cluster() string
	// Format is the store's format version. Write a field only at the format that introduced it; see RequireFormat.
	Format() int
	getStore() *Store
	get(key string) *storedValue
	scan(prefix, from string) iter.Seq[keyValue]
	reportDecodeError(key string, err error)
	listChangedSince(since *State) []string
}

// storedValue is one stored value. It is decoded when first read.
type storedValue struct {
	value   []byte
	decoded atomic.Value
}

// keyValue is a cached key and its value. In a list of changes, a nil value is a deletion.
type keyValue struct {
	key string
	*storedValue
}

// tree holds the records by key. Copy shares its nodes, and counts as a write to it.
type tree = btree.Map[string, *storedValue]

func newTree() *tree { return btree.NewMap[string, *storedValue](16) }

func lookupValue(t *tree, key string) *storedValue {
	c, _ := t.Get(key)
	return c
}

func scanTree(t *tree, prefix, from string) iter.Seq[keyValue] {
	return func(yield func(keyValue) bool) {
		t.Ascend(max(prefix, from), func(key string, c *storedValue) bool {
			return strings.HasPrefix(key, prefix) && yield(keyValue{key, c})
		})
	}
}

func applyChange(t *tree, change keyValue) {
	if change.storedValue == nil {
		t.Delete(change.key)
	} else {
		t.Set(change.key, change.storedValue)
	}
}

func isSameValue(a, b *storedValue) bool {
	return a == b || a != nil && b != nil && bytes.Equal(a.value, b.value)
}

// State is the store at one revision. It never changes.
type State struct {
	head    head
	records *tree
	store   *Store
}

// Revision is the commit that made this state.
func (s *State) Revision() uint64 { return s.head.Revision }

// Cluster is the store's random id.
func (s *State) Cluster() string { return s.head.Cluster }

// Format is the store's format version.
func (s *State) Format() int { return s.head.Format }

func (s *State) getStore() *Store { return s.store }

// Epoch is the epoch of the latest term.
func (s *State) Epoch() uint64 { return s.head.Epoch }

func (s *State) get(key string) *storedValue { return lookupValue(s.records, key) }

// reuseValue returns e with the storedValue of s if their bytes are equal. s may be nil.
func (s *State) reuseValue(e keyValue) keyValue {
	if s != nil {
		if kept := s.get(e.key); isSameValue(kept, e.storedValue) {
			e.storedValue = kept
		}
	}
	return e
}

func (s *State) scan(prefix, from string) iter.Seq[keyValue] {
	return scanTree(s.records, prefix, from)
}

// reportDecodeError is reached only for a table that Config.Tables lacks, or by a release that broke the format.
func (s *State) reportDecodeError(key string, err error) {
	s.store.log.Error("decoding a stored record failed; omitting it from reads", zap.String("key", key), zap.Error(err))
}

// ListChangedKeys lists the store keys that may differ between since and v, in any
// order and perhaps repeated. Its cost is that of Store.WaitForChange.
func ListChangedKeys(v View, since *State) []string { return v.listChangedSince(since) }

func (s *State) listChangedSince(since *State) []string {
	if since == s {
		return nil
	}
	keys, known := s.store.listKeysBetween(since.head, s.head)
	if !known {
		keys = diffKeys(since, s)
	}
	if since.Format() != s.Format() {
		keys = append(keys, FormatKey)
	}
	return keys
}

// diffKeys lists the keys whose values differ between two states.
func diffKeys(a, b *State) []string {
	var keys []string
	for e := range a.scan("", "") {
		if !isSameValue(e.storedValue, b.get(e.key)) {
			keys = append(keys, e.key)
		}
	}
	for e := range b.scan("", "") {
		if a.get(e.key) == nil {
			keys = append(keys, e.key)
		}
	}
	return keys
}
