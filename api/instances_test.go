package api_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

func TestWritesRespondWithStatusActionAndRevision(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	var etag string
	for _, step := range []struct {
		method, path, body string
		status             int
		action             model.Action
	}{
		{"PUT", cachePath, "options: {memory_mb: 64}", 201, model.ActionCreate},
		{"PUT", "/v1/instances/e/redis/cache", `{"kind": "Instance", "location": "edge", "options": {"memory_mb": 64}}`, 200, model.ActionNone},
		{"PATCH", cachePath, `{"labels": {"team": "search"}}`, 200, model.ActionUpdate},
		{"POST", cachePath + "/stop", "", 200, model.ActionUpdate},
		{"POST", cachePath + "/start", "{}", 200, model.ActionUpdate},
		{"POST", cachePath + "/restart", "", 200, model.ActionUpdate},
		{"POST", cachePath + "/rollback", "", 200, model.ActionUpdate},
		{"POST", cachePath + "/secrets/rotate", "", 200, model.ActionUpdate},
		{"DELETE", cachePath, "", 202, model.ActionDelete},
	} {
		a := f.expectStatus(step.status, step.method, step.path, step.body)
		if got := a.header.Get(model.ActionHeader); got != string(step.action) {
			t.Errorf("%s %s: the action is %q, want %q", step.method, step.path, got, step.action)
		}
		want := fmt.Sprintf(`"%d"`, decodeJSON[model.Instance](t, a.body).Revision)
		if got, read := a.header.Get("ETag"), f.expectStatus(200, "GET", cachePath, "").header.Get("ETag"); got != want || read != want {
			t.Errorf("%s %s: the ETag is %s and then %s, want %s", step.method, step.path, got, read, want)
		}
		if (want == etag) != (step.action == model.ActionNone) {
			t.Errorf("%s %s: the ETag went from %s to %s", step.method, step.path, etag, want)
		}
		etag = want
	}
}

func TestGetThenPutIsANoOp(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.expectStatus(201, "PUT", cachePath, "labels: {a: b}")
	f.expectStatus(201, "PUT", "/v1/tenants/search", "quota: {cpu: 1.5}")
	f.expectStatus(200, "PUT", "/v1/settings", "log_level: debug", "If-None-Match", "*")
	f.expectStatus(412, "PUT", "/v1/settings", "log_level: warn", "If-None-Match", "*")
	for _, path := range []string{cachePath, "/v1/tenants/search", "/v1/settings", "/v1/families/redis"} {
		read := f.expectStatus(200, "GET", path, "")
		a := f.expectStatus(200, "PUT", path, read.body, "If-Match", read.header.Get("ETag"))
		if got := a.header.Get(model.ActionHeader); got != string(model.ActionNone) {
			t.Errorf("%s: the action is %q", path, got)
		}
	}
}

func TestJSONSyntaxErrorHasThePositionAndNoInput(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	for body, position := range map[string]string{
		`{"secrets": {"password": "open\uZYXW"}}`:        "line 1, column 31;",
		"{\"secrets\": {\n  \"password\": \"é\"ZYXW\"}}": "line 2, column 18;",
		`{"secrets": {"password": "ZYXW`:                 "line 1, column 31;",
		`{"secrets": {}} ZYXW`:                           "line 1, column 17;",
	} {
		if a := f.doRequest("PUT", cachePath, body); a.status != 400 || strings.Contains(a.body, "Z") || !strings.Contains(a.body, position) {
			t.Errorf("%s: got %d %s, want %s", body, a.status, a.body, position)
		}
	}
}

