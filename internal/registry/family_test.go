package registry_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/regent-cp/regent/configs"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/model"
)

func formatRestarts(p *model.Preview) string {
	var names []string
	for _, r := range p.Restarts {
		names = append(names, fmt.Sprint(r.Name, r.Causes, r.Manual))
	}
	return fmt.Sprint(names)
}

func TestNewStoreHasTheShippedFamilies(t *testing.T) {
	f := newFixture(t)
	s, lock := storetest.Open(t, registry.Seed(f.cfg.Keys))
	f.store, f.term = s, storetest.AcquireTerm(t, s, lock)
	f.configure(registry.Config{Store: s, Keys: f.cfg.Keys})
	assertEqual(t, "the number of families", len(f.registry.Families(f.readState(), admin)), len(configs.Families()))
	for name, text := range configs.Families() {
		assertEqual(t, name, lo.Must(f.putFamily(string(text), noOptions)).Action, model.ActionNone)
	}
	lo.Must(f.registry.PutInstance(t.Context(), admin, &model.Instance{Location: "e", Family: "redis", Name: "a"}, noOptions))
	assertEqual(t, "the source", lo.Must(f.putFamily(string(configs.Families()["redis"]), f.manifestOptions("/m/r.yaml"))).Document.Source, "/m/r.yaml")
}

func TestFamilyDryRunListsRestarts(t *testing.T) {
	f := newFixture(t)
	for name, spec := range map[string]string{"a": "", "manual": "updates: manual", "stopped": "active: false", "own": "options: {memory: 7}"} {
		lo.Must(f.putInstance(name, spec))
	}
	before := f.readState().Revision()
	preview := lo.Must(f.putFamily(editFamily("default: 100", "default: 200"), dryRun)).Preview
	assertEqual(t, "the changes", encodeJSON(preview.Changes), `[{"field":"options.memory.default","from":100,"to":200}]`)
	assertEqual(t, "the restarts", formatRestarts(preview), "[a[resources] false manual[resources] true]")
	assertEqual(t, "the restarts for a description", formatRestarts(lo.Must(f.putFamily(dbFamily+"description: x", dryRun)).Preview), "[]")
	assertEqual(t, "the store's revision", f.readState().Revision(), before)
}

func TestFamilyChangeThatInvalidatesInstancesIsRejected(t *testing.T) {
	f := newFixture(t)
	lo.Must(f.putInstance("small", ""))
	lo.Must(f.putInstance("big", "options: {memory: 900}, active: false"))
	for _, o := range []registry.Options{dryRun, noOptions} {
		f.requireErrorCode(getError(f.putFamily(editFamily("default: 100", "default: 100, maximum: 500"), o)),
			model.CodeInvalid, "1 of the instances", "edge/db/big of tenant default: options.memory")
	}
	f.requireErrorCode(getError(f.putFamily(editFamily("default: 100", "default: 200, maximum: 500"), dryRun)),
		model.CodeInvalid, "restart edge/db/small of tenant default, and make 1 of", "edge/db/big")
	f.requireErrorCode(getError(f.putFamily(editFamily("options.note", "options.nope"), noOptions)), model.CodeInvalid, "family db", "workload.env.NOTE")
}

// conflictingWriter makes one other write just before a commit.
type conflictingWriter struct {
	registry.Writer
	concurrentWrite func()
}

func (o *conflictingWriter) Write(ctx context.Context, fn func(*store.Txn) error) error {
	if write := o.concurrentWrite; write != nil {
		o.concurrentWrite = nil
		write()
	}
	return o.Writer.Write(ctx, fn)
}

func (f *fixture) withConcurrentWrite(concurrentWrite func()) registry.Options {
	return registry.Options{Manifest: &registry.Manifest{Path: "/m/a.yaml", TakeOver: true, Term: &conflictingWriter{f.term, concurrentWrite}}}
}

