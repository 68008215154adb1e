package registry_test

import (
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

func (f *fixture) createAndDeleteOrphan(ref model.Ref) {
	f.writeAsLeader(func(tx *store.Txn) { record.Orphans.Put(tx, "1d", &record.Orphan{Ref: ref, ID: "1d", Storage: "5a"}) })
	lo.Must(f.registry.DeleteOrphan(f.Context(), admin, "1d", noOptions))
}

func TestOrphanVolumeOfUnknownClassCanBePurged(t *testing.T) {
	f := newFixture(t)
	lo.Must(f.putFamily(editFamily("class: local", `class: "${options.note}"`, `default: ""`, "default: shared"), noOptions))
	f.createAndDeleteOrphan(newRef("a"))
	volume := lo.Must(f.registry.DeleteVolume(t.Context(), admin, "5a-data", noOptions)).Document
	require.Empty(t, volume.Class)
	require.Equal(t, model.VolumePurging, volume.State)
}

func TestOrphanOfAnUnconfiguredLocationIsUnlistedAtOnce(t *testing.T) {
	f := newFixture(t)
	ref := newRef("a")
	ref.Location = "removed"
	f.createAndDeleteOrphan(ref)
	require.Empty(t, registry.ListOrphans(f.readState()))
}

func TestDeletingAnOrphanKeepsTheReleasedVolumesOfAnotherInstanceWithItsName(t *testing.T) {
	f := newFixture(t)
	ref := newRef("a")
	f.writeAsLeader(func(tx *store.Txn) {
		record.Storages.Put(tx, ref.Key(), &record.Storage{
			Ref: ref, ID: "7b", Volumes: map[string]record.Volume{"data": {Copies: 1}}, Released: &record.RetainedState{},
		})
	})
	f.createAndDeleteOrphan(ref)
	require.Equal(t, "7b", record.Storages.Get(f.readState(), ref.Key()).ID)
}