func TestBadRequestsNameTheCauseAndChangeNothing(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.expectStatus(201, "PUT", cachePath, "{}")
	before := f.store.CachedState().Revision()
	for _, c := range []struct {
		status             int
		method, path, body string
		expectedDetail     string
		headers            []string
	}{
		{400, "PUT", cachePath, `{"options": `, "not valid JSON", nil},
		{400, "PUT", cachePath, "", "empty", nil},
		{400, "PUT", "/v1/settings", "# nothing", "empty", nil},
		{422, "PUT", cachePath, "optoins: {}", `did you mean "options"`, nil},
		{422, "PUT", cachePath, "options: {memory_mb: 1}", "options.memory_mb", nil},
		{422, "PUT", cachePath, "name: other", `name: the body has "other"`, nil},
		{422, "PUT", cachePath, "location: core", "location: the body has", nil},
		{422, "PUT", cachePath, "kind: Family", "kind: the body has", nil},
		{422, "PUT", cachePath + "?tenant=a", "tenant: b", "tenant: the body has", nil},
		{422, "PUT", "/v1/tenants/a", "name: b", "name: the body has", nil},
		{422, "PUT", "/v1/instances/edge/redis/No_Good", "{}", "not a valid name", nil},
		{422, "PUT", "/v1/instances/edge/redis/a%2Fb", "{}", "not a valid name", nil},
		{413, "PUT", cachePath, "# " + strings.Repeat("x", 1<<20), "at most 1048576 bytes", nil},
		{400, "PUT", cachePath, "active: false", "Content-Type", []string{"Content-Type", "text/html"}},
		{422, "POST", cachePath + "/stop?dryrun=true", "", `did you mean "dry_run"`, nil},
		{422, "POST", cachePath + "/stop?dry_run=", "", "neither true nor false", nil},
		{422, "POST", cachePath + "/stop?dry_run=yes", "", "neither true nor false", nil},
		{422, "POST", cachePath + "/stop?dry_run=false&dry_run=true", "", "only once", nil},
		{400, "POST", cachePath + "/stop?wait=1s;dry_run=true", "", "malformed", nil},
		{422, "POST", cachePath + "/stop", `{"dry_run": true}`, "dry_run", nil},
		{422, "POST", cachePath + "/stop?wait=soon", "", "wait: ", nil},
		{422, "POST", cachePath + "/stop?wait=11m", "", "11m0s exceeds the maximum of 10m0s", nil},
		{412, "POST", cachePath + "/stop", "", "revision", []string{"If-Match", `"999"`}},
		{412, "DELETE", cachePath, "", "revision", []string{"If-Match", `W/"999"`}},
		{412, "PUT", cachePath, "active: false", "already exists", []string{"If-None-Match", "*"}},
		{400, "PUT", cachePath, "active: false", "If-Match", []string{"If-Match", "latest"}},
		{400, "PUT", cachePath, "active: false", "If-Match", []string{"If-Match", ""}},
		{400, "POST", "/v1/tokens", `{"name": "a", "role": "viewer"}`, "If-Match", []string{"If-Match", `"1"`}},
		{403, "POST", cachePath + "/stop", "", "another site", []string{"Sec-Fetch-Site", "cross-site"}},
		{422, "PUT", cachePath + "/secrets", "{}", "at least one", nil},
		{422, "PUT", cachePath + "/secrets", `{"password": ""}`, "secrets.password", nil},
		{422, "POST", "/v1/restore", "not a backup", "backup", nil},
		{422, "GET", "/v1/instances?limit=10001", "", "limit: ", nil},
		{422, "GET", "/v1/instances?limit=many", "", "limit: ", []string{"Accept", "text/html"}},
		{422, "GET", "/v1/instances?state=runnin_", "", `did you mean "running"`, nil},
		{422, "GET", cachePath + "/logs?replica=-1", "", "replica: ", nil},
		{404, "GET", "/v1/instances/edge/redis/cach", "", `did you mean "cache"`, nil},
		{404, "GET", "/v1/locations/nowhere", "", "nowhere", nil},
		{404, "GET", "/v1/nothing", "", "/openapi.json", nil},
		{405, "POST", cachePath, "", "GET, PUT, PATCH, DELETE", nil},
	} {
		a := f.doRequest(c.method, c.path, c.body, c.headers...)
		p := decodeJSON[model.Problem](t, a.body)
		if a.status != c.status || p.Status != c.status || !strings.Contains(p.Detail, c.expectedDetail) || a.header.Get("Content-Type") != "application/problem+json" {
			t.Errorf("%s %s %.30q: got %d %s %s, want %d and %q", c.method, c.path, c.body, a.status, a.header.Get("Content-Type"), a.body, c.status, c.expectedDetail)
		}
		if got := p.Err().Error(); got != p.Detail {
			t.Errorf("a client reads %q as %q", p.Detail, got)
		}
	}
	if after := f.store.CachedState().Revision(); after != before {
		t.Errorf("the store went from revision %d to %d", before, after)
	}
}

