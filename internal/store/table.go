package store

import (
	"context"
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"fmt"
	"iter"
	"slices"
	"strings"
)

// Table is a key prefix of the cache. Its values are stored as JSON, decoded
// once and shared by all readers, so never modify one that you get.
type Table[T any] string

// BufferAliaser is a record whose long values can alias its stored JSON, which the cache retains anyway. AliasBuffer
// is called once, after decoding. The benchmark "Memory with 10,000" in test/bench justifies it: it saves a copy of
// each instance's options.
type BufferAliaser interface{ AliasBuffer(stored []byte) }

// Get returns a key's value, or nil if there is none.
func (t Table[T]) Get(v View, key string) *T {
	e := keyValue{key: string(t) + key}
	if e.storedValue = v.get(e.key); e.storedValue == nil {
		return nil
	}
	return t.decode(v, e)
}

// Scan yields the keys that start with prefix, in order, with their values.
func (t Table[T]) Scan(v View, prefix string) iter.Seq2[string, *T] { return t.scan(v, prefix, "") }

// ScanAfter is Scan for the keys above after. An empty after leaves out none.
func (t Table[T]) ScanAfter(v View, prefix, after string) iter.Seq2[string, *T] {
	if after == "" {
		return t.scan(v, prefix, "")
	}
	return t.scan(v, prefix, after+"\x00")
}

func (t Table[T]) scan(v View, prefix, from string) iter.Seq2[string, *T] {
	return func(yield func(string, *T) bool) {
		for e := range v.scan(string(t)+prefix, string(t)+from) {
			if value := t.decode(v, e); value != nil && !yield(e.key[len(t):], value) {
				return
			}
		}
	}
}

// Keys yields the keys that start with prefix, in order, and decodes nothing.
func (t Table[T]) Keys(v View, prefix string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for e := range v.scan(string(t)+prefix, "") {
			if !yield(e.key[len(t):]) {
				return
			}
		}
	}
}

// Put stores a copy of value. Storing what is already there changes nothing.
// A value that could not be read back fails the write.
func (t Table[T]) Put(tx *Txn, key string, value *T) {
	data, ok := encodeValue(tx, string(t)+key, value)
	e := keyValue{string(t) + key, &storedValue{value: data}}
	if !ok || isSameValue(tx.get(e.key), e.storedValue) {
		return
	}
	if err := t.check(e.storedValue); err != nil {
		tx.err = fmt.Errorf("store %.80q: %w", e.key, err)
		return
	}
	tx.setRecord(e)
}

// Delete removes a key, if it exists.
func (t Table[T]) Delete(tx *Txn, key string) { tx.setRecord(keyValue{key: string(t) + key}) }

// DeleteAll deletes keys in fenced writes of at most MaxKeys each.
func (t Table[T]) DeleteAll(ctx context.Context, term *Term, keys []string) error {
	for batch := range slices.Chunk(keys, MaxKeys) {
		err := term.Write(ctx, func(tx *Txn) error {
			for _, key := range batch {
				t.Delete(tx, key)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Match returns the table's own key for one that Store.WaitForChange reported.
func (t Table[T]) Match(storeKey string) (key string, ok bool) {
	return strings.CutPrefix(storeKey, string(t))
}

func (Table[T]) decode(v View, e keyValue) *T {
	value, err := decodeValue[T](e.storedValue)
	if err != nil {
		v.reportDecodeError(e.key, err)
	}
	return value
}

func (Table[T]) check(c *storedValue) error {
	_, err := decodeValue[T](c)
	return err
}

// singlePassOptions disables the validation pass that would precede decoding.
var singlePassOptions = jsonv2.JoinOptions(json.DefaultOptionsV1(), json.ReportErrorsWithLegacySemantics(false))

func unmarshal[T any](data []byte) (*T, error) {
	value := new(T)
	return value, jsonv2.Unmarshal(data, value, singlePassOptions)
}

func decodeValue[T any](c *storedValue) (*T, error) {
	if value, ok := c.decoded.Load().(*T); ok {
		return value, nil
	}
	value, err := unmarshal[T](c.value)
	if err != nil {
		return nil, err
	}
	if s, ok := any(value).(BufferAliaser); ok {
		s.AliasBuffer(c.value)
	}
	// The first reader's copy wins, so an unchanged record keeps one address.
	if c.decoded.Load() == nil && c.decoded.CompareAndSwap(nil, value) {
		return value, nil
	}
	if first, ok := c.decoded.Load().(*T); ok {
		return first, nil
	}
	return value, nil
}
