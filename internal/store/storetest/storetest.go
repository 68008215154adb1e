// Package storetest provides a running store for tests.
package storetest

import (
	"context"
	"hash/crc32"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/klauspost/compress/s2"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/bolt"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// New returns a loaded, empty store on the embedded back end, and a term on it.
// Both end with the test.
func New(t testing.TB) (*store.Store, *store.Term) {
	t.Helper()
	s, lock := Open(t, nil)
	return s, AcquireTerm(t, s, lock)
}

// Open returns a loaded store with no leader, and its lock. seed may be nil.
func Open(t testing.TB, seed func(*store.Txn) error) (*store.Store, store.Lock) {
	t.Helper()
	backend := Embedded(t)
	s := Run(t, store.Config{Backend: backend, Seed: seed})
	if _, err := s.ReadLinearizable(t.Context()); err != nil {
		t.Fatal(err)
	}
	return s, bolt.NewLock(backend, model.Controller{Name: "test"})
}

// OpenMixed is Open for a store that stays at format 1, as a controller of release 0.1.0 named "old" is
// registered. upgrade replaces that controller, and returns once the store has store.Format.
func OpenMixed(t testing.TB, seed func(*store.Txn) error) (s *store.Store, lock store.Lock, upgrade func()) {
	t.Helper()
	var maxFormat atomic.Int64
	backend := Embedded(t)
	s = Run(t, store.Config{Backend: backend, Seed: seed, Cluster: func(context.Context) (*model.Cluster, error) {
		return &model.Cluster{Controllers: []model.Controller{{Name: "old", MaxStoreFormat: int(maxFormat.Load())}}}, nil
	}})
	testserver.WaitUntil(t, "the older controller blocks the format upgrade", func() bool {
		state := s.CachedState()
		return state != nil && strings.HasSuffix(store.RequireFormat(state, store.Format, "").Error(), ": old")
	})
	return s, bolt.NewLock(backend, model.Controller{Name: "test", MaxStoreFormat: store.Format}), func() {
		t.Helper()
		maxFormat.Store(store.Format)
		testserver.WaitUntil(t, "the store format is upgraded", func() bool { return s.CachedState().Format() == store.Format })
	}
}

// Embedded returns an empty back end that is closed after the test.
func Embedded(t testing.TB) *bolt.Backend {
	t.Helper()
	backend, err := bolt.Open(filepath.Join(t.TempDir(), "store.db"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := backend.Close(); err != nil {
			t.Error(err)
		}
	})
	return backend
}

// Run starts a store that stops with the test.
func Run(t testing.TB, cfg store.Config) *store.Store {
	t.Helper()
	s := store.New(cfg)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- s.Run(ctx) }()
	t.Cleanup(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return s
}

// AcquireTerm starts a term that ends with the test. Any earlier one must have ended.
func AcquireTerm(t testing.TB, s *store.Store, lock store.Lock) *store.Term {
	t.Helper()
	term, err := s.AcquireTerm(t.Context(), lock)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(term.End)
	return term
}

// Plain returns a back end's value as text, decompressed if it is a journal entry.
func Plain(value []byte) string {
	if data, err := s2.Decode(nil, value[min(crc32.Size, len(value)):]); err == nil {
		return string(data)
	}
	return string(value)
}
