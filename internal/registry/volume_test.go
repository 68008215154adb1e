package registry_test

import (
	"testing"

	"github.com/samber/lo"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

func TestReleasedVolumesAreReusedOnlyByTheirTenant(t *testing.T) {
	f := newFixture(t)
	f.putTenant("name: other")
	lo.Must(f.putInstance("a", "options: {locale: de, disk: 20}"))
	f.simulateStart("a")
	old, password := f.getRecord("a"), f.getPassword("a")
	f.simulateDeletion("a")
	volume := lo.Must(f.registry.Volumes(f.readState(), newEditor(""), ""))[0]
	assertEqual(t, "the state", volume.State, model.VolumeReleased)

	assertEqual(t, "the volumes that another tenant sees", len(lo.Must(f.registry.Volumes(f.readState(), newEditor("other"), ""))), 0)
	f.requireErrorCode(getError(f.registry.DeleteVolume(t.Context(), newEditor("other"), volume.ID, noOptions)), model.CodeNotFound)
	lo.Must(f.putInstance("other/a", ""))
	if f.getRecord("other/a").Storage == old.Storage || f.getPassword("other/a") == password {
		t.Error("another tenant got the volume or its secret")
	}

	f.requireErrorCode(getError(f.putInstance("a", "")), model.CodeInvalid, "20 MB", "only grow")
	f.requireErrorCode(getError(f.putInstance("a", "options: {locale: fr, disk: 20}")), model.CodeInvalid, "immutable")
	lo.Must(f.putInstance("a", "options: {disk: 20}"))
	again := f.getRecord("a")
	assertEqual(t, "the storage", again.Storage, old.Storage)
	assertEqual(t, "whether the id is reused", again.ID == old.ID, false)
	assertEqual(t, "the password", f.getPassword("a"), password)
	assertEqual(t, "the fixed options", encodeJSON(again.ImmutableOptions), `{"locale":"de"}`)
	assertEqual(t, "the state", lo.Must(f.registry.Volumes(f.readState(), admin, "default"))[0].State, model.VolumeInUse)
}

func TestVolumeIsPurgedOnlyWhenUnused(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	lo.Must(f.putInstance("a", "active: false"))
	f.simulateStart("a")
	id := lo.Must(f.registry.Volumes(f.readState(), admin, ""))[0].ID
	f.requireErrorCode(getError(f.registry.DeleteVolume(ctx, admin, id, noOptions)), model.CodeConflict, "in use by edge/db/a")
	f.requireErrorCode(getError(f.registry.DeleteVolume(ctx, admin, id+"x", noOptions)), model.CodeNotFound)

	orphan := &record.Orphan{Ref: newRef("a"), ID: "1d", Storage: f.getRecord("a").Storage}
	f.simulateDeletion("a")
	f.writeAsLeader(func(tx *store.Txn) { record.Orphans.Put(tx, orphan.ID, orphan) })
	f.requireErrorCode(getError(f.registry.DeleteVolume(ctx, admin, id, noOptions)), model.CodeConflict)
	lo.Must(f.registry.DeleteOrphan(ctx, admin, orphan.ID, noOptions))
	assertEqual(t, "the tombstone", record.Tombstones.Get(f.readState(), orphan.ID).Ref, newRef("a"))

	assertEqual(t, "a dry run", lo.Must(f.registry.DeleteVolume(ctx, admin, id, dryRun)).Document.State, model.VolumePurging)
	f.requireErrorCode(getError(f.registry.DeleteInstance(ctx, admin, newRef("a"), false, noOptions)), model.CodeNotFound)
	assertEqual(t, "the state", lo.Must(f.registry.Volumes(f.readState(), admin, ""))[0].State, model.VolumeReleased)
	lo.Must(f.registry.DeleteInstance(ctx, admin, newRef("a"), true, noOptions))
	assertEqual(t, "the state", lo.Must(f.registry.Volumes(f.readState(), admin, ""))[0].State, model.VolumePurging)
	f.requireErrorCode(getError(f.putInstance("a", "")), model.CodeConflict, "being destroyed")
}

func TestVolumesOnlyGrow(t *testing.T) {
	f := newFixture(t)
	lo.Must(f.putInstance("a", ""))
	lo.Must(f.putInstance("a", "options: {disk: 11}"))
	f.requireErrorCode(getError(f.putInstance("a", "")), model.CodeInvalid, "volumes.data", "cannot shrink to 10")
	f.requireErrorCode(getError(f.putFamily(editFamily("class: local", "class: shared"), noOptions)), model.CodeInvalid, "cannot become shared")
}

func TestCreatingAnInstanceAdoptsItsOrphan(t *testing.T) {
	f := newFixture(t)
	f.putTenant("name: other")
	f.writeAsLeader(func(tx *store.Txn) {
		record.Orphans.Put(tx, "1d", &record.Orphan{Ref: newRef("a"), ID: "1d", Storage: "5a"})
	})
	lo.Must(f.putInstance("other/a", ""))
	assertEqual(t, "the orphans after another tenant took the name", len(registry.ListOrphans(f.readState())), 1)
	lo.Must(f.putInstance("a", ""))
	inst := f.getRecord("a")
	assertEqual(t, "the ids", inst.ID+" "+inst.Storage, "1d 5a")
	assertEqual(t, "the adopting revision", inst.Adopted, inst.Revision)
	assertEqual(t, "the orphans", len(registry.ListOrphans(f.readState())), 0)
}
