// Package bolt is the embedded back end: one file, used by one controller.
package bolt

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"sync"
	"time"

	"go.etcd.io/bbolt"

	"github.com/regent-cp/regent/internal/store"
)

// Each stored value starts with its version, which is the id of the
// transaction that wrote it.
const versionSize = 8

var bucketName = []byte("regent")

// Backend is a store.Backend on a bbolt file.
type Backend struct {
	db *bbolt.DB

	mu sync.Mutex
	// changed is closed, and replaced, after each write.
	changed chan struct{}
	// token is that of the current lease.
	token string
}

// Close releases the file. Call it after the store has stopped.
func (b *Backend) Close() error { return b.db.Close() }

// Get implements store.Backend.
func (b *Backend) Get(_ context.Context, key string) (pair store.Pair, err error) {
	err = b.db.View(func(tx *bbolt.Tx) error {
		pair = decodePair(key, tx.Bucket(bucketName).Get([]byte(key)))
		return nil
	})
	return pair, err
}

// Wait implements store.Backend.
func (b *Backend) Wait(ctx context.Context, key string, version uint64) (store.Pair, error) {
	b.mu.Lock()
	changed := b.changed
	b.mu.Unlock()
	if pair, err := b.Get(ctx, key); err != nil || pair.Version != version {
		return pair, err
	}
	select {
	case <-changed:
	case <-time.After(time.Second):
	case <-ctx.Done():
		return store.Pair{}, ctx.Err()
	}
	return b.Get(ctx, key)
}

// Do implements store.Backend.
func (b *Backend) Do(_ context.Context, ops ...store.Op) ([]store.Pair, error) {
	var pairs []store.Pair
	run := func(tx *bbolt.Tx) (err error) {
		for _, op := range ops {
			if pairs, err = b.applyOp(tx, op, pairs); err != nil {
				return err
			}
		}
		return nil
	}
	if !slices.ContainsFunc(ops, func(op store.Op) bool { return op.Verb != store.List }) {
		err := b.db.View(run)
		return pairs, err
	}
	if err := b.db.Update(run); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	close(b.changed)
	b.changed = make(chan struct{})
	return pairs, nil
}

// applyOp executes op, and appends its results to pairs.
func (b *Backend) applyOp(tx *bbolt.Tx, op store.Op, pairs []store.Pair) ([]store.Pair, error) {
	bucket, key, version := tx.Bucket(bucketName), []byte(op.Key), uint64(tx.ID())
	switch op.Verb {
	case store.List:
		c := bucket.Cursor()
		for k, v := c.Seek(key); k != nil && bytes.HasPrefix(k, key); k, v = c.Next() {
			pairs = append(pairs, decodePair(string(k), v))
		}
	case store.Swap:
		if decodePair(op.Key, bucket.Get(key)).Version != op.Version {
			return nil, store.ErrConflict
		}
		pairs = append(pairs, store.Pair{Key: op.Key, Version: version})
		fallthrough
	case store.Set:
		return pairs, bucket.Put(key, append(binary.BigEndian.AppendUint64(nil, version), op.Value...))
	case store.Delete:
		return pairs, bucket.Delete(key)
	case store.DeletePrefix:
		return pairs, deletePrefix(bucket, key)
	case store.Fence:
		b.mu.Lock()
		defer b.mu.Unlock()
		if op.Key == "" || op.Key != b.token {
			return nil, store.ErrNotLeader
		}
	}
	return pairs, nil
}

// deletePrefix lists first, as a cursor that deletes skips keys.
func deletePrefix(bucket *bbolt.Bucket, prefix []byte) error {
	var keys [][]byte
	c := bucket.Cursor()
	for k, _ := c.Seek(prefix); k != nil && bytes.HasPrefix(k, prefix); k, _ = c.Next() {
		keys = append(keys, k)
	}
	for _, k := range keys {
		if err := bucket.Delete(k); err != nil {
			return err
		}
	}
	return nil
}

func decodePair(key string, stored []byte) store.Pair {
	if len(stored) < versionSize {
		return store.Pair{Key: key}
	}
	return store.Pair{Key: key, Value: bytes.Clone(stored[versionSize:]), Version: binary.BigEndian.Uint64(stored)}
}
