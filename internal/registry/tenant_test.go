package registry_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

func TestTenantCannotAccessOtherTenants(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.putTenant("name: red")
	f.putTenant("name: red-2")
	lo.Must(f.putInstance("red-2/a", ""))
	f.simulateStart("red-2/a")
	v, red, theirs := f.readState(), newEditor("red"), newRef("red-2/a")
	for _, r := range []model.Ref{theirs, {Location: "e", Family: "db", Name: "a"}} {
		for _, err := range []error{
			getError(f.registry.Instance(v, red, r)), getError(f.registry.Secrets(v, red, r)), getError(f.registry.Outputs(v, red, r)),
			getError(f.registry.History(ctx, v, red, r)), getError(f.registry.Events(ctx, v, red, r)),
			getError(f.registry.Stop(ctx, red, r, noOptions)), getError(f.registry.DeleteInstance(ctx, red, r, true, noOptions)),
		} {
			f.requireErrorCode(err, model.CodeNotFound)
		}
	}
	f.requireErrorCode(getError(f.registry.PutInstance(ctx, red, newInstance(theirs, ""), noOptions)), model.CodeNotFound)
	f.requireErrorCode(getError(f.registry.Tenant(v, red, "red-2")), model.CodeNotFound)
	assertEqual(t, "the tenants", len(f.registry.Tenants(v, red)), 1)
	assertEqual(t, "the volumes", len(lo.Must(f.registry.Volumes(v, red, ""))), 0)
	assertEqual(t, "the instances of db", lo.Must(f.registry.Family(v, red, "db")).Status.Instances, 0)
}

func TestOnlyAdminsWriteToALocationWithoutIsolation(t *testing.T) {
	f := newFixture(t)
	put := func(c auth.Principal, location string) error {
		return getError(f.registry.PutInstance(t.Context(), c, newInstance(model.Ref{Location: location, Family: "db", Name: "a"}, ""), noOptions))
	}
	f.requireErrorCode(put(newEditor(""), "open"), model.CodeForbidden, "not known")
	f.writeAsLeader(func(tx *store.Txn) { record.Locations.Put(tx, "open", &record.Location{Reachable: true}) })
	require.NoError(t, put(admin, "open"))
	f.requireErrorCode(put(newEditor(""), "open"), model.CodeForbidden, "trust_tenants")
	require.NoError(t, put(newEditor(""), "friends"))
	require.NoError(t, put(newEditor(""), "e"))
}

func TestTenantIsLimitedToItsLocationsAndFamilies(t *testing.T) {
	f := newFixture(t)
	f.putTenant("{name: red, locations: [e], families: [db]}")
	lo.Must(f.putInstance("red/a", ""))
	f.putTenant("{name: red, locations: [open]}")
	f.requireErrorCode(getError(f.putInstance("red/b", "active: false")), model.CodeForbidden, "[open]")
	f.putTenant("{name: red, families: [cache]}")
	f.requireErrorCode(getError(f.putInstance("red/a", "options: {note: x}")), model.CodeForbidden, "[cache]")
	assertEqual(t, "the families on offer", len(f.registry.Families(f.readState(), newEditor("red"))), 0)
	lo.Must(f.registry.Stop(t.Context(), admin, newRef("red/a"), noOptions))
	f.requireErrorCode(getError(f.registry.Start(t.Context(), admin, newRef("red/a"), noOptions)), model.CodeForbidden)
}

