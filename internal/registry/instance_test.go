package registry_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

func encodeJSON[T any](v T) string { return string(lo.Must(json.Marshal(v))) }

func TestCreatingWritesOneKey(t *testing.T) {
	f := newFixture(t)
	f.putTenant("{name: default, quota: {instances: 5}}")
	before := f.readState()
	result := lo.Must(f.putInstance("a", "options: {memory: '200'}"))
	assertEqual(t, "the action", result.Action, model.ActionCreate)
	assertEqual(t, "the options", encodeJSON(result.Document.Options), `{"memory":200}`)
	assertEqual(t, "the keys written", fmt.Sprint(store.ListChangedKeys(f.readState(), before)), "[instances/default/edge/db/a]")
	assertEqual(t, "the archived revisions", len(lo.Must(record.History.List(t.Context(), f.store, ""))), 0)
}

func TestWritingBackAReadDocumentIsANoOp(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	for i, o := range []registry.Options{noOptions, f.manifestOptions("/m/all.yaml")} {
		name := fmt.Sprint("n", i)
		lo.Must(f.putInstanceWith(name, `options: {note: "<&>", locale: "<a>", memory: 1.0e2}, labels: {a: b}, secrets: {KEY: v}`, o))
		lo.Must(f.putFamily(editFamily("name: db", "name: "+name), o))
		lo.Must(f.registry.PutTenant(ctx, admin, decodeDocument[model.Tenant]("{name: "+name+", locations: [e], quota: {cpu: 0.3}}"), o))
	}
	lo.Must(f.putSettings("{log_level: warn, locations: {e: {paused: false, values: {zone: '<a>'}}}}", f.manifestOptions("/m/all.yaml")))
	v := f.readState()
	for _, name := range []string{"n0", "n1"} {
		doc := decodeDocument[model.Instance](encodeJSON(lo.Must(f.registry.Instance(v, admin, newRef(name)))))
		assertEqual(t, name, lo.Must(f.registry.PutInstance(ctx, admin, doc, noOptions)).Action, model.ActionNone)
	}
	for _, doc := range f.registry.Families(v, admin) {
		assertEqual(t, doc.Name, lo.Must(f.putFamily(encodeJSON(doc), noOptions)).Action, model.ActionNone)
	}
	for _, doc := range f.registry.Tenants(v, admin) {
		f.putTenant(encodeJSON(doc))
	}
	assertEqual(t, "settings", lo.Must(f.putSettings(encodeJSON(f.registry.SettingsDocument(v)), noOptions)).Action, model.ActionNone)
	assertEqual(t, "the store's revision", f.readState().Revision(), v.Revision())
}

func TestInvalidInstancesAreRejectedAndChangeNothing(t *testing.T) {
	f := newFixture(t)
	before := f.readState().Revision()
	for spec, want := range map[string]string{
		"options: {memroy: 1}":          `did you mean "memory"`,
		"options: {memory: lots}":       "instance edge/db/a: options.memory",
		"options: {replicas: 51}":       "location edge cannot run it: too many replicas",
		"kind: Family":                  "kind",
		"updates: never":                "updates",
		"labels: {'a=b': c}":            "not a valid key",
		`labels: {a: "x\ny"}`:           "control characters",
		"ports: {http: 70000}":          "ports.http",
		"ports: {http: 8000}":           "ports.http",
		"idle_timeout: 1h":              "cannot tell when an instance is idle",
		"secrets: {password: short}":    "secrets.password: must match",
		"secrets: {password: ''}":       "cannot be empty",
		"secrets: {K: {from_file: /x}}": "from_file works only in a file",
	} {
		f.requireErrorCode(getError(f.putInstance("a", spec)), model.CodeInvalid, want)
	}
	big := strings.Repeat("x", validation.MaxSecretsSize/2+1)
	f.requireErrorCode(getError(f.putInstance("a", "secrets: {A: "+big+", B: "+big+"}")), model.CodeTooLarge, "16384")
	f.requireErrorCode(getError(f.putInstance("a", "options: {note: "+strings.Repeat(big, 4)+"}")), model.CodeTooLarge, "32768")
	f.requireErrorCode(getError(f.putInstance("A_b", "")), model.CodeInvalid, "name")
	f.requireErrorCode(getError(f.putInstance("nobody/a", "")), model.CodeNotFound, `tenant "nobody"`)
	for want, r := range map[string]model.Ref{`mean "edge"`: {Location: "egde", Family: "db", Name: "a"}, `mean "db"`: {Location: "e", Family: "dbb", Name: "a"}} {
		f.requireErrorCode(getError(f.registry.PutInstance(t.Context(), admin, newInstance(r, ""), noOptions)), model.CodeNotFound, want)
	}
	assertEqual(t, "the store's revision", f.readState().Revision(), before)
}