func TestBodyLimitAppliesWithoutContentLength(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	req := lo.Must(http.NewRequest(http.MethodPut, f.url+cachePath, io.MultiReader(strings.NewReader(strings.Repeat(" ", 1<<20+1)))))
	req.Header.Set("Authorization", "Bearer "+adminToken)
	resp := lo.Must(http.DefaultClient.Do(req))
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusRequestEntityTooLarge {
		t.Errorf("got %s", resp.Status)
	}
}

func TestDryRunPreviewsAndChangesNothing(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	inst := &model.Instance{Location: "e", Family: "redis", Name: "cache"}
	if r := lo.Must(f.admin.PutInstance(t.Context(), inst, client.WriteOptions{DryRun: true, Wait: time.Minute})); r.Preview.Action != model.ActionCreate {
		t.Errorf("got %+v", r.Preview)
	}
	f.expectStatus(404, "GET", cachePath, "")

	created := lo.Must(f.admin.PutInstance(t.Context(), inst, client.WriteOptions{CreateOnly: true}))
	patch := map[string]map[string]int{"options": {"memory_mb": 77}}
	r := lo.Must(f.admin.PatchInstance(t.Context(), cacheRef, patch, client.WriteOptions{DryRun: true, IfMatch: created.Document.Revision}))
	if len(r.Preview.Changes) != 1 || r.Preview.Changes[0].Field != "options.memory_mb" || string(r.Document.Options["memory_mb"]) != "77" {
		t.Errorf("got %+v and %+v", r.Preview, r.Document)
	}
	if now := lo.Must(f.admin.Instance(t.Context(), cacheRef)); now.Revision != created.Document.Revision {
		t.Errorf("the dry run left %+v", now)
	}
}

func TestEncodingCacheIsInvalidatedByEverySourceRecord(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	assertResponse := func(want model.State) {
		t.Helper()
		one := decodeJSON[model.Instance](t, f.expectStatus(200, "GET", cachePath+"?stale=true", "").body)
		all := decodeJSON[model.List[model.Instance]](t, f.expectStatus(200, "GET", "/v1/instances", "").body)
		if one.Status.State != want || all.Items[0].Status.State != want {
			t.Errorf("got %s, and %s in the list, want %s", one.Status.State, all.Items[0].Status.State, want)
		}
	}
	f.expectStatus(201, "PUT", cachePath, "active: false")
	assertResponse(model.StateStopped)
	f.expectStatus(200, "POST", cachePath+"/start", "")
	assertResponse(model.StateStarting)
	f.putStatus(cacheRef, model.StateRunning, true)
	assertResponse(model.StateRunning)
	f.writeAsLeader(func(tx *store.Txn) { record.Locations.Put(tx, "edge", &record.Location{Reason: "down"}) })
	assertResponse(model.StateUnknown)
}

func TestListFiltersAndPages(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.expectStatus(201, "PUT", "/v1/tenants/other", "{}")
	for path, body := range map[string]string{
		"core/hello/a":              "labels: {team: x, tier: 'a,b'}",
		"edge/hello/b":              "{labels: {team: y}, active: false}",
		"edge/redis/c":              "{}",
		"edge/redis/d?tenant=other": "labels: {team: x}",
	} {
		f.expectStatus(201, "PUT", "/v1/instances/"+path, body)
	}
	for query, want := range map[string]string{
		"":                            "abcd",
		"tenant=default":              "abc",
		"location=e":                  "bcd",
		"location=gone":               "",
		"family=redis":                "cd",
		"tenant=other&family=redis":   "d",
		"name=b":                      "b",
		"state=stopped":               "b",
		"label=team":                  "abd",
		"label=team=x":                "ad",
		"label=team=x&label=tier=a,b": "a",
	} {
		for _, limit := range []int{1, 2, 100} {
			var got string
			for after := ""; ; {
				page := decodeJSON[model.List[model.Instance]](t, f.expectStatus(200, "GET", fmt.Sprintf("/v1/instances?%s&limit=%d&after=%s", query, limit, after), "").body)
				if page.Items == nil || len(page.Items) > limit || len(page.Items) == 0 && after != "" {
					t.Fatalf("%s: a page of at most %d holds %v", query, limit, page.Items)
				}
				for _, inst := range page.Items {
					got += inst.Name
				}
				if after = page.Next; after == "" {
					break
				}
			}
			if got != want {
				t.Errorf("%s in pages of %d: got %q, want %q", query, limit, got, want)
			}
		}
	}
}

