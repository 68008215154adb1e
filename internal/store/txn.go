package store

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/regent-cp/regent/model"
)

// The limits of one write, which are the same on every back end. A commit must
// fit in one Consul transaction of 512 KiB, in base64, with as much again from a compaction.
const (
	// MaxKeys is how many keys one write may change.
	MaxKeys = MaxOps - 8
	// MaxBytes is how much JSON one write may store, keys included.
	MaxBytes = 180 << 10

	maxKeyLength = 1024
)

// Txn is one write in progress. It is a View that includes its own changes. It must not be used after the write's
// function has returned.
type Txn struct {
	batch   *batch
	head    head
	records *tree
	// previousValues holds the earlier value of each key that was changed.
	previousValues map[string]*storedValue
	uncachedOps    []Op
	minRevision    uint64
	// forceCommit makes a commit even if no key changes.
	forceCommit bool
	err         error
}

// Revision is the revision that this write gets if it changes anything.
func (tx *Txn) Revision() uint64 { return tx.head.Revision }

// Cluster is the store's random id.
func (tx *Txn) Cluster() string { return tx.head.Cluster }

// Format is the store's format version.
func (tx *Txn) Format() int { return tx.head.Format }

func (tx *Txn) getStore() *Store { return tx.batch.base.store }

// AdvanceRevision makes the revision of every later write higher than revision.
func (tx *Txn) AdvanceRevision(revision uint64) {
	if revision >= tx.head.Revision {
		tx.minRevision, tx.forceCommit = max(tx.minRevision, revision), true
	}
}

// MarkUsed marks a leader's write as made for users, as from a manifest. A restore then requires force, as it does
// after a user's own write.
func (tx *Txn) MarkUsed() { tx.head.Used = true }

func (tx *Txn) get(key string) *storedValue { return lookupValue(tx.records, key) }

// scan iterates over a snapshot, so the loop's body may write. After a snapshot the next change copies its path
// through the tree, so none is taken for an empty range.
func (tx *Txn) scan(prefix, from string) iter.Seq[keyValue] {
	for range scanTree(tx.records, prefix, from) {
		return scanTree(tx.records.Copy(), prefix, from)
	}
	return func(func(keyValue) bool) {}
}

func (tx *Txn) listChangedSince(since *State) []string {
	keys := tx.batch.base.listChangedSince(since)
	for _, c := range tx.batch.changes {
		keys = append(keys, c.key)
	}
	if tx.Format() != tx.batch.base.Format() {
		keys = append(keys, FormatKey)
	}
	return slices.AppendSeq(keys, maps.Keys(tx.previousValues))
}

// reportDecodeError fails the write, which would otherwise treat a corrupt record as missing.
func (tx *Txn) reportDecodeError(key string, err error) {
	tx.err = fmt.Errorf("read stored record %s: %w", key, err)
}

func encodeValue[T any](tx *Txn, key string, value *T) ([]byte, bool) {
	data, err := json.Marshal(value)
	if err == nil {
		err = checkKey(key)
	}
	if err != nil {
		tx.err = fmt.Errorf("store %.80q: %w", key, err)
	}
	return data, err == nil
}

func checkKey(key string) error {
	if len(key) > maxKeyLength || !utf8.ValidString(key) || strings.ContainsFunc(key, unicode.IsControl) {
		return model.Errorf(model.CodeInvalid, "a key must be printable UTF-8 of at most %d bytes", maxKeyLength)
	}
	return nil
}

func (tx *Txn) setRecord(e keyValue) {
	old := tx.get(e.key)
	if isSameValue(old, e.storedValue) {
		return
	}
	switch original, changed := tx.previousValues[e.key]; {
	case changed && isSameValue(original, e.storedValue):
		e.storedValue = original // Readers tell by its address that a record is unchanged.
	case tx.previousValues == nil:
		tx.previousValues = map[string]*storedValue{e.key: old}
	case !changed:
		tx.previousValues[e.key] = old
	}
	applyChange(tx.records, e)
}

func (tx *Txn) addUncachedOp(op Op) {
	if err := checkKey(op.Key); err != nil {
		tx.err = err
	}
	tx.uncachedOps = append(tx.uncachedOps, op)
}

// run calls fn, and returns the cached changes that it made, in key order,
// with their size and that of the uncached ones.
func (tx *Txn) run(fn func(*Txn) error) (changes []keyValue, size int, err error) {
	// fn runs on the group commit goroutine, which must survive a panic in it.
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("a write panicked: %v\n%s", p, debug.Stack())
		}
	}()
	if err = fn(tx); tx.err != nil {
		err = tx.err
	}
	if err != nil {
		return nil, 0, err
	}
	for key, old := range tx.previousValues {
		if e := (keyValue{key, tx.get(key)}); !isSameValue(old, e.storedValue) {
			changes, size = append(changes, e), size+e.size()
		}
	}
	slices.SortFunc(changes, func(a, b keyValue) int { return strings.Compare(a.key, b.key) })
	for _, op := range tx.uncachedOps {
		size += 2*len(op.Key) + len(op.Value)
	}
	if keys := len(changes) + len(tx.uncachedOps); keys > MaxKeys || size > MaxBytes {
		err = model.Errorf(model.CodeTooLarge, "this change would store %d bytes in %d records; the limit is %d bytes in %d",
			size, keys, MaxBytes, MaxKeys)
	}
	return changes, size, err
}

// computeSizeDelta returns the number of bytes that changes add to the state.
func (tx *Txn) computeSizeDelta(changes []keyValue) (size int) {
	for _, c := range changes {
		if c.storedValue != nil {
			size += c.size()
		}
		if old := tx.previousValues[c.key]; old != nil {
			size -= keyValue{c.key, old}.size()
		}
	}
	return size
}

func (tx *Txn) rollBack() {
	for key, old := range tx.previousValues {
		applyChange(tx.records, keyValue{key, old})
	}
}