func TestCommitRechecksWhatChangedSinceValidation(t *testing.T) {
	stricter := editFamily("default: 100", "default: 100, maximum: 500")
	f := newFixture(t)
	o := f.withConcurrentWrite(func() { lo.Must(f.putInstance("big", "options: {memory: 900}")) })
	f.requireErrorCode(getError(f.putFamily(stricter, o)), model.CodeInvalid, "edge/db/big")

	f = newFixture(t)
	o = f.withConcurrentWrite(func() { lo.Must(f.putFamily(stricter, noOptions)) })
	f.requireErrorCode(getError(f.putInstanceWith("big", "options: {memory: 900}", o)), model.CodeInvalid, "options.memory")

	o = f.withConcurrentWrite(func() { lo.Must(f.putFamily(dbFamily, noOptions)) })
	assertEqual(t, "saving what was there a moment ago", lo.Must(f.putFamily(stricter, o)).Document.Revision, f.readState().Revision())
}

func TestInstanceThatARolloutHasNotReached(t *testing.T) {
	f := newFixture(t)
	lo.Must(f.putInstance("a", ""))
	old := f.getRecord("a").Pin
	latest := lo.Must(f.putFamily(editFamily("default: 100}", "default: 100, maximum: 500}\n  extra: {type: boolean, default: false}"), noOptions)).Document.Revision
	f.requireErrorCode(getError(f.putInstance("a", "options: {memory: 900}")), model.CodeInvalid, "options.memory")
	lo.Must(f.putInstance("a", "labels: {a: b}"))
	assertEqual(t, "the pin after an edit", f.getRecord("a").Pin, old)
	lo.Must(f.putInstance("a", "options: {extra: true}"))
	assertEqual(t, "the pin after using a new option", f.getRecord("a").Pin.Family, latest)
}

func TestRepinGeneratesNewSecretsAndKeepsDroppedOnes(t *testing.T) {
	f := newFixture(t)
	lo.Must(f.putInstance("a", "secrets: {KEY: supplied}"))
	changed := editFamily("  env_secrets: true\n", "", "\nsecrets:", "\nsecrets:\n  token: {generate: true}")
	pin := record.Pin{Family: lo.Must(f.putFamily(changed, noOptions)).Document.Revision}
	next := lo.Must(f.registry.Repin(f.readState(), f.getRecord("a"), pin))
	assertEqual(t, "the number of secrets", len(next.Secrets), 3)
	assertEqual(t, "the number in the stored record", len(f.getRecord("a").Secrets), 2)
	assertEqual(t, "whether the workload has KEY", lo.Must(f.registry.Render(f.readState(), next)).Env["KEY"] != nil, false)
}

func TestHaltedRollout(t *testing.T) {
	f := newFixture(t)
	good := record.GetLatestPin(f.readState(), record.Families.Get(f.readState(), "db"))
	bad := record.Pin{Family: lo.Must(f.putFamily(editFamily("[db,", "[broken,"), noOptions)).Document.Revision}
	assertEqual(t, "resuming what runs", lo.Must(f.registry.ResumeFamily(t.Context(), admin, "db", noOptions)).Action, model.ActionNone)
	f.writeAsLeader(func(tx *store.Txn) {
		record.Rollouts.Put(tx, "db", &record.Rollout{State: model.RolloutHalted, Reason: "red/x failed", Target: bad, LastGoodPin: good})
	})
	lo.Must(f.putInstance("a", ""))
	assertEqual(t, "a new instance's pin", f.getRecord("a").Pin, good)
	assertEqual(t, "what a tenant sees", lo.Must(f.registry.Family(f.readState(), newEditor(""), "db")).Status.Rollout, model.RolloutStatus{State: model.RolloutHalted})
	assertEqual(t, "the state", lo.Must(f.registry.ResumeFamily(t.Context(), admin, "db", noOptions)).Document.Status.Rollout.State, model.RolloutRunning)
}

func TestFamilyInUseCannotBeDeleted(t *testing.T) {
	f := newFixture(t)
	lo.Must(f.putInstance("a", "active: false"))
	f.requireErrorCode(getError(f.registry.DeleteFamily(t.Context(), admin, "db", noOptions)), model.CodeConflict, "in use")
	f.simulateStart("a")
	f.simulateDeletion("a")
	lo.Must(f.registry.DeleteFamily(t.Context(), admin, "db", noOptions))
	f.requireErrorCode(getError(f.putInstance("a", "")), model.CodeNotFound, `family "db"`)
}

