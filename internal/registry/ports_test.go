package registry_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

func newFixtureWithPort(t *testing.T) *fixture {
	f := newFixture(t)
	lo.Must(f.putFamily(editFamily("  env_secrets", "  ports: {http: 80}\n  env_secrets"), noOptions))
	return f
}

func TestPinnedPortOfAnotherInstanceIsRefused(t *testing.T) {
	f := newFixtureWithPort(t)
	f.putTenant("name: other")
	lo.Must(f.putInstance("a", "ports: {http: 8000}, options: {replicas: 2}"))
	f.requireErrorCode(getError(f.putInstanceWith("b", "ports: {http: 8001}", dryRun)), model.CodeConflict, "ports.http", "8001", "edge/db/a")
	f.requireErrorCode(getError(f.putInstance("other/b", "ports: {http: 8000}")), model.CodeConflict, "held by another instance")

	lo.Must(f.putInstance("b", "ports: {http: 7999}"))
	f.requireErrorCode(getError(f.patchInstance("b", "options: {replicas: 2}")), model.CodeConflict, "8000")
	lo.Must(f.patchInstance("a", "options: {replicas: 3}"))

	lo.Must(f.putInstance("c", "active: false, ports: {http: 8000}"))
	f.requireErrorCode(getError(f.registry.Start(t.Context(), admin, newRef("c"), noOptions)), model.CodeConflict, "8000")
	lo.Must(f.registry.DeleteInstance(t.Context(), admin, newRef("a"), false, noOptions))
	lo.Must(f.registry.Start(t.Context(), admin, newRef("c"), noOptions))
}

func TestPinnedPortCanBeTakenAsSoonAsItsHolderIsMoved(t *testing.T) {
	f := newFixtureWithPort(t)
	lo.Must(f.putInstance("a", "ports: {http: 8000}"))
	f.writeAsLeader(func(tx *store.Txn) {
		key := newRef("a").Key()
		status := &record.Status{Settled: true, ObservedRevision: record.Instances.Get(tx, key).Revision, RetainedPorts: []int{8000}}
		record.Statuses.Put(tx, key, status)
	})
	lo.Must(f.patchInstance("a", "ports: {http: 8001}"))
	require.NoError(t, getError(f.putInstance("b", "ports: {http: 8000}")))
}

func TestPinnedPortMayRepeatInOtherLocationsAndOnOtherEngines(t *testing.T) {
	f := newFixtureWithPort(t)
	f.registry.SetLocations([]registry.Location{
		{Name: "edge", Engine: model.EngineHost, Driver: fakeValidator{}},
		{Name: "open", Engine: model.EngineHost, Driver: fakeValidator{}},
		{Name: "nomad", Engine: model.EngineNomad, Driver: fakeValidator{}},
	})
	for i, location := range []string{"edge", "open", "nomad", "nomad"} {
		ref := newRef(fmt.Sprint("n", i))
		ref.Location = location
		require.NoError(t, getError(f.registry.PutInstance(t.Context(), admin, newInstance(ref, "ports: {http: 8000}"), noOptions)))
	}
}

func TestConcurrentWritesCannotPinTheSamePort(t *testing.T) {
	f := newFixtureWithPort(t)
	var successCount atomic.Int64
	var writers sync.WaitGroup
	for i := range 16 {
		writers.Go(func() {
			if _, err := f.putInstance(fmt.Sprint("n", i), "ports: {http: 8000}"); err == nil {
				successCount.Add(1)
			}
		})
	}
	writers.Wait()
	require.EqualValues(t, 1, successCount.Load())
}