func TestLargestInstanceCanStillBeChanged(t *testing.T) {
	f := newFixture(t)
	spec := "options: {locale: " + strings.Repeat("x", validation.MaxInstanceSize-100) + "}"
	for i, o := range []registry.Options{f.manifestOptions("/m/a.yaml"), noOptions, noOptions} {
		lo.Must(f.putInstanceWith("a", fmt.Sprintf("%s, secrets: {KEY: %d%s}", spec, i, strings.Repeat("s", validation.MaxSecretsSize-100)), o))
	}
	for i := range 2 {
		lo.Must(f.putInstanceWith("a", fmt.Sprintf("%s, labels: {n: v%d}", spec, i), f.manifestOptions("/m/a.yaml")))
	}
	assertEqual(t, "the earlier revisions", f.getRecord("a").HistoryCount, 2)
}

func TestIfMatch(t *testing.T) {
	f := newFixture(t)
	f.requireErrorCode(getError(f.putInstanceWith("a", "", registry.Options{IfMatch: new(uint64(7))})), model.CodeChanged)
	revision := lo.Must(f.putInstanceWith("a", "", registry.Options{IfMatch: new(uint64(0))})).Document.Revision
	var wg sync.WaitGroup
	codes := make([]model.Code, 8)
	for i := range codes {
		wg.Go(func() {
			codes[i] = model.CodeOf(getError(f.putInstanceWith("a", fmt.Sprintf("labels: {n: %d}", i), registry.Options{IfMatch: &revision})))
		})
	}
	wg.Wait()
	slices.Sort(codes)
	if codes[0] != "" || codes[1] != model.CodeChanged {
		t.Errorf("concurrent writes returned %q, want one winner", codes)
	}
}

func TestConcurrentPatchesAllCommit(t *testing.T) {
	f := newFixture(t)
	lo.Must(f.putInstance("a", ""))
	var wg sync.WaitGroup
	for i := range 20 {
		wg.Go(func() { lo.Must(f.patchInstance("a", fmt.Sprintf(`{"labels": {"l%d": "x"}}`, i))) })
	}
	wg.Wait()
	assertEqual(t, "the number of labels", len(f.getRecord("a").Spec.Labels), 20)
}

func TestPatchMergesSpecAndSecrets(t *testing.T) {
	f := newFixture(t)
	lo.Must(f.putFamily(editFamily("  note:", "  seed: {type: integer, default: 0}\n  note:"), noOptions))
	lo.Must(f.putInstance("a", "options: {memory: 200, seed: 9007199254740993}, labels: {team: x}, secrets: {A: one, B: two}"))
	doc := lo.Must(f.patchInstance("a", "{options: {memory: null, note: 1.10}, labels: {v: 0755, team: null}, ports: {p: null}, secrets: {A: null, C: 1.50}}")).Document
	assertEqual(t, "the spec", encodeJSON(doc.Options)+encodeJSON(doc.Labels), `{"note":"1.10","seed":9007199254740993}{"v":"0755"}`)
	secrets := lo.Must(f.registry.Secrets(f.readState(), admin, newRef("a")))
	delete(secrets, "password")
	assertEqual(t, "the secrets", fmt.Sprint(secrets), "map[B:two C:1.50]")

	f.requireErrorCode(getError(f.patchInstance("a", "{name: b}")), model.CodeInvalid, "cannot change")
	f.requireErrorCode(getError(f.patchInstance("a", "{lables: null}")), model.CodeInvalid, `"labels"`)
	f.requireErrorCode(getError(f.patchInstance("a", "[1]")), model.CodeMalformed)
	f.requireErrorCode(getError(f.patchInstance("b", "{}")), model.CodeNotFound)
}

func TestImmutableOptionsKeepTheirFirstValue(t *testing.T) {
	f := newFixture(t)
	lo.Must(f.putInstance("defaulted", ""))
	lo.Must(f.putInstance("chosen", "options: {locale: de}"))
	f.requireErrorCode(getError(f.putInstance("defaulted", "options: {locale: de}")), model.CodeInvalid, "options.locale", `"C"`)
	lo.Must(f.putInstance("chosen", ""))

	pin := record.Pin{Family: lo.Must(f.putFamily(editFamily("default: C", "default: fr"), noOptions)).Document.Revision}
	lo.Must(f.putInstance("new", ""))
	for name, want := range map[string]string{"defaulted": "C", "chosen": "de", "new": "fr"} {
		w := lo.Must(f.registry.Render(f.readState(), lo.Must(f.registry.Repin(f.readState(), f.getRecord(name), pin))))
		assertEqual(t, name, w.Command[1].String(), want)
	}
}

