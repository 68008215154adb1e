package bolt_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/bolt"
)

const (
	notes  store.Table[string]         = "notes/"
	events store.UncachedTable[string] = "events/"
)

// withStore opens path and calls fn with a running store. It returns the error of bolt.Open.
func withStore(t *testing.T, path string, fn func(*store.Store)) error {
	backend, err := bolt.Open(path)
	if err != nil {
		return err
	}
	s := store.New(store.Config{Backend: backend, Tables: []store.AnyTable{notes}, FirstStart: store.FirstStart{StoreName: path}})
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- s.Run(ctx) }()
	defer func() {
		cancel()
		require.NoError(t, errors.Join(<-done, backend.Close()))
	}()
	fn(s)
	return nil
}

// readContent returns the cluster id and every record.
func readContent(t *testing.T, s *store.Store) (map[string]*string, error) {
	content, err := events.List(t.Context(), s, "")
	if err != nil {
		return nil, err
	}
	content["cluster"] = new(s.CachedState().Cluster())
	for key, value := range notes.Scan(s.CachedState(), "") {
		content["note "+key] = value
	}
	return content, nil
}

func TestDamagedFileIsRefusedOrOpensWhole(t *testing.T) {
	t.Parallel()
	// One commit leaves the bucket inline. More give it branch and overflow pages.
	for _, commitCount := range []int{1, 40} {
		r, path := rand.New(rand.NewPCG(7, uint64(commitCount))), filepath.Join(t.TempDir(), "store.db")
		var expected map[string]*string
		require.NoError(t, withStore(t, path, func(s *store.Store) {
			for i := range commitCount {
				require.NoError(t, s.Write(t.Context(), func(tx *store.Txn) error {
					notes.Put(tx, fmt.Sprint(i%16), new(fmt.Sprint(r.Perm(i*40))))
					events.Put(tx, fmt.Sprint(i), new(fmt.Sprint(r.Perm(i*20))))
					return nil
				}))
			}
			var err error
			expected, err = readContent(t, s)
			require.NoError(t, err)
		}))
		intact, err := os.ReadFile(path)
		require.NoError(t, err)
		pageSize, usedSize := os.Getpagesize(), len(bytes.TrimRight(intact, "\x00"))

		cases := map[string][]byte{"emptied": {}, "zeroed": make([]byte, len(intact)), "cut to a quarter": intact[:len(intact)/4]}
		overwrite := func(offset int, data []byte) {
			damaged := bytes.Clone(intact)
			copy(damaged[offset:], data)
			cases[fmt.Sprintf("%d bytes %.4x at %d", len(data), data, offset)] = damaged
		}
		overwrite(0, make([]byte, pageSize))
		overwrite(pageSize, make([]byte, pageSize))
		for range 30 {
			size, page := r.IntN(usedSize), r.IntN((usedSize+pageSize-1)/pageSize)*pageSize
			cases[fmt.Sprint("cut at ", size)], cases[fmt.Sprint("cut at ", page)] = intact[:size], intact[:page]
			overwrite(page, make([]byte, pageSize))
			overwrite(r.IntN(usedSize), make([]byte, 1<<r.IntN(14)))
			overwrite(page+r.IntN(64), make([]byte, 1+r.IntN(8)))
			// Arbitrary bytes go only into a page's header and first element, as archive values have no checksum.
			if binary.NativeEndian.Uint64(intact[page:]) == uint64(page/pageSize) {
				overwrite(page+r.IntN(32), []byte{byte(r.Uint32())})
				overwrite(page+10, []byte{0, 0})
			}
		}
		for name, damaged := range cases {
			require.NoError(t, os.WriteFile(path, damaged, 0o600))
			err := withStore(t, path, func(s *store.Store) {
				// Without its head, the file opens, and the store refuses to be initialised.
				if actual, err := readContent(t, s); !reflect.DeepEqual(actual, expected) && !strings.Contains(fmt.Sprint(err), path) {
					t.Errorf("%d commits, %s: opened with %d of %d records, or with other values: %v", commitCount, name, len(actual), len(expected), err)
				}
			})
			if err == nil {
				continue
			}
			if !errors.Is(err, bolt.ErrDamaged) || !strings.Contains(err.Error(), path) {
				t.Errorf("%d commits, %s: %v", commitCount, name, err)
			}
			if after, _ := os.ReadFile(path); !bytes.Equal(after, damaged) {
				t.Errorf("%d commits, %s: the refused file was changed", commitCount, name)
			}
		}
	}
}

func TestFileOpensAfterRandomWritesAndDeletions(t *testing.T) {
	t.Parallel()
	r, path := rand.New(rand.NewPCG(8, 9)), filepath.Join(t.TempDir(), "store.db")
	for range 30 {
		require.NoError(t, withStore(t, path, func(s *store.Store) {
			require.NoError(t, s.Write(t.Context(), func(tx *store.Txn) error {
				for range 40 {
					events.Put(tx, fmt.Sprint(r.IntN(1000)), new(strings.Repeat("x", r.IntN(4000))))
				}
				events.DeletePrefix(tx, fmt.Sprint(r.IntN(12)))
				if r.IntN(8) == 0 {
					tx.ForceCompaction()
				}
				return nil
			}))
		}))
	}
}

func TestInterruptedFirstStartIsResumed(t *testing.T) {
	t.Parallel()
	for name, interrupt := range map[string]func(path string) error{
		"while the file is written": func(path string) error {
			return os.WriteFile(filepath.Join(filepath.Dir(path), ".store.db123"), []byte{0}, 0o600)
		},
		"before the bucket": func(path string) error {
			db, err := bbolt.Open(path, 0o600, nil)
			require.NoError(t, err)
			return db.Close()
		},
		"before the first commit": func(path string) error {
			backend, err := bolt.Open(path)
			require.NoError(t, err)
			return backend.Close()
		},
	} {
		path := filepath.Join(t.TempDir(), "store.db")
		require.NoError(t, interrupt(path))
		require.NoError(t, withStore(t, path, func(s *store.Store) {
			if _, err := s.ReadLinearizable(t.Context()); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}))
	}
}
