package store

import (
	"context"
	"fmt"
	"strings"
)

// maxUncachedReads keeps concurrent reads below Consul's connection limit per client address.
const maxUncachedReads = 16

// UncachedTable is a key prefix under archive/ that is not cached. It is written in a Txn like a Table, and read from
// the back end on demand. A read sees every acknowledged write.
type UncachedTable[T any] string

// Put stores value.
func (a UncachedTable[T]) Put(tx *Txn, key string, value *T) {
	if data, ok := encodeValue(tx, string(a)+key, value); ok {
		tx.addUncachedOp(Op{Verb: Set, Key: string(a) + key, Value: data})
	}
}

// Delete removes a key, if it exists.
func (a UncachedTable[T]) Delete(tx *Txn, key string) {
	tx.addUncachedOp(Op{Verb: Delete, Key: string(a) + key})
}

// DeletePrefix removes every key that starts with prefix. It counts as one of MaxKeys.
func (a UncachedTable[T]) DeletePrefix(tx *Txn, prefix string) {
	tx.addUncachedOp(Op{Verb: DeletePrefix, Key: string(a) + prefix})
}

// Get returns a key's value, or nil if there is none.
func (a UncachedTable[T]) Get(ctx context.Context, s *Store, key string) (*T, error) {
	values, err := a.read(ctx, s, key, func(found string) bool { return found == key })
	return values[key], err
}

// List returns the values whose keys start with prefix, by their whole keys.
func (a UncachedTable[T]) List(ctx context.Context, s *Store, prefix string) (map[string]*T, error) {
	return a.read(ctx, s, prefix, func(string) bool { return true })
}

func (a UncachedTable[T]) read(ctx context.Context, s *Store, prefix string, include func(string) bool) (map[string]*T, error) {
	pairs, err := s.listUncached(ctx, string(a)+prefix)
	if err != nil {
		return nil, err
	}
	values := make(map[string]*T, len(pairs))
	for _, p := range pairs {
		key := p.Key[len(a):]
		if !include(key) {
			continue
		}
		if values[key], err = unmarshal[T](p.Value); err != nil {
			return nil, fmt.Errorf("read stored record %s: %w", p.Key, err)
		}
	}
	return values, nil
}

// listUncached reads the head in the same transaction as the keys, so that a wiped or replaced store is an error
// rather than an empty result.
func (s *Store) listUncached(ctx context.Context, prefix string) ([]Pair, error) {
	state, err := s.ReadLinearizable(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout)
	defer cancel()
	select {
	case s.uncachedReadSlots <- struct{}{}:
		defer func() { <-s.uncachedReadSlots }()
	case <-ctx.Done():
		return nil, newUnavailableError(ctx.Err())
	}
	archivePrefix := state.head.archivePrefix()
	h, pairs, err := s.listWithHead(ctx, archivePrefix+prefix)
	if err == nil && h.Generation != state.head.Generation {
		err = errReloading
	}
	if err != nil {
		return nil, newUnavailableError(err)
	}
	for i := range pairs {
		pairs[i].Key = strings.TrimPrefix(pairs[i].Key, archivePrefix)
	}
	return pairs, nil
}
