package store_test

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/store"
)

var errRejected = errors.New("refused")

// contents is the model: what the table and the archive should hold.
type contents struct{ notes, events map[string]string }

// Keys that are prefixes of each other, or that a URL or a path would mangle.
var edgeCaseKeys = []string{"", "a", "a/", "a/1", "a/10", "a//b", "../x", "b c?d#e%2f", "é<&>\"", "z"}

// generateWrite generates a write, and returns the contents after it.
func generateWrite(r *rand.Rand, before contents) (func(*store.Txn), contents) {
	after := contents{maps.Clone(before.notes), maps.Clone(before.events)}
	var steps []func(*store.Txn)
	for range 1 + r.IntN(4) {
		key, value := edgeCaseKeys[r.IntN(len(edgeCaseKeys))], strings.Repeat("\x00é<", r.IntN(3))
		under := func(k, _ string) bool { return strings.HasPrefix(k, key) }
		var step func(*store.Txn)
		switch r.IntN(10) {
		case 0, 1, 2, 3:
			after.notes[key], step = value, func(tx *store.Txn) { notes.Put(tx, key, &value) }
		case 4:
			delete(after.notes, key)
			step = func(tx *store.Txn) { notes.Delete(tx, key) }
		case 5:
			maps.DeleteFunc(after.notes, under)
			step = func(tx *store.Txn) {
				for k := range notes.Keys(tx, key) {
					notes.Delete(tx, k)
				}
			}
		case 6, 7:
			after.events[key], step = value, func(tx *store.Txn) { events.Put(tx, key, &value) }
		case 8:
			delete(after.events, key)
			step = func(tx *store.Txn) { events.Delete(tx, key) }
		case 9:
			maps.DeleteFunc(after.events, under)
			step = func(tx *store.Txn) { events.DeletePrefix(tx, key) }
		}
		steps = append(steps, step)
	}
	return func(tx *store.Txn) {
		for _, step := range steps {
			step(tx)
		}
	}, after
}

func testMatchesAModel(t *testing.T, s *fixture) {
	r := rand.New(rand.NewPCG(1, 2))
	controllers := []*controller{s.start(), s.start(), s.start()}
	controllers[2].watchDisabled.Store(true)
	want := contents{map[string]string{}, map[string]string{}}
	watched := controllers[0].readState()
	var history []*store.State
	var wantHistory []map[string]string
	for range 200 {
		steps, after := generateWrite(r, want)
		refuse := r.IntN(5) == 0
		err := controllers[r.IntN(3)].Write(t.Context(), func(tx *store.Txn) error {
			if steps(tx); refuse {
				return errRejected
			}
			return nil
		})
		if refuse {
			expectError(t, err, errRejected)
		} else {
			require.NoError(t, err)
			want = after
		}
		reader := controllers[r.IntN(3)]
		state := reader.readState()
		checkReads(t, reader, state, want, edgeCaseKeys[r.IntN(len(edgeCaseKeys))])
		history, wantHistory = append(history, state), append(wantHistory, want.notes)
		if r.IntN(4) == 0 && controllers[0].readState() != watched {
			watched = checkWaitForChange(t, controllers[0], watched)
		}
	}
	for i, state := range history {
		expectNotes(t, state, wantHistory[i])
	}
	newcomer := s.start()
	checkReads(t, newcomer, newcomer.readState(), want, "")
}

func checkReads(t *testing.T, c *controller, state *store.State, want contents, key string) {
	t.Helper()
	expectNotes(t, state, want.notes)
	var got []string
	for k := range notes.ScanAfter(state, "a", key) {
		got = append(got, k)
	}
	wantKeys := slices.DeleteFunc(slices.Sorted(maps.Keys(want.notes)), func(k string) bool { return !strings.HasPrefix(k, "a") || k <= key })
	if !slices.Equal(got, wantKeys) {
		t.Fatalf("keys under a after %q are %q, want %q", key, got, wantKeys)
	}
	listed, err := events.List(t.Context(), c.Store, key)
	require.NoError(t, err)
	wantListed := maps.Clone(want.events)
	maps.DeleteFunc(wantListed, func(k, _ string) bool { return !strings.HasPrefix(k, key) })
	if !maps.EqualFunc(listed, wantListed, func(a *string, b string) bool { return *a == b }) {
		t.Fatalf("the archive under %q holds %v, want %q", key, listed, wantListed)
	}
	one, err := events.Get(t.Context(), c.Store, key)
	require.NoError(t, err)
	if value, ok := want.events[key]; ok != (one != nil) || ok && *one != value {
		t.Fatalf("archived %q is %v, want %q (%v)", key, one, value, ok)
	}
}

// checkWaitForChange checks that WaitForChange returns every note that differs, and that the others keep their address.
func checkWaitForChange(t *testing.T, c *controller, before *store.State) *store.State {
	t.Helper()
	now, changed, err := c.WaitForChange(t.Context(), before)
	require.NoError(t, err)
	if now.Revision() <= before.Revision() {
		t.Fatalf("revision went from %d to %d", before.Revision(), now.Revision())
	}
	for _, key := range edgeCaseKeys {
		if notes.Get(before, key) != notes.Get(now, key) && !slices.Contains(changed, string(notes)+key) {
			t.Fatalf("%q changed, but Next gave %q", key, changed)
		}
	}
	return now
}