// startWaitingWrite sends a write with a long wait, and returns once the write is stored.
func (f *fixture) startWaitingWrite(write func(client.WriteOptions) (*client.InstanceResult, error)) <-chan *model.Instance {
	before, result := f.store.CachedState().Revision(), make(chan *model.Instance, 1)
	go func() {
		defer close(result)
		if written, err := write(client.WriteOptions{Wait: 5 * time.Minute}); err != nil {
			f.Error(err)
		} else {
			result <- written.Document
		}
	}()
	testserver.WaitUntil(f, "the write", func() bool { return f.store.CachedState().Revision() > before })
	return result
}

func TestWaitEndsWhenTheChangeHasSettled(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.expectStatus(201, "PUT", cachePath, "{}")
	f.putStatus(cacheRef, model.StateRunning, true)
	restart := func(o client.WriteOptions) (*client.InstanceResult, error) {
		return f.admin.Restart(t.Context(), cacheRef, o)
	}

	result := f.startWaitingWrite(restart)
	f.putStatus(cacheRef, model.StateStarting, false)
	f.putStatus(cacheRef, model.StateFailed, true)
	if got := <-result; got.Status.State != model.StateFailed || !got.Status.Settled {
		t.Errorf("after a failure: got %+v", got.Status)
	}

	if got := decodeJSON[model.Instance](t, f.expectStatus(200, "POST", cachePath+"/restart?wait=30ms", "").body); got.Status.Settled {
		t.Errorf("after the timeout: got %+v", got.Status)
	}

	result = f.startWaitingWrite(restart)
	f.writeAsLeader(func(tx *store.Txn) { record.Locations.Put(tx, "edge", &record.Location{Reason: "down"}) })
	if got := <-result; got.Status.State != model.StateUnknown {
		t.Errorf("when the location is unreachable: got %+v", got.Status)
	}
	f.writeAsLeader(func(tx *store.Txn) { record.Locations.Put(tx, "edge", &record.Location{Reachable: true}) })

	result = f.startWaitingWrite(restart)
	f.stop()
	if got := <-result; got.Status.Settled {
		t.Errorf("when the controller stops: got %+v", got.Status)
	}
}

func TestWaitForADeletionEndsWhenTheInstanceIsGone(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.expectStatus(201, "PUT", cachePath, "{}")
	result := f.startWaitingWrite(func(o client.WriteOptions) (*client.InstanceResult, error) {
		return f.admin.DeleteInstance(t.Context(), cacheRef, false, o)
	})
	f.writeAsLeader(func(tx *store.Txn) { record.Instances.Delete(tx, cacheRef.Key()) })
	if got := <-result; got.Name != "cache" || got.Status != nil {
		t.Errorf("got %+v", got)
	}
	if _, err := f.admin.AwaitInstance(t.Context(), cacheRef, time.Minute); model.CodeOf(err) != model.CodeNotFound {
		t.Errorf("got %v", err)
	}
}