func TestSettingsOverlayTheConfig(t *testing.T) {
	f := newFixture(t)
	f.cfg.Defaults = *decodeDocument[model.Settings]("{log_level: warn, concurrency: 4, locations: {e: {paused: true}}}")
	f.configure(f.cfg)
	effective := func(v store.View) string {
		s := f.registry.Settings(v)
		return fmt.Sprint(s.LogLevel, " ", s.Concurrency, s.Backoff.Max, s.Paused("edge"))
	}
	assertEqual(t, "with no store", effective((*store.State)(nil)), "warn 4 1m0s true")
	lo.Must(f.putSettings("{log_level: debug, backoff: {max: 5s}, locations: {edge: {paused: false}}}", noOptions))
	assertEqual(t, "with a document", effective(f.readState()), "debug 4 5s false")
	for text, want := range map[string]string{
		"log_level: dbug": `"debug"`, "concurrency: -1": "concurrency", "backoff: {min: 2m}": "above max 1m",
		"locations: {egde: {paused: true}}": `"edge"`, "locations: {e: {paused: true}, edge: {paused: false}}": "twice",
	} {
		f.requireErrorCode(getError(f.putSettings(text, noOptions)), model.CodeInvalid, want)
	}
	lo.Must(f.putSettings("log_level: error", noOptions))
	assertEqual(t, "with fields removed", effective(f.readState()), "error 4 1m0s true")

	f.cfg.NoOverlay = true
	f.configure(f.cfg)
	assertEqual(t, "with the overlay off", effective(f.readState()), "warn 4 1m0s true")

	f.requireErrorCode(getError(f.putSettings("log_level: info", f.manifestOptions("/m/s.yaml"))), model.CodeConflict)
	lo.Must(f.registry.DeleteSettings(t.Context(), admin, noOptions))
	lo.Must(f.putSettings("backoff: {min: 2s}", f.manifestOptions("/m/s.yaml")))
	f.requireErrorCode(getError(f.registry.DeleteSettings(t.Context(), admin, noOptions)), model.CodeConflict, "/m/s.yaml")
	assertEqual(t, "the saved backoff", f.registry.SettingsDocument(f.readState()).Backoff.Min, model.Duration(2*time.Second))
}

func TestValuesRollOutLikeAFamilyChange(t *testing.T) {
	f := newFixture(t)
	f.cfg.NoOverlay = true
	f.configure(f.cfg)
	lo.Must(f.putSettings("locations: {e: {values: {zone: one}}}", noOptions))
	lo.Must(f.putFamily(editFamily("${options.note}", "${location.values.zone}"), noOptions))
	lo.Must(f.putInstance("a", ""))

	f.requireErrorCode(getError(f.registry.DeleteSettings(t.Context(), admin, noOptions)), model.CodeInvalid, "edge/db/a", "zone")
	assertEqual(t, "the restarts", formatRestarts(lo.Must(f.putSettings("locations: {e: {values: {zone: two}}}", dryRun)).Preview), "[a[env] false]")
	lo.Must(f.putSettings("{log_level: debug, locations: {e: {values: {zone: one}}}}", noOptions))
	latest := func() record.Pin { return record.GetLatestPin(f.readState(), record.Families.Get(f.readState(), "db")) }
	assertEqual(t, "the pin after a change to something else", latest(), f.getRecord("a").Pin)

	lo.Must(f.putSettings("locations: {e: {values: {zone: two}}}", noOptions))
	assertEqual(t, "the value until the rollout", lo.Must(f.registry.Render(f.readState(), f.getRecord("a"))).Env["NOTE"].String(), "one")
	assertEqual(t, "the value after it", lo.Must(f.registry.Render(f.readState(), lo.Must(f.registry.Repin(f.readState(), f.getRecord("a"), latest())))).Env["NOTE"].String(), "two")
}
