package api_test

import (
	"bufio"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

const (
	newViewerRoute = model.RoleViewer
	editor         = model.RoleEditor
	newAdminRoute  = model.RoleAdmin
)

// accessCase has the minimum role of an operation, and the inputs of a successful request.
type accessCase struct {
	minRole model.Role
	body    string
	// pathValue fills the path's {name} or {id}, other than an instance's.
	pathValue string
	// isTenantScoped is true if the object belongs to one tenant.
	isTenantScoped bool
}

// accessCases is not derived from the routes, so that a new or changed route fails
// the test until its role is listed here.
var accessCases = map[string]accessCase{
	"list-instances":     {minRole: newViewerRoute},
	"watch":              {minRole: newViewerRoute},
	"get-instance":       {minRole: newViewerRoute, isTenantScoped: true},
	"list-events":        {minRole: newViewerRoute, isTenantScoped: true},
	"list-history":       {minRole: newViewerRoute, isTenantScoped: true},
	"get-defaults":       {minRole: newViewerRoute, isTenantScoped: true},
	"get-profile":        {minRole: newViewerRoute, isTenantScoped: true},
	"get-logs":           {minRole: editor, isTenantScoped: true},
	"get-secrets":        {minRole: editor, isTenantScoped: true},
	"get-outputs":        {minRole: editor, isTenantScoped: true},
	"put-instance":       {minRole: editor, isTenantScoped: true, body: "{}"},
	"patch-instance":     {minRole: editor, isTenantScoped: true, body: "{}"},
	"delete-instance":    {minRole: editor, isTenantScoped: true},
	"start-instance":     {minRole: editor, isTenantScoped: true},
	"stop-instance":      {minRole: editor, isTenantScoped: true},
	"restart-instance":   {minRole: editor, isTenantScoped: true},
	"rollback-instance":  {minRole: editor, isTenantScoped: true},
	"put-secrets":        {minRole: editor, isTenantScoped: true, body: "password: sixteen-characters"},
	"rotate-secrets":     {minRole: editor, isTenantScoped: true},
	"list-volumes":       {minRole: newViewerRoute},
	"delete-volume":      {minRole: editor, isTenantScoped: true, pathValue: "VOLUME"},
	"list-usage":         {minRole: newViewerRoute},
	"list-live-usage":    {minRole: newViewerRoute},
	"list-families":      {minRole: newViewerRoute},
	"get-family":         {minRole: newViewerRoute, pathValue: "redis"},
	"get-shipped-family": {minRole: newAdminRoute, pathValue: "redis"},
	"put-family":         {minRole: newAdminRoute, pathValue: "sleep", body: "workload: {command: [sleep, '9']}"},
	"delete-family":      {minRole: newAdminRoute, pathValue: "hello"},
	"resume-family":      {minRole: newAdminRoute, pathValue: "redis"},
	"list-tenants":       {minRole: newViewerRoute},
	"get-tenant":         {minRole: newViewerRoute, isTenantScoped: true, pathValue: "team-a"},
	"put-tenant":         {minRole: newAdminRoute, pathValue: "team-a", body: "{}"},
	"delete-tenant":      {minRole: newAdminRoute, pathValue: "team-b"},
	"get-settings":       {minRole: newAdminRoute},
	"put-settings":       {minRole: newAdminRoute, body: "log_level: debug"},
	"delete-settings":    {minRole: newAdminRoute},
	"who-am-i":           {minRole: newViewerRoute},
	"list-tokens":        {minRole: newAdminRoute},
	"create-token":       {minRole: newAdminRoute, body: "{name: ci, role: admin}"},
	"delete-token":       {minRole: newAdminRoute, pathValue: "TOKEN"},
	"get-status":         {minRole: newViewerRoute},
	"list-locations":     {minRole: newViewerRoute},
	"get-location":       {minRole: newViewerRoute, pathValue: "e"},
	"list-orphans":       {minRole: newAdminRoute},
	"delete-orphan":      {minRole: newAdminRoute, pathValue: "orphan"},
	"accept-source":      {minRole: newAdminRoute},
	"step-down":          {minRole: newAdminRoute},
	"backup":             {minRole: newAdminRoute},
	"restore":            {minRole: newAdminRoute},
}

// expectedErrorStatuses has the operations that fail after authorization, because
// the fixture has no valid input for them.
var expectedErrorStatuses = map[string]int{"restore": 422, "accept-source": 404}

func TestEveryRouteWithEveryRoleAndTenant(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.expectStatus(201, "PUT", "/v1/tenants/team-a", "{}")
	f.expectStatus(201, "PUT", "/v1/tenants/team-b", "{}")
	f.expectStatus(201, "PUT", cachePath+"?tenant=team-a", "{}")
	f.expectStatus(200, "PUT", cachePath+"?tenant=team-a", "labels: {project: classified}")
	f.writeAsLeader(func(tx *store.Txn) {
		old := model.Ref{Tenant: "team-a", Location: "edge", Family: "redis", Name: "classified"}
		record.Storages.Put(tx, old.Key(), &record.Storage{
			Ref: old, ID: model.NewID(), Released: &record.RetainedState{At: time.Now()},
			Volumes: map[string]record.Volume{"data": {Volume: model.Volume{Class: model.VolumeLocal, SizeMB: 1}, Copies: 1}},
		})
		record.Orphans.Put(tx, "orphan", &record.Orphan{Ref: old, ID: "orphan"})
		family := record.Families.Get(tx, "redis")
		record.Rollouts.Put(tx, "redis", &record.Rollout{
			State: model.RolloutHalted, Reason: "team-a/edge/redis/classified failed",
			Target: record.GetLatestPin(tx, family), LastGoodPin: record.GetLatestPin(tx, family),
		})
	})
	roles := []model.Role{newViewerRoute, editor, newAdminRoute}
	ownTenantTokens, otherTenantTokens := map[model.Role]string{}, map[model.Role]string{}
	for _, role := range roles {
		ownTenantTokens[role], otherTenantTokens[role] = f.createToken(role, "team-a").Token, f.createToken(role, "team-b").Token
	}
	items := strings.NewReplacer(
		"VOLUME", lo.Must(f.admin.Volumes(t.Context()))[0].ID,
		"TOKEN", f.createToken(newViewerRoute, "team-a").ID,
	)
	before := f.store.CachedState().Revision()

	spec := f.fetchOpenAPIDocument()
	if len(spec.operations) != len(accessCases) {
		t.Errorf("there are %d operations and %d access cases", len(spec.operations), len(accessCases))
	}
	for _, op := range spec.operations {
		access, isListed := accessCases[op.ID]
		if !isListed || op.Role != access.minRole {
			t.Errorf("%s is documented as needing %q, and its access case has %q", op.ID, op.Role, access.minRole)
			continue
		}
		item := items.Replace(access.pathValue)
		path := strings.NewReplacer("{location}/{family}/{name}", "edge/redis/cache", "{name}", item, "{id}", item).Replace(op.path) + "?"
		if op.method != http.MethodGet {
			path += "dry_run=true&"
		}
		sendWithToken := func(token, query string) response { return f.readSnapshot(op.method, path+query, access.body, token) }

		for _, token := range []string{"", "wrong", ownTenantTokens[newAdminRoute] + "x", adminToken[1:]} {
			if a := sendWithToken(token, ""); a.status != 401 || a.header.Get("WWW-Authenticate") == "" {
				t.Errorf("%s with the token %q: got %d %s", op.ID, token, a.status, a.body)
			}
		}
		for roleIndex, role := range roles {
			a, allowed := sendWithToken(ownTenantTokens[role], ""), roleIndex >= slices.Index(roles, access.minRole)
			if allowed && a.status/100 != 2 && a.status != expectedErrorStatuses[op.ID] || !allowed && a.status != 403 {
				t.Errorf("%s as %s: got %d %s", op.ID, role, a.status, a.body)
			}
			spec.validateResponse(t, op, a)
			if !allowed || role == newAdminRoute {
				continue
			}
			for _, query := range []string{"", "tenant=team-a", "stale=true"} {
				a := sendWithToken(otherTenantTokens[role], query)
				if strings.Contains(a.body, "classified") || a.status/100 == 2 && strings.Contains(a.body, "team-a") {
					t.Errorf("%s?%s shows another tenant's %s %s", op.ID, query, role, a.body)
				}
				if access.isTenantScoped && query == "tenant=team-a" && a.status != 404 {
					t.Errorf("%s?%s as another tenant's %s: got %d %s", op.ID, query, role, a.status, a.body)
				}
			}
		}
	}
	if after := f.store.CachedState().Revision(); after != before || f.term.Context().Err() != nil {
		t.Errorf("dry runs moved the store from revision %d to %d, or ended the term", before, after)
	}
}

// readSnapshot returns a complete response, or for a watch the events up to "synced".
func (f *fixture) readSnapshot(method, path, body, token string) response {
	f.Helper()
	resp := f.sendRequest(method, path, body, newBearerHeader(token)...)
	defer resp.Body.Close()
	a := response{status: resp.StatusCode, header: resp.Header}
	for buf := make([]byte, 1<<16); !strings.Contains(a.body, `"synced"`); {
		n, err := resp.Body.Read(buf)
		if a.body += string(buf[:n]); err == io.EOF {
			break
		} else if err != nil {
			f.Fatal(err)
		}
	}
	return a
}

func TestViewersGetTheReasonWithoutReplicaOutput(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	id := decodeJSON[model.Instance](t, f.expectStatus(201, "PUT", cachePath, "{}").body).ID
	const reason = "exited with status 3\nreplica output"
	f.writeAsLeader(func(tx *store.Txn) {
		record.Statuses.Put(tx, cacheRef.Key(), &record.Status{
			State: model.StateFailed, Reason: reason, PendingReason: reason, EventCount: 1,
		})
		record.Events.Put(tx, record.EventKey(id, 0), &record.Event{Time: time.Now(), Type: "failed", Message: reason})
	})
	for _, role := range []model.Role{editor, newViewerRoute, editor} {
		token := f.createToken(role, "default").Token
		for _, path := range []string{cachePath, cachePath + "?wait=1ms", cachePath + "/events", "/v1/instances", "/v1/watch"} {
			body := f.readSnapshot("GET", path, "", token).body
			if !strings.Contains(body, "status 3") || strings.Contains(body, "replica output") != (role == editor) {
				t.Errorf("%s as %s: got %s", path, role, body)
			}
		}
	}

	// Watchers share the work of encoding a change, whatever their roles.
	watches := map[model.Role]*bufio.Reader{}
	for _, role := range []model.Role{editor, newViewerRoute} {
		watches[role] = bufio.NewReader(f.sendRequest("GET", "/v1/watch", "", newBearerHeader(f.createToken(role, "default").Token)...).Body)
	}
	for _, round := range []string{"joining", "in-step"} {
		f.expectStatus(200, "PATCH", cachePath, "labels: {round: "+round+"}")
		for role, watch := range watches {
			if line := f.readLineContaining(watch, round); strings.Contains(line, "replica output") != (role == editor) {
				t.Errorf("a watch as %s: got %s", role, line)
			}
		}
	}
}

func TestInstanceNamesAreScopedByTenant(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.expectStatus(201, "PUT", "/v1/tenants/team-a", "{}")
	tenantHeader := newBearerHeader(f.createToken(editor, "team-a").Token)
	f.expectStatus(201, "PUT", cachePath, "labels: {of: default}")
	f.expectStatus(201, "PUT", cachePath, "labels: {of: team-a}", tenantHeader...)
	f.expectStatus(404, "PUT", cachePath, "tenant: default", tenantHeader...)
	for _, tenant := range []string{"default", "team-a"} {
		if got := decodeJSON[model.Instance](t, f.expectStatus(200, "GET", cachePath+"?tenant="+tenant, "").body); got.Labels["of"] != tenant {
			t.Errorf("%s has %+v", tenant, got)
		}
	}
	if got := decodeJSON[model.Status](t, f.expectStatus(200, "GET", "/v1/status", "", tenantHeader...).body); got.Instances[model.StateStarting] != 1 {
		t.Errorf("a tenant's status counts %v", got.Instances)
	}
}