func TestQuotaRejectsOnlyGrowthPastALimit(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.putTenant("{name: default, quota: {instances: 3, cpu: 0.3, memory_mb: 500, disk_mb: 50}}")
	lo.Must(f.putInstance("a", "options: {replicas: 2}"))
	lo.Must(f.putInstance("b", ""))
	f.requireErrorCode(getError(f.putInstance("c", "")), model.CodeForbidden, "quota of cpu: the limit is 0.3, 0.3 is in use, and this needs 0.1 more")
	f.requireErrorCode(getError(f.putInstance("b", "options: {memory: 301}")), model.CodeForbidden, "memory_mb: the limit is 500, 300 is in use")
	lo.Must(f.putInstance("c", "active: false"))
	assertEqual(t, "the use", f.getUsage("default"), model.Claim{Instances: 3, CPU: 0.3, MemoryMB: 300, DiskMB: 40})
	f.requireErrorCode(getError(f.registry.Start(ctx, admin, newRef("c"), noOptions)), model.CodeForbidden, "cpu")
	f.requireErrorCode(getError(f.putInstance("d", "active: false")), model.CodeForbidden, "instances")

	f.simulateStart("a")
	f.simulateDeletion("a")
	assertEqual(t, "the use with a released volume", f.getUsage("default"), model.Claim{Instances: 2, CPU: 0.1, MemoryMB: 100, DiskMB: 40})
	f.requireErrorCode(getError(f.putInstance("d", "options: {disk: 11}")), model.CodeForbidden, "disk_mb")
	lo.Must(f.putInstance("a", ""))
	assertEqual(t, "the disk once it is taken back", f.getUsage("default").DiskMB, 40)

	f.putTenant("{name: default, quota: {memory_mb: 10}}")
	lo.Must(f.putInstance("b", "options: {memory: 50}"))
	f.requireErrorCode(getError(f.putInstance("b", "options: {memory: 51}")), model.CodeForbidden)
}

func TestShrinkingFreesNothingUntilItRuns(t *testing.T) {
	f := newFixture(t)
	f.putTenant("{name: default, quota: {memory_mb: 500}}")
	lo.Must(f.putInstance("a", "options: {memory: 500}"))
	f.simulateStart("a")
	lo.Must(f.putInstance("a", "updates: manual"))
	f.requireErrorCode(getError(f.putInstance("b", "")), model.CodeForbidden, "500 is in use")
	f.simulateStart("a")
	lo.Must(f.putInstance("b", ""))
}