func TestStartStopRestartAndDelete(t *testing.T) {
	f, ctx, a := newFixture(t), t.Context(), newRef("a")
	lo.Must(f.putInstance("a", ""))
	assertEqual(t, "starting what runs", lo.Must(f.registry.Start(ctx, admin, a, noOptions)).Action, model.ActionNone)
	assertEqual(t, "the restart request", lo.Must(f.registry.Restart(ctx, admin, a, noOptions)).Document.Revision, f.getRecord("a").Restart)
	assertEqual(t, "active", lo.Must(f.registry.Stop(ctx, admin, a, noOptions)).Document.IsActive(), false)
	f.requireErrorCode(getError(f.registry.Restart(ctx, admin, a, noOptions)), model.CodeConflict, "start it")

	assertEqual(t, "deleting", lo.Must(f.registry.DeleteInstance(ctx, admin, a, false, noOptions)).Document.Status.State, model.StateDeleting)
	assertEqual(t, "deleting again", lo.Must(f.registry.DeleteInstance(ctx, admin, a, false, noOptions)).Action, model.ActionNone)
	f.requireErrorCode(getError(f.putInstance("a", "")), model.CodeConflict, "being deleted")
	f.requireErrorCode(getError(f.registry.Start(ctx, admin, a, noOptions)), model.CodeConflict)
	lo.Must(f.registry.DeleteInstance(ctx, admin, a, true, noOptions))
	assertEqual(t, "purge", f.getRecord("a").Purge, true)
}

func TestStartResetsTheIdleTimeout(t *testing.T) {
	f := newFixture(t)
	lo.Must(f.putFamily(editFamily("  env_secrets", "  ports: {http: 80}\n  env_secrets")+"idle: {port: http, path: /, field: last}", noOptions))
	lo.Must(f.putInstance("a", "idle_timeout: 1h"))
	assertEqual(t, "starting what runs", lo.Must(f.registry.Start(t.Context(), admin, newRef("a"), noOptions)).Action, model.ActionUpdate)
}

func TestAnyWriteThroughTheAPIEndsAHold(t *testing.T) {
	f := newFixture(t)
	held := lo.Must(f.putInstanceWith("a", "", f.manifestOptions("/m/a.yaml"))).Document.Revision
	f.writeAsLeader(func(tx *store.Txn) {
		record.Plans.Put(tx, newRef("a").Key(), &record.Plan{Hold: &record.Hold{Revision: held}})
	})
	assertEqual(t, "applying the file again", lo.Must(f.putInstanceWith("a", "", f.manifestOptions("/m/a.yaml"))).Action, model.ActionNone)
	assertEqual(t, "a start", lo.Must(f.registry.Start(t.Context(), admin, newRef("a"), noOptions)).Action, model.ActionUpdate)
}

func TestDryRunListsRestarts(t *testing.T) {
	f := newFixture(t)
	revision := lo.Must(f.putInstance("a", "")).Document.Revision
	f.simulateStart("a")
	before := f.readState().Revision()
	const a = `"tenant":"default","location":"edge","family":"db","name":"a"`
	for spec, want := range map[string]string{
		"":                       `{"action":"none","changes":[],"restarts":[]}`,
		"options: {replicas: 2}": `{"action":"update","changes":[{"field":"options.replicas","to":2}],"restarts":[]}`,
		"options: {note: x}":     `{"action":"update","changes":[{"field":"options.note","to":"x"}],"restarts":[{` + a + `,"causes":["env"]}]}`,
		"updates: manual, secrets: {password: 0123456789abcdefg}": `{"action":"update","changes":[{"field":"updates","from":"automatic","to":"manual"},` +
			`{"field":"secrets.password","from":"[secret]","to":"[new secret]"}],"restarts":[{` + a + `,"causes":["secrets"],"manual":true}]}`,
	} {
		result := lo.Must(f.putInstanceWith("a", spec, dryRun))
		assertEqual(t, spec, encodeJSON(result.Preview), want)
		assertEqual(t, "the revision", result.Document.Revision, revision)
	}
	assertEqual(t, "a creation", lo.Must(f.putInstanceWith("b", "", dryRun)).Preview.Action, model.ActionCreate)
	assertEqual(t, "the store's revision", f.readState().Revision(), before)
}

