package kind

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/model"
)

func TestEveryEntryIsComplete(t *testing.T) {
	var names []model.Kind
	for _, k := range All() {
		names = append(names, k.Name())
		for field, value := range reflect.ValueOf(k).Elem().Fields() {
			if value.IsZero() {
				t.Errorf("kind %q has no %s", k.Name(), field.Name)
			}
		}
	}
	require.Equal(t, model.Kinds(), names)
}

func TestUnknownKindIsAnError(t *testing.T) {
	for _, kindLine := range []string{"", "kind: Gadget\n", "kind: instance\n"} {
		docs, err := DecodeAll("f.yaml", []byte(kindLine+"location: edge\nfamily: hello\nname: web\n"))
		require.ErrorContains(t, err, "f.yaml:1: kind: missing or unknown")
		require.Empty(t, docs)
	}
}

// samples has a document of each kind. Each depends on those of the kinds before it.
var samples = map[model.Kind]struct{ key, text string }{
	model.KindSettings: {"settings", "{kind: Settings, locations: {edge: {values: {time: long}}}}"},
	model.KindTenant:   {"tenant red", "{kind: Tenant, name: red}"},
	model.KindFamily:   {"family own", "{kind: Family, name: own, workload: {command: [sleep, '${location.values.time}']}}"},
	model.KindInstance: {"instance edge/own/a of tenant red", "{kind: Instance, tenant: red, location: edge, family: own, name: a}"},
}

type acceptingDriver struct{}

func (acceptingDriver) ValidateWorkload(_, _ *model.Workload) error { return nil }

func TestEveryKindIsWrittenListedAndTransferredInTableOrder(t *testing.T) {
	require.ElementsMatch(t, model.Kinds(), slices.Collect(maps.Keys(samples)))
	keys, err := secret.NewKeyring(strings.Repeat("k", 32))
	require.NoError(t, err)
	st, lock := storetest.Open(t, registry.Seed(keys))
	term := storetest.AcquireTerm(t, st, lock)
	r := registry.New(registry.Config{Store: st, Keys: keys})
	r.SetLocations([]registry.Location{{Name: "edge", Engine: model.EngineHost, Driver: acceptingDriver{}}})
	const path = "/manifests/all.yaml"
	options := registry.Options{Manifest: &registry.Manifest{Path: path, Term: term}}
	validator := NewValidator()

	for _, k := range All() {
		sample := samples[k.Name()]
		docs, err := DecodeAll(path, []byte(sample.text))
		require.NoError(t, err)
		object, key := docs[0].Object, docs[0].Key()
		require.Same(t, k, docs[0].Kind)
		require.Equal(t, sample.key, key.String())

		validator.Add(object)
		warning, err := k.Validate(validator, object)
		require.NoError(t, err, key)
		require.Empty(t, warning, key)

		_, err = k.PutInRegistry(t.Context(), r, auth.ManifestPrincipal, object, options)
		require.NoError(t, err, key)
		require.Equal(t, path, maps.Collect(k.ListSources(st.CachedState()))[key.Ref], key)

		require.NoError(t, term.Write(t.Context(), func(tx *store.Txn) error { k.TransferToAPI(tx, key.Ref); return nil }))
		require.Equal(t, model.SourceAPI, maps.Collect(k.ListSources(st.CachedState()))[key.Ref], key)
	}
}
