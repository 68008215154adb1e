package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// newTenant creates a tenant, and returns a token of an editor of it.
func newTenant(t *testing.T, c *harness.Controller, name, document string) string {
	t.Helper()
	c.Must(http.MethodPut, "/v1/tenants/"+name, document)
	var token model.Token
	made := c.Must(http.MethodPost, "/v1/tokens", fmt.Sprintf(`{"name": "ci", "role": "editor", "tenant": %q}`, name))
	if err := json.Unmarshal([]byte(made.Body), &token); err != nil {
		t.Fatal(err)
	}
	return token.Token
}

// trustTenants lets editors use a controller's locations whether or not the test runs as root.
func trustTenants(c *harness.Controller) {
	for i, location := range c.Config.Locations {
		c.Config.Locations[i] = "{trust_tenants: true, " + location[1:]
	}
}

func expectError(t *testing.T, r harness.Response, status int, part string) {
	t.Helper()
	if r.Status != status || !strings.Contains(r.Body, part) {
		t.Errorf("got %d %s, want %d and %q", r.Status, r.Body, status, part)
	}
}

func TestQuotaHoldsUnderRacesThroughEveryController(t *testing.T) {
	t.Parallel()
	s := harness.NewCluster(t, testserver.StartConsul(t, testserver.ConsulOptions{}))
	s.NewHost("edge").Start()
	for i := range 3 {
		c := s.NewController(fmt.Sprint("ctl-", i))
		trustTenants(c)
		c.Start()
	}
	for round, quota := range []string{"instances: 5", "disk_mb: 5999"} {
		tenant := fmt.Sprint("team-", round)
		token := newTenant(t, s.Controllers[0], tenant, "quota: {"+quota+"}")
		var created atomic.Int64
		var wg sync.WaitGroup
		for i := range 60 {
			wg.Go(func() {
				r, err := s.Controllers[i%3].As(t, token).Try(http.MethodPut, fmt.Sprint("/v1/instances/edge/redis/n", i), "active: false")
				if err == nil && r.Status == http.StatusCreated {
					created.Add(1)
				} else {
					expectError(t, r, http.StatusForbidden, "is in use")
				}
			})
		}
		wg.Wait()
		for _, c := range s.Controllers {
			used := *harness.Get[model.Tenant](c.API, "/v1/tenants/"+tenant).Used
			if want := (model.Claim{Instances: 5, DiskMB: 5120}); created.Load() != 5 || used != want {
				t.Errorf("with %s, %d were created, and %s counts %+v", quota, created.Load(), c.Config.Name, used)
			}
		}
	}
	larger := strings.Replace(s.Controllers[1].Must(http.MethodGet, "/v1/families/redis", "").Body, `"default":1024`, `"default":2048`, 1)
	expectError(t, s.Controllers[2].Do(http.MethodPut, "/v1/families/redis", larger), http.StatusForbidden, "the limit is 5999, 5120 is in use")
}

func TestQuotaCountsProcessesUntilTheyExit(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, nil).NewController("solo")
	trustTenants(c)
	c.Start()
	c.Must(http.MethodPut, "/v1/families/nostop", `
workload:
  command: [sh, -c, 'trap "" TERM; touch "$HOME/ready"; exec sleep 600']
  check: {command: [sh, -c, 'test -e "$HOME/ready"']}
  resources: {memory_mb: 100}
  stop: {timeout: 10m}`)
	const first, second = "/v1/instances/local/nostop/a", "/v1/instances/local/nostop/b"
	for i, tt := range []struct{ quota, method, path string }{
		{"instances: 1", http.MethodDelete, first},
		{"memory_mb: 100", http.MethodDelete, first},
		{"memory_mb: 100", http.MethodPost, first + "/stop"},
	} {
		editor := c.As(t, newTenant(t, c, fmt.Sprint("team-", i), "quota: {"+tt.quota+"}"))
		pid := editor.RunInstance("local/nostop/a", "{}").Status.Replicas[0].PID
		editor.Must(tt.method, tt.path, "")
		expectError(t, editor.Do(http.MethodPut, second, "{}"), http.StatusForbidden, "is in use")
		editor.AwaitInstance("local/nostop/a", "is stopping its replica", func(i model.Instance) bool {
			return len(i.Status.Replicas) == 1 && !i.Status.Replicas[0].Ready
		})
		expectError(t, editor.Do(http.MethodPut, second, "{}"), http.StatusForbidden, "is in use")

		if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
		editor.Do(http.MethodGet, first+"?wait=30s", "")
		editor.Must(http.MethodPut, second, "{}")
	}
}

func TestReleasedVolumeReturnsOnlyToItsTenant(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, nil).NewController("solo")
	trustTenants(c)
	c.Start()
	red, blue := c.As(t, newTenant(t, c, "red", "quota: {disk_mb: 1500}")), c.As(t, newTenant(t, c, "blue", "{}"))
	c.Must(http.MethodPut, "/v1/families/diary", `
secrets: {password: {generate: true}}
workload:
  command: [sh, -c, 'echo x >> "$DATA/starts"; echo starts: $(cat "$DATA/starts").; exec sleep 600']
  env: {DATA: "${volumes.data}", PASSWORD: "${secrets.password}"}
  volumes: {data: {class: local, size_mb: 1000}}`)
	const ref, path = "local/diary/a", "/v1/instances/local/diary/a"
	run := func(a *harness.API, starts string) (password string) {
		t.Helper()
		a.RunInstance(ref, "{}")
		testserver.WaitUntilNoError(t, "the count of starts", func() error {
			if logs := a.Do(http.MethodGet, path+"/logs", "").Body; !strings.Contains(logs, "starts: "+starts+".") {
				return fmt.Errorf("the logs are %q", logs)
			}
			return nil
		})
		return harness.Get[map[string]string](a, path+"/secrets")["password"]
	}
	volumes := func(a *harness.API) []model.ListedVolume {
		return harness.Get[model.List[model.ListedVolume]](a, "/v1/volumes").Items
	}
	remove := func(a *harness.API) {
		a.Must(http.MethodDelete, path, "")
		a.AwaitGone(ref)
	}

	password := run(red, "x")
	id := volumes(red)[0].ID
	expectError(t, red.Do(http.MethodDelete, "/v1/volumes/"+id, ""), http.StatusConflict, "in use")
	remove(red)
	if state := volumes(red)[0].State; state != model.VolumeReleased || len(volumes(blue)) != 0 {
		t.Errorf("the volume is %s, and another tenant sees %+v", state, volumes(blue))
	}
	expectError(t, red.Do(http.MethodPut, "/v1/instances/local/diary/b", "{}"), http.StatusForbidden, "1000 is in use")
	expectError(t, blue.Do(http.MethodDelete, "/v1/volumes/"+id, ""), http.StatusNotFound, "")
	if run(blue, "x") == password {
		t.Error("another tenant got the secret")
	}
	if run(red, "x x") != password {
		t.Error("the secret did not come back with its volume")
	}

	remove(red)
	red.Must(http.MethodDelete, "/v1/volumes/"+id, "")
	testserver.WaitUntil(t, "the volume is purged", func() bool { return len(volumes(red)) == 0 })
	if run(red, "x") == password {
		t.Error("the secret outlived its volume")
	}
}