func TestWaitForThePurgeOfADeletedInstanceEndsWhenItsVolumesAreGone(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.writeAsLeader(func(tx *store.Txn) {
		record.Storages.Put(tx, cacheRef.Key(), &record.Storage{
			Ref: cacheRef, ID: "storage", Volumes: map[string]record.Volume{"data": {Copies: 1}}, Released: &record.RetainedState{At: time.Now()},
		})
	})
	result := f.startWaitingWrite(func(o client.WriteOptions) (*client.InstanceResult, error) {
		return f.admin.DeleteInstance(t.Context(), cacheRef, true, o)
	})
	if got := decodeJSON[model.Instance](t, f.expectStatus(202, "DELETE", cachePath+"?purge=true&wait=30ms", "").body); got.Status == nil {
		t.Error("after the timeout: got no status, although the volume still exists")
	}
	f.writeAsLeader(func(tx *store.Txn) { record.Storages.Delete(tx, cacheRef.Key()) })
	if got := <-result; got.Status != nil {
		t.Errorf("after the purge: got status %+v, expected none", got.Status)
	}
}

func TestSecretsAreSetRotatedAndNeverEchoed(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	const password = "a-password-that-I-chose"
	read := func() string { return lo.Must(f.admin.Secrets(t.Context(), cacheRef))["password"] }
	responses := []response{f.expectStatus(201, "PUT", cachePath, "{}"), f.expectStatus(200, "PUT", cachePath+"/secrets?dry_run=true", "password: "+password)}
	lo.Must(f.admin.PutSecrets(t.Context(), cacheRef, map[string]string{"password": password}, client.WriteOptions{}))
	if got := read(); got != password {
		t.Errorf("got %q", got)
	}
	responses = append(responses, f.doRequest("GET", cachePath, ""), f.doRequest("GET", cachePath+"/history", ""), f.doRequest("GET", "/v1/instances", ""))
	if i := slices.IndexFunc(responses, func(a response) bool { return strings.Contains(a.body, password) }); i >= 0 {
		t.Errorf("the secret is in %s", responses[i].body)
	}
	lo.Must(f.admin.RotateSecrets(t.Context(), cacheRef, []string{"password"}, client.WriteOptions{}))
	if got := read(); got == password || len(got) < 16 {
		t.Errorf("after a rotation, got %q", got)
	}
}

func TestJSONWithAMissingValueIsRejected(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.expectStatus(201, "PUT", cachePath, "\ufeff"+`{"options": {"memory_mb": 256}}`, "Content-Type", "application/json; charset=utf-8")
	before := f.store.CachedState().Revision()
	for _, mediaType := range []string{"application/json", "application/merge-patch+json", "application/x-www-form-urlencoded", ""} {
		for _, method := range []string{"PUT", "PATCH"} {
			f.expectStatus(400, method, cachePath, `{"options": {"memory_mb": }}`, "Content-Type", mediaType)
		}
	}
	f.expectStatus(400, "POST", cachePath+"/rollback", `{"revision": }`)
	f.expectStatus(422, "DELETE", cachePath+"?purge=true&tenant=", "")
	if f.store.CachedState().Revision() != before {
		t.Error("the store has changed")
	}
	f.expectStatus(200, "PUT", cachePath, `{"options": {memory_mb: 256}}`, "Content-Type", "application/yaml")
}

func TestDefaultsComeFromThePinnedFamilyRevision(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	const family = `
options:
  size: {type: integer, default: N}
  format: {type: integer, default: N, immutable: true}
  owner: {type: string}
workload: {command: [sleep, "${options.size}"]}`
	f.expectStatus(201, "PUT", "/v1/families/nap", strings.ReplaceAll(family, "N", "1"))
	f.expectStatus(201, "PUT", "/v1/instances/edge/nap/old", "options: {owner: me}")
	f.expectStatus(200, "PUT", "/v1/families/nap", strings.ReplaceAll(family, "N", "2"))
	assertResponse := func(want string) {
		t.Helper()
		if got := f.expectStatus(200, "GET", "/v1/instances/edge/nap/old/defaults", "").body; got != want+"\n" {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	assertResponse(`{"format":1,"size":1}`)
	f.writeAsLeader(func(tx *store.Txn) {
		inst := *record.Instances.Get(tx, "default/edge/nap/old")
		inst.Pin = record.GetLatestPin(tx, record.Families.Get(tx, "nap"))
		record.Instances.Put(tx, inst.Key(), &inst)
	})
	assertResponse(`{"format":1,"size":2}`)
}
