package registry_test

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// readDocumentedRole returns the role that docs/api.md lists for route.
func readDocumentedRole(t *testing.T, route string) model.Role {
	row := regexp.MustCompile("(?m)^\\| `" + regexp.QuoteMeta(route) + "` \\| (\\w+) ").FindSubmatch(lo.Must(os.ReadFile("../../docs/api.md")))
	require.NotNil(t, row, "docs/api.md lacks the route %s", route)
	return model.Role(row[1])
}

// checkNotEmpty converts the result of a list method that returns no error.
func checkNotEmpty[T any](items []T) error {
	if len(items) == 0 {
		return model.Errorf(model.CodeForbidden, "the list is empty")
	}
	return nil
}

func TestEachMethodRequiresTheRoleOfItsRoute(t *testing.T) {
	f, ctx, a := newFixture(t), t.Context(), newRef("a")
	f.putTenant("name: red")
	lo.Must(f.putFamily(editFamily("name: db", "name: unused"), noOptions))
	lo.Must(f.putInstance("a", "options: {note: first}"))
	lo.Must(f.putInstance("a", ""))
	lo.Must(f.putInstance("released", ""))
	f.simulateStart("released")
	f.simulateDeletion("released")
	f.writeAsLeader(func(tx *store.Txn) { record.Orphans.Put(tx, "1d", &record.Orphan{Ref: newRef("orphan"), ID: "1d"}) })
	tokenSpec := &model.Token{Name: "ci", Role: model.RoleViewer}
	tokenID := lo.Must(f.registry.CreateToken(ctx, admin, tokenSpec, noOptions)).Document.ID
	r, v := f.registry, f.readState()
	volumeID := lo.Must(r.Volumes(v, admin, ""))[0].ID

	type principal = auth.Principal
	cases := map[string]struct {
		route string
		call  func(principal) error
	}{
		"Resolve":        {"GET INSTANCE", func(p principal) error { return getError(r.Resolve(p, a)) }},
		"Lookup":         {"GET INSTANCE", func(p principal) error { return getError(r.Lookup(v, p, a)) }},
		"Instance":       {"GET INSTANCE", func(p principal) error { return getError(r.Instance(v, p, a)) }},
		"Events":         {"GET INSTANCE/events", func(p principal) error { return getError(r.Events(ctx, v, p, a)) }},
		"History":        {"GET INSTANCE/history", func(p principal) error { return getError(r.History(ctx, v, p, a)) }},
		"Secrets":        {"GET INSTANCE/secrets", func(p principal) error { return getError(r.Secrets(v, p, a)) }},
		"Outputs":        {"GET INSTANCE/outputs", func(p principal) error { return getError(r.Outputs(v, p, a)) }},
		"PutInstance":    {"PUT INSTANCE", func(p principal) error { return getError(r.PutInstance(ctx, p, newInstance(a, ""), dryRun)) }},
		"PatchInstance":  {"PATCH INSTANCE", func(p principal) error { return getError(r.PatchInstance(ctx, p, a, []byte("{}"), dryRun)) }},
		"DeleteInstance": {"DELETE INSTANCE", func(p principal) error { return getError(r.DeleteInstance(ctx, p, newRef("released"), true, dryRun)) }},
		"Start":          {"POST INSTANCE/start", func(p principal) error { return getError(r.Start(ctx, p, a, dryRun)) }},
		"Stop":           {"POST INSTANCE/stop", func(p principal) error { return getError(r.Stop(ctx, p, a, dryRun)) }},
		"Restart":        {"POST INSTANCE/restart", func(p principal) error { return getError(r.Restart(ctx, p, a, dryRun)) }},
		"Rollback":       {"POST INSTANCE/rollback", func(p principal) error { return getError(r.Rollback(ctx, p, a, 0, dryRun)) }},
		"SetSecrets":     {"PUT INSTANCE/secrets", func(p principal) error { return getError(r.SetSecrets(ctx, p, a, nil, dryRun)) }},
		"Volumes":        {"GET /v1/volumes", func(p principal) error { return getError(r.Volumes(v, p, "")) }},
		"DeleteVolume":   {"DELETE /v1/volumes/{id}", func(p principal) error { return getError(r.DeleteVolume(ctx, p, volumeID, dryRun)) }},
		"Families":       {"GET /v1/families", func(p principal) error { return checkNotEmpty(r.Families(v, p)) }},
		"Family":         {"GET /v1/families/{name}", func(p principal) error { return getError(r.Family(v, p, "db")) }},
		"PutFamily": {"PUT /v1/families/{name}", func(p principal) error {
			return getError(r.PutFamily(ctx, p, decodeDocument[model.Family](dbFamily), dryRun))
		}},
		"DeleteFamily":   {"DELETE /v1/families/{name}", func(p principal) error { return getError(r.DeleteFamily(ctx, p, "unused", dryRun)) }},
		"ResumeFamily":   {"POST /v1/families/{name}/resume", func(p principal) error { return getError(r.ResumeFamily(ctx, p, "db", dryRun)) }},
		"Tenants":        {"GET /v1/tenants", func(p principal) error { return checkNotEmpty(r.Tenants(v, p)) }},
		"Tenant":         {"GET /v1/tenants/{name}", func(p principal) error { return getError(r.Tenant(v, p, "default")) }},
		"PutTenant":      {"PUT /v1/tenants/{name}", func(p principal) error { return getError(r.PutTenant(ctx, p, &model.Tenant{Name: "blue"}, dryRun)) }},
		"DeleteTenant":   {"DELETE /v1/tenants/{name}", func(p principal) error { return getError(r.DeleteTenant(ctx, p, "red", dryRun)) }},
		"CreateToken":    {"POST /v1/tokens", func(p principal) error { return getError(r.CreateToken(ctx, p, tokenSpec, dryRun)) }},
		"DeleteToken":    {"DELETE /v1/tokens/{id}", func(p principal) error { return getError(r.DeleteToken(ctx, p, tokenID, dryRun)) }},
		"PutSettings":    {"PUT /v1/settings", func(p principal) error { return getError(r.PutSettings(ctx, p, &model.Settings{}, dryRun)) }},
		"DeleteSettings": {"DELETE /v1/settings", func(p principal) error { return getError(r.DeleteSettings(ctx, p, dryRun)) }},
		"DeleteOrphan":   {"DELETE /v1/orphans/{id}", func(p principal) error { return getError(r.DeleteOrphan(ctx, p, "1d", dryRun)) }},
		"AcceptSource":   {"POST /v1/sources/accept", func(p principal) error { return getError(r.AcceptSource(ctx, p, model.Acceptance{}, dryRun)) }},
	}

	var methodNames []string
	for method := range reflect.TypeOf(r).Methods() {
		if slices.Contains(slices.Collect(method.Type.Ins()), reflect.TypeFor[principal]()) {
			methodNames = append(methodNames, method.Name)
		}
	}
	require.ElementsMatch(t, methodNames, lo.Keys(cases), "each method that takes a Principal needs a case")

	// The empty role makes the zero Principal.
	roles := []model.Role{"", model.RoleViewer, model.RoleEditor, model.RoleAdmin}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			requiredIndex := slices.Index(roles, readDocumentedRole(t, tc.route))
			for index, role := range roles {
				if err := tc.call(principal{Role: role}); index >= requiredIndex {
					require.NoError(t, err, "role %q", role)
				} else {
					require.Equal(t, model.CodeForbidden, model.CodeOf(err), "role %q: %v", role, err)
				}
			}
		})
	}
}
