package registry_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/samber/lo"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
)

func TestOnlyChangesOfTheSpecUseHistorySlots(t *testing.T) {
	f, ctx, a := newFixture(t), t.Context(), newRef("a")
	lo.Must(f.putInstance("a", "options: {note: first}"))
	lo.Must(f.putInstance("a", "options: {note: second}"))
	for range record.MaxHistory {
		lo.Must(f.registry.Stop(ctx, admin, a, noOptions))
		lo.Must(f.registry.Start(ctx, admin, a, noOptions))
		lo.Must(f.registry.SetSecrets(ctx, admin, a, nil, noOptions))
		lo.Must(f.registry.Restart(ctx, admin, a, noOptions))
	}
	lo.Must(f.registry.Stop(ctx, admin, a, noOptions))
	listHistory := func() (entries []string) {
		for _, revision := range lo.Must(f.registry.History(ctx, f.readState(), admin, a)) {
			entry := revision.Action
			for _, change := range revision.Changes {
				entry += fmt.Sprint(" ", change.Field)
			}
			entries = append(entries, entry)
		}
		return entries
	}
	require.Equal(t, []string{"stop active", "update options.note", "create"}, listHistory())

	require.JSONEq(t, `"first"`, string(lo.Must(f.registry.Rollback(ctx, admin, a, 0, noOptions)).Document.Options["note"]))
	require.Equal(t, []string{"rollback options.note", "update options.note", "create"}, listHistory())
}

func TestSuspensionOfFormat1IsWokenWithoutARevision(t *testing.T) {
	f := newFixture(t)
	revision := lo.Must(f.putInstance("a", "")).Document.Revision
	suspended := *f.getRecord("a")
	suspended.Suspended = true
	f.writeAsLeader(func(tx *store.Txn) { record.Instances.Put(tx, suspended.Key(), &suspended) })
	require.Zero(t, f.getUsage("default").MemoryMB)

	require.Equal(t, revision, lo.Must(f.registry.Start(t.Context(), admin, newRef("a"), noOptions)).Document.Revision)
	require.True(t, record.ShouldRun(f.readState(), f.getRecord("a")))
	require.EqualValues(t, 100, f.getUsage("default").MemoryMB)
}