func TestDryRunListsPendingRestarts(t *testing.T) {
	f := newFixture(t)
	lo.Must(f.putInstance("a", "updates: manual"))
	f.simulateStart("a")
	lo.Must(f.putInstance("a", "updates: manual, options: {note: x}"))
	restarts := func(spec string) string { return formatRestarts(lo.Must(f.putInstanceWith("a", spec, dryRun)).Preview) }
	assertEqual(t, "a label", restarts("updates: manual, options: {note: x}, labels: {a: b}"), "[]")
	assertEqual(t, "giving up manual updates", restarts("options: {note: x}"), "[a[env] false]")

	inst := f.getRecord("a")
	runs := model.InstanceStatus{CurrentHash: lo.Must(f.registry.Render(f.readState(), inst)).Hash()}
	lo.Must(f.putInstance("a", "options: {note: older}"))
	f.writeAsLeader(func(tx *store.Txn) {
		record.Plans.Put(tx, inst.Key(), &record.Plan{Hold: new(record.Hold)})
		record.Statuses.Put(tx, inst.Key(), &record.Status{InstanceStatus: runs})
	})
	assertEqual(t, "a label on a held instance", restarts("options: {note: older}, labels: {a: b}"), "[a[the end of its hold] false]")
	assertEqual(t, "catching its record up", restarts("options: {note: x}"), "[]")
}

func TestHistoryAndRollback(t *testing.T) {
	f, ctx, a := newFixture(t), t.Context(), newRef("a")
	first := lo.Must(f.putInstance("a", "")).Document.Revision
	f.requireErrorCode(getError(f.registry.Rollback(ctx, admin, a, 0, noOptions)), model.CodeConflict)
	for memory := 101; memory <= 115; memory++ {
		lo.Must(f.putInstance("a", fmt.Sprintf("options: {memory: %d}", memory)))
	}
	lo.Must(f.registry.Stop(ctx, newEditor(""), a, noOptions))

	history := lo.Must(f.registry.History(ctx, f.readState(), admin, a))
	assertEqual(t, "the length", len(history), 10)
	assertEqual(t, "the newest", history[0].By+" "+history[0].Action, "editor stop")
	assertEqual(t, "the oldest", encodeJSON(history[9].Changes), `[{"field":"options.memory","from":106,"to":107}]`)

	doc := lo.Must(f.registry.Rollback(ctx, admin, a, 0, noOptions)).Document
	assertEqual(t, "after a rollback", fmt.Sprint(encodeJSON(doc.Options), doc.IsActive()), `{"memory":114}false`)
	doc = lo.Must(f.registry.Rollback(ctx, admin, a, history[5].Revision, noOptions)).Document
	assertEqual(t, "after a rollback to a revision", encodeJSON(doc.Options), `{"memory":111}`)
	f.requireErrorCode(getError(f.registry.Rollback(ctx, admin, a, first, noOptions)), model.CodeInvalid, "last 9 changes")
}

func TestEventsAreOrderedAfterTheRingBufferWraps(t *testing.T) {
	f := newFixture(t)
	id := lo.Must(f.putInstance("a", "")).Document.ID
	const total = record.MaxEvents + 7
	f.writeAsLeader(func(tx *store.Txn) {
		record.Statuses.Put(tx, newRef("a").Key(), &record.Status{EventCount: total})
		for n := uint64(7); n < total; n++ {
			record.Events.Put(tx, record.EventKey(id, n), &record.Event{Message: fmt.Sprint(n)})
		}
	})
	events := lo.Must(f.registry.Events(t.Context(), f.readState(), admin, newRef("a")))
	assertEqual(t, "the first and the last", events[0].Message+" "+events[record.MaxEvents-1].Message, "7 56")
}