func TestQuotaHoldsUnderRaces(t *testing.T) {
	f := newFixture(t)
	f.putTenant("{name: default, quota: {instances: 7}}")
	var wg sync.WaitGroup
	for i := range 100 {
		wg.Go(func() {
			if _, err := f.putInstance(fmt.Sprint("n", i), ""); err != nil && model.CodeOf(err) != model.CodeForbidden {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	assertEqual(t, "the number of instances", lo.Must(f.registry.Family(f.readState(), admin, "db")).Status.Instances, 7)
}

func TestQuotaHoldsUnderFamilyChanges(t *testing.T) {
	f := newFixture(t)
	f.putTenant("{name: default, quota: {memory_mb: 400}}")
	lo.Must(f.putInstance("a", ""))
	lo.Must(f.putInstance("b", ""))
	f.requireErrorCode(getError(f.putFamily(editFamily("default: 100", "default: 201"), noOptions)), model.CodeForbidden, "tenant default", "needs 202 more")
	pin := record.Pin{Family: lo.Must(f.putFamily(editFamily("default: 100", "default: 200"), noOptions)).Document.Revision}
	lo.Must(f.registry.Repin(f.readState(), f.getRecord("a"), pin))
	lo.Must(f.putInstance("c", ""))
	f.requireErrorCode(getError(f.registry.Repin(f.readState(), f.getRecord("a"), pin)), model.CodeForbidden)
}

func TestIncrementalUsageMatchesARecount(t *testing.T) {
	f := newFixture(t)
	f.putTenant("{name: default, quota: {memory_mb: 900}}")
	rapid.Check(t, func(rt *rapid.T) {
		name := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(rt, "name")
		switch step := rapid.IntRange(0, 3).Draw(rt, "step"); {
		case step < 2 || f.getRecord(name) == nil:
			_, err := f.putInstance(name, fmt.Sprintf("active: %t, options: {memory: %d, replicas: %d}",
				rapid.Bool().Draw(rt, "active"), rapid.IntRange(50, 300).Draw(rt, "memory"), rapid.IntRange(1, 3).Draw(rt, "replicas")))
			if err != nil && model.CodeOf(err) != model.CodeForbidden {
				rt.Fatal(err)
			}
		case step == 2 && f.getRecord(name).IsEnabled():
			f.simulateStart(name)
		default:
			f.simulateStart(name)
			f.simulateDeletion(name)
		}
		recount := *lo.Must(registry.New(f.cfg).Tenant(f.readState(), admin, "default")).Used
		if used := f.getUsage("default"); used != recount || used.MemoryMB > 900 {
			rt.Fatalf("the running total is %+v, and a recount %+v", used, recount)
		}
	})
}

func TestTokenLifecycle(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.putTenant("name: red")
	create := func(text string) (registry.Result[model.Token], error) {
		return f.registry.CreateToken(ctx, admin, decodeDocument[model.Token](text), noOptions)
	}
	for text, field := range map[string]string{
		"{role: admin}": "name", "{name: ci, role: root}": "role", "{name: ci, role: viewer, tenant: blue}": "tenant",
		"{name: ci, role: viewer, expires: 2001-01-01T00:00:00Z}": "expires",
	} {
		f.requireErrorCode(getError(create(text)), model.CodeInvalid, field)
	}
	token := lo.Must(create("{name: ci, role: editor, tenant: red}")).Document
	assertEqual(t, "the caller", lo.Must(f.authenticate(token.Token)),
		auth.Principal{Method: auth.MethodStoredToken, Name: "ci", Role: model.RoleEditor, Tenant: "red", TokenID: token.ID})
	stored := *record.Tokens.Get(f.readState(), token.ID)
	assertEqual(t, "whether the secret is stored", strings.Contains(encodeJSON(stored), token.Token[len(token.Token)-20:]), false)
	for _, bad := range []string{"", token.ID, "rgt_" + token.ID + "_", token.Token + "x"} {
		f.requireErrorCode(getError(f.authenticate(bad)), model.CodeUnauthorized)
	}

	stored.Expires = time.Now()
	f.writeAsLeader(func(tx *store.Txn) { record.Tokens.Put(tx, token.ID, &stored) })
	f.requireErrorCode(getError(f.authenticate(token.Token)), model.CodeUnauthorized, "expired")
	lo.Must(f.registry.DeleteToken(ctx, admin, token.ID, noOptions))
	f.requireErrorCode(getError(f.authenticate(token.Token)), model.CodeUnauthorized, "not valid")
}

func TestRecreatedTenantInheritsNothing(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.putTenant("name: red")
	token := lo.Must(f.registry.CreateToken(ctx, admin, &model.Token{Name: "ci", Role: model.RoleEditor, Tenant: "red"}, noOptions)).Document.Token
	lo.Must(f.putInstance("red/a", ""))
	f.requireErrorCode(getError(f.registry.DeleteTenant(ctx, admin, "red", noOptions)), model.CodeConflict, "instances")
	f.simulateStart("red/a")
	f.simulateDeletion("red/a")
	f.requireErrorCode(getError(f.registry.DeleteTenant(ctx, admin, "red", noOptions)), model.CodeConflict, "released volumes")
	lo.Must(f.authenticate(token))

	f.writeAsLeader(func(tx *store.Txn) { record.Storages.Delete(tx, newRef("red/a").Key()) })
	lo.Must(f.registry.DeleteTenant(ctx, admin, "red", noOptions))
	f.putTenant("name: red")
	f.requireErrorCode(getError(f.authenticate(token)), model.CodeUnauthorized)
	f.requireErrorCode(getError(f.registry.DeleteTenant(ctx, admin, "default", noOptions)), model.CodeConflict, "always exists")
}
