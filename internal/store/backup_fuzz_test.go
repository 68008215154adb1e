package store_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/model"
)

// memoryBackend is a store.Backend with no disk writes, which would limit the fuzzer to a few runs a second.
type memoryBackend struct {
	mu      sync.Mutex
	pairs   map[string]store.Pair
	version uint64
}

func (b *memoryBackend) Get(_ context.Context, key string) (store.Pair, error) {
	return b.getPairs()[key], nil
}

func (b *memoryBackend) getPairs() map[string]store.Pair {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.pairs
}

func (*memoryBackend) Wait(ctx context.Context, _ string, _ uint64) (store.Pair, error) {
	<-ctx.Done()
	return store.Pair{}, context.Canceled
}

func (b *memoryBackend) Do(_ context.Context, ops ...store.Op) (results []store.Pair, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.version++
	pairs := maps.Clone(b.pairs)
	for _, op := range ops {
		switch op.Verb {
		case store.List:
			for _, key := range slices.Sorted(maps.Keys(pairs)) {
				if strings.HasPrefix(key, op.Key) {
					results = append(results, pairs[key])
				}
			}
		case store.Swap:
			if pairs[op.Key].Version != op.Version {
				return nil, store.ErrConflict
			}
			results = append(results, store.Pair{Key: op.Key, Version: b.version})
			fallthrough
		case store.Set:
			pairs[op.Key] = store.Pair{Key: op.Key, Value: op.Value, Version: b.version}
		case store.Delete:
			delete(pairs, op.Key)
		case store.DeletePrefix:
			maps.DeleteFunc(pairs, func(key string, _ store.Pair) bool { return strings.HasPrefix(key, op.Key) })
		}
	}
	b.pairs = pairs
	return results, nil
}

func compressBackup(t testing.TB, plain []byte) []byte {
	var compressed bytes.Buffer
	zw, err := gzip.NewWriterLevel(&compressed, gzip.StatelessCompression)
	require.NoError(t, err)
	_, err = zw.Write(plain)
	require.NoError(t, err)
	require.NoError(t, zw.Close())
	return compressed.Bytes()
}

// backupLine holds the fields of a header or a record that a restore must preserve.
type backupLine struct {
	Cluster string          `json:"cluster"`
	Key     string          `json:"key"`
	Value   json.RawMessage `json:"value"`
}

// decodeBackup returns the cluster id, then each key and its compacted value.
func decodeBackup(t *testing.T, backup []byte) (fields []string) {
	zr, err := gzip.NewReader(bytes.NewReader(backup))
	require.NoError(t, err)
	for lines := json.NewDecoder(zr); ; {
		var line backupLine
		err := lines.Decode(&line)
		if _, mistyped := err.(*json.UnmarshalTypeError); err == io.EOF { //nolint:errorlint // Decode wraps neither.
			return fields
		} else if !mistyped { // A header's "key", or a record's "cluster", may have any type.
			require.NoError(t, err)
		}
		if fields == nil {
			fields = []string{line.Cluster}
			continue
		}
		var value bytes.Buffer
		require.NoError(t, json.Compact(&value, line.Value))
		fields = append(fields, line.Key, value.String())
	}
}

// FuzzBackup restores data over a store in use. With compress set, data is the content of the gzip stream.
func FuzzBackup(f *testing.F) {
	const header = `{"kind":"RegentBackup","format":1,"cluster":"c1","revision":9,"epoch":3,"taken":"2026-01-02T03:04:05Z","records":4}` + "\n"
	valid := strings.ReplaceAll(header+`{"key":"archive/events/X/1","value":{"message":"<X>"}}
{"key":"state/instances/X","value":{"id":"X","revision":1,"spec":{"options":{"a":"X"}},"secrets":{"p":{"version":"X","sealed":"AA=="}}}}
{"key":"state/tokens/X","value":{"name":"X","created":"2026-01-02T03:04:05Z","hash":"AA=="}}
{"key":"state/unknown/X","value":["X"]}
`, "X", store.FuzzMarker)
	f.Add(compressBackup(f, []byte(valid)), false)
	for _, edit := range [][2]string{
		{"", ""},
		{`"format":1`, `"format":3`},
		{`"records":4`, `"records":-1`},
		{`"revision":9`, `"revision":18446744073709551615`},
		{`"epoch":3`, `"epoch":18446744073709551615`},
		{`"c1"`, `"` + store.FuzzMarker + `/.."`},
		{`"taken":"`, `"taken":"` + store.FuzzMarker},
		{`"created":"`, `"created":"` + store.FuzzMarker},
		{`"archive/`, `"` + store.FuzzMarker},
		{`"state/unknown/`, `"state/unknown/\u0000`},
	} {
		f.Add([]byte(strings.Replace(valid, edit[0], edit[1], 1)), true)
	}
	f.Fuzz(func(t *testing.T, data []byte, compress bool) {
		if compress {
			data = compressBackup(t, data)
		}
		checkRestore(t, data)
	})
}

func checkRestore(t *testing.T, backup []byte) {
	backend := &memoryBackend{pairs: map[string]store.Pair{}}
	s := storetest.Run(t, store.Config{Backend: backend, Tables: record.Tables()})
	require.NoError(t, s.Write(t.Context(), putNote("previous", "")))
	before, pairsBefore := s.CachedState(), backend.getPairs()

	var err error
	allocated := store.MeasureAllocation(func() { err = s.Restore(t.Context(), bytes.NewReader(backup), true) })
	var plainSize int64
	if zr, err := gzip.NewReader(bytes.NewReader(backup)); err == nil {
		plainSize, _ = io.Copy(io.Discard, zr) // The size up to any error.
	}
	if limit := uint64(8<<20 + 1000*plainSize); allocated > limit {
		t.Fatalf("restoring %d bytes allocated %d, above %d", plainSize, allocated, limit)
	}
	if err != nil {
		if expectCode(t, err, model.CodeInvalid); strings.Contains(err.Error(), store.FuzzMarker) {
			t.Fatalf("the error quotes the backup: %v", err)
		}
		if s.CachedState() != before || !reflect.DeepEqual(backend.getPairs(), pairsBefore) {
			t.Fatalf("the store changed, though the backup was refused: %v", err)
		}
		return
	}

	var saved bytes.Buffer
	require.NoError(t, s.Backup(t.Context(), &saved))
	if actual, expected := decodeBackup(t, saved.Bytes()), decodeBackup(t, backup); !slices.Equal(actual, expected) {
		t.Fatalf("the restored store holds %q, expected %q", actual, expected)
	}
	require.NoError(t, s.Write(t.Context(), incrementCounter))
	if after := s.CachedState(); after.Revision() <= before.Revision() || after.Epoch()+1 == 0 {
		t.Fatalf("revision %d became %d, with epoch %d", before.Revision(), after.Revision(), after.Epoch())
	}
}

func TestBackupWithUnescapedHTMLIsRestorableAgain(t *testing.T) {
	t.Parallel()
	c := newEmbeddedFixture(t).start()
	require.NoError(t, c.restore(compressBackup(t, []byte(`{"kind":"RegentBackup","format":1,"cluster":"c1","records":1}
{"key":"state/notes/k","value":"`+strings.Repeat("<", store.MaxBytes/2)+`"}`)), true))
	require.NoError(t, c.restore(c.takeBackup(), true))
}
