package registry_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/model"
)

const dbFamily = `
name: db
options:
  memory: {type: integer, default: 100}
  disk: {type: integer, default: 10}
  replicas: {type: integer, default: 1}
  locale: {type: string, default: C, immutable: true}
  note: {type: string, default: ""}
secrets:
  password: {generate: true}
workload:
  command: [db, "${options.locale}"]
  env: {PASSWORD: "${secrets.password}", NOTE: "${options.note}"}
  env_secrets: true
  replicas: ${options.replicas}
  resources: {cpu: 0.1, memory_mb: "${options.memory}"}
  volumes:
    data: {class: local, size_mb: "${options.disk}"}
outputs:
  password: ${secrets.password}
`

var (
	admin     = auth.Principal{Name: "root", Role: model.RoleAdmin}
	noOptions = registry.Options{}
	dryRun    = registry.Options{DryRun: true}
)

func newEditor(tenant string) auth.Principal {
	return auth.Principal{Name: "editor", Role: model.RoleEditor, Tenant: tenant}
}

// fakeValidator runs at most 50 replicas of anything.
type fakeValidator struct{}

func (fakeValidator) ValidateWorkload(w, _ *model.Workload) error {
	if w.Replicas > 50 {
		return errors.New("too many replicas")
	}
	return nil
}

// fixture is a registry with the family db, and the isolated location edge, also known as e.
type fixture struct {
	testing.TB
	registry *registry.Registry
	cfg      registry.Config
	store    *store.Store
	term     *store.Term
}

func newFixture(t testing.TB) *fixture {
	keys, err := secret.NewKeyring(strings.Repeat("k", 32))
	require.NoError(t, err)
	s, lock := storetest.Open(t, keys.Wrap)
	f := &fixture{TB: t, store: s, term: storetest.AcquireTerm(t, s, lock)}
	f.configure(registry.Config{Store: s, Keys: keys})
	f.writeAsLeader(func(tx *store.Txn) {
		record.Locations.Put(tx, "edge", &record.Location{Reachable: true, Isolated: true})
	})
	lo.Must(f.putFamily(dbFamily, noOptions))
	return f
}

func (f *fixture) configure(cfg registry.Config) {
	f.cfg, f.registry = cfg, registry.New(cfg)
	f.registry.SetLocations([]registry.Location{
		{Name: "edge", Aliases: []string{"e"}, Engine: model.EngineHost, Driver: fakeValidator{}},
		{Name: "open", Engine: model.EngineHost, Driver: fakeValidator{}},
		{Name: "friends", Engine: model.EngineHost, Driver: fakeValidator{}, TrustTenants: true},
	})
}

func getError[T any](_ T, err error) error { return err }

func decodeDocument[T any](text string) *T {
	doc := new(T)
	return lo.Must(doc, document.Decode("", []byte(text), doc))
}

func (f *fixture) requireErrorCode(err error, code model.Code, parts ...string) {
	f.Helper()
	if model.CodeOf(err) != code {
		f.Fatalf("got %q (%v), want an error with code %s", model.CodeOf(err), err, code)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			f.Errorf("%q does not contain %q", err, part)
		}
	}
}

func assertEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

// newRef names an instance of db on edge: NAME, or TENANT/NAME.
func newRef(name string) model.Ref {
	tenant, name, ok := strings.Cut(name, "/")
	if !ok {
		tenant, name = model.DefaultTenant, tenant
	}
	return model.Ref{Tenant: tenant, Location: "edge", Family: "db", Name: name}
}

func newInstance(ref model.Ref, spec string) *model.Instance {
	doc := decodeDocument[model.Instance]("{" + spec + "}")
	doc.Tenant, doc.Location, doc.Family, doc.Name = ref.Tenant, ref.Location, ref.Family, ref.Name
	return doc
}

type instanceResult = registry.Result[model.Instance]

func (f *fixture) putInstance(name, spec string) (instanceResult, error) {
	return f.putInstanceWith(name, spec, noOptions)
}

func (f *fixture) putInstanceWith(name, spec string, o registry.Options) (instanceResult, error) {
	return f.registry.PutInstance(f.Context(), admin, newInstance(newRef(name), spec), o)
}

func (f *fixture) patchInstance(name, patch string) (instanceResult, error) {
	return f.registry.PatchInstance(f.Context(), admin, newRef(name), []byte(patch), noOptions)
}

func (f *fixture) putFamily(text string, o registry.Options) (registry.Result[model.Family], error) {
	return f.registry.PutFamily(f.Context(), admin, decodeDocument[model.Family](text), o)
}

func (f *fixture) putTenant(text string) {
	lo.Must(f.registry.PutTenant(f.Context(), admin, decodeDocument[model.Tenant](text), noOptions))
}

func (f *fixture) putSettings(text string, o registry.Options) (registry.Result[model.Settings], error) {
	return f.registry.PutSettings(f.Context(), admin, decodeDocument[model.Settings](text), o)
}

func (f *fixture) manifestOptions(path string) registry.Options {
	return registry.Options{Manifest: &registry.Manifest{Path: path, Term: f.term}}
}

func (f *fixture) readState() *store.State { return lo.Must(f.store.ReadLinearizable(f.Context())) }

func (f *fixture) getRecord(name string) *record.Instance {
	return record.Instances.Get(f.readState(), newRef(name).Key())
}

func (f *fixture) getPassword(name string) string {
	return lo.Must(f.registry.Secrets(f.readState(), admin, newRef(name)))["password"]
}

func (f *fixture) getUsage(tenant string) model.Claim {
	return *lo.Must(f.registry.Tenant(f.readState(), admin, tenant)).Used
}

// writeAsLeader writes as the leader.
func (f *fixture) writeAsLeader(write func(*store.Txn)) {
	assert.NoError(f, f.term.Write(f.Context(), func(tx *store.Txn) error { write(tx); return nil }))
}

// simulateStart records what the leader does when it starts an instance.
func (f *fixture) simulateStart(name string) {
	inst := f.getRecord(name)
	w := lo.Must(f.registry.Render(f.readState(), inst))
	storage := &record.Storage{Ref: inst.Ref, ID: inst.Storage, Volumes: map[string]record.Volume{}}
	for name, volume := range w.Volumes {
		storage.Volumes[name] = record.Volume{Volume: volume, Copies: w.Replicas}
	}
	f.writeAsLeader(func(tx *store.Txn) {
		record.Storages.Put(tx, inst.Key(), storage)
		record.Plans.Put(tx, inst.Key(), &record.Plan{Target: &record.WorkloadRevision{Workload: w, Secrets: inst.Secrets}, Verified: true})
	})
}

// simulateDeletion deletes an instance that has run, and records what the leader then does.
func (f *fixture) simulateDeletion(name string) {
	lo.Must(f.registry.DeleteInstance(f.Context(), admin, newRef(name), false, noOptions))
	inst := f.getRecord(name)
	f.writeAsLeader(func(tx *store.Txn) {
		storage := *record.Storages.Get(tx, inst.Key())
		storage.Released = &record.RetainedState{At: inst.UpdatedAt, ImmutableOptions: inst.ImmutableOptions, Secrets: inst.Secrets}
		record.Storages.Put(tx, inst.Key(), &storage)
		record.Instances.Delete(tx, inst.Key())
		record.Plans.Delete(tx, inst.Key())
	})
}

// editFamily returns the family db with pairs of old and new text replaced.
func editFamily(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(dbFamily) }

func (f *fixture) authenticate(token string) (auth.Principal, error) {
	return auth.StoredTokenAuthenticator{}.Authenticate(token, func() (store.View, error) { return f.readState(), nil })
}