func TestRotatingSecrets(t *testing.T) {
	f, ctx, a := newFixture(t), t.Context(), newRef("a")
	lo.Must(f.putInstance("a", ""))
	f.simulateStart("a")
	f.writeAsLeader(func(tx *store.Txn) {
		record.Statuses.Put(tx, newRef("a").Key(), &record.Status{Replicas: []model.ReplicaStatus{{Ready: true}}})
	})
	values := []string{f.getPassword("a")}
	for _, change := range []map[string]*string{nil, {"password": new("")}, {"password": nil}, {"password": new("supplied-0123456789")}} {
		lo.Must(f.registry.SetSecrets(ctx, admin, a, change, noOptions))
		if now := f.getPassword("a"); slices.Contains(values, now) || len(now) < 16 {
			t.Fatalf("the password went from %q to %q", values, now)
		}
		values = append(values, f.getPassword("a"))
	}
	assertEqual(t, "the same value", lo.Must(f.putInstance("a", "secrets: {password: supplied-0123456789}")).Action, model.ActionNone)
	assertEqual(t, "no value", lo.Must(f.putInstance("a", "")).Action, model.ActionNone)
	f.requireErrorCode(getError(f.registry.SetSecrets(ctx, admin, a, map[string]*string{"KEY": new("")}, noOptions)), model.CodeInvalid, "supply a value")

	assertEqual(t, "the output, which describes what runs", lo.Must(f.registry.Outputs(f.readState(), admin, a))["password"], values[0])
	slices.Sort(values)
	assertEqual(t, "the values to mask", fmt.Sprint(lo.Must(f.cfg.Keys.ListValuesToMask(f.readState(), f.getRecord("a")))), fmt.Sprint(values))
	shown := encodeJSON(lo.Must(f.registry.History(ctx, f.readState(), admin, a))) + encodeJSON(f.getRecord("a")) + encodeJSON(lo.Must(f.registry.Instance(f.readState(), admin, a)))
	for _, value := range values {
		assertEqual(t, "whether "+value+" shows", strings.Contains(shown, value), false)
	}
}

func TestEachDocumentHasOneOwner(t *testing.T) {
	f, ctx, a := newFixture(t), t.Context(), newRef("a")
	const spec = "secrets: {password: from-the-file-0123}"
	revision := lo.Must(f.putInstanceWith("a", spec, f.manifestOptions("/m/old.yaml"))).Document.Revision
	assertEqual(t, "the revision after a move", lo.Must(f.putInstanceWith("a", spec, f.manifestOptions("/m/a.yaml"))).Document.Revision, revision)
	for _, err := range []error{
		getError(f.putInstance("a", "labels: {a: b}")), getError(f.patchInstance("a", "{active: false}")),
		getError(f.registry.Stop(ctx, admin, a, noOptions)), getError(f.registry.DeleteInstance(ctx, admin, a, false, noOptions)),
	} {
		f.requireErrorCode(err, model.CodeConflict, "/m/a.yaml")
	}

	lo.Must(f.registry.Restart(ctx, admin, a, noOptions))
	suspended := *f.getRecord("a")
	suspended.Suspended = true
	f.writeAsLeader(func(tx *store.Txn) { record.Instances.Put(tx, a.Key(), &suspended) })
	lo.Must(f.putInstanceWith("a", spec, f.manifestOptions("/m/a.yaml")))
	assertEqual(t, "suspended after applying the file again", f.getRecord("a").Suspended, true)
	lo.Must(f.registry.Start(ctx, admin, a, noOptions))
	assertEqual(t, "suspended after a start", f.getRecord("a").Suspended, false)

	lo.Must(f.registry.SetSecrets(ctx, admin, a, nil, noOptions))
	rotated := f.getPassword("a")
	lo.Must(f.putInstanceWith("a", spec, f.manifestOptions("/m/a.yaml")))
	assertEqual(t, "the password after applying the file again", f.getPassword("a"), rotated)
	lo.Must(f.putInstanceWith("a", "secrets: {password: edited-in-the-file}", f.manifestOptions("/m/a.yaml")))
	assertEqual(t, "the password after an edit", f.getPassword("a"), "edited-in-the-file")
	assertEqual(t, "the source", f.getRecord("a").Source, "/m/a.yaml")

	lo.Must(f.putInstance("b", ""))
	o := f.manifestOptions("/m/b.yaml")
	f.requireErrorCode(getError(f.putInstanceWith("b", "", o)), model.CodeConflict, "the API owns it")
	o.Manifest.TakeOver = true
	assertEqual(t, "the source after a take-over", lo.Must(f.putInstanceWith("b", "", o)).Document.Source, "/m/b.yaml")

	f.term.End()
	if err := getError(f.putInstanceWith("c", "", o)); err == nil {
		t.Error("a deposed leader's file was applied")
	}
}

func TestRestoreOverManifestWritesRequiresForce(t *testing.T) {
	f := newFixture(t)
	var backup bytes.Buffer
	require.NoError(t, f.store.Backup(t.Context(), &backup))
	s, lock := storetest.Open(t, f.cfg.Keys.Wrap)
	f.store, f.term = s, storetest.AcquireTerm(t, s, lock)
	f.configure(registry.Config{Store: s, Keys: f.cfg.Keys})
	lo.Must(f.putFamily(dbFamily, f.manifestOptions("/m/db.yaml")))
	f.requireErrorCode(s.Restore(t.Context(), &backup, false), model.CodeConflict)
}
