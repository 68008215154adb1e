package e2e

import (
	"compress/gzip"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// listEncodings returns a secret, and what it becomes at each offset into base64 text.
func listEncodings(secret string) []string {
	all := []string{secret}
	for offset := range 3 {
		rest := secret[offset:]
		all = append(all, base64.StdEncoding.EncodeToString([]byte(rest[:len(rest)/3*3])))
	}
	return all
}

// secretPrinterFamily prints its secret, also in base64, and fails with it on its last line if told to.
const secretPrinterFamily = `
options: {fail: {type: boolean, default: false}}
secrets: {password: {generate: true}}
workload:
  command: [sh, -c, 'echo "u:$PASSWORD" | base64; echo "password is $PASSWORD"; cat "$CONF"; $FAIL && exit 3; exec sleep 600']
  env: {PASSWORD: "${secrets.password}", CONF: "${files.conf}", FAIL: "${options.fail}"}
  files: {conf: "requirepass ${secrets.password}\n"}
outputs: {password: "${secrets.password}"}`

func TestSecretsShowNowhereElse(t *testing.T) {
	t.Parallel()
	first, second, third := "marker"+rand.Text(), "marker"+rand.Text(), "marker"+rand.Text()
	s := harness.NewCluster(t, testserver.StartConsul(t, testserver.ConsulOptions{}))
	host := s.NewHost("edge")
	host.Start()
	c := s.NewController("ctl")
	c.Config.Extra = "settings: {log_level: debug}\nmanifests: [manifests]"
	const head = "kind: Instance\nlocation: edge\nfamily: chatty\n"
	s.WriteFile("password", third)
	s.WriteFile("manifests/good.yaml", head+"name: failing\noptions: {fail: true}\nsecrets: {password: {from_file: ../password}}")
	s.WriteFile("manifests/refused.yaml", head+"name: refused\nsecrets: {password: "+third+" !}")
	s.WriteFile("manifests/broken.yaml", head+"name: broken\nsecrets: {password: \""+third)
	c.Start()

	const path, failing = "/v1/instances/edge/chatty/a", "/v1/instances/edge/chatty/failing"
	places := map[string]string{}
	call := func(method, path, body string) harness.Response {
		r := c.Do(method, path, body)
		places[fmt.Sprint(len(places), " ", method, " ", path)] = fmt.Sprint(r.Header, r.Body)
		return r
	}
	c.Must(http.MethodPut, "/v1/families/chatty", secretPrinterFamily)
	call(http.MethodPut, path, "secrets: {password: "+first+"}")
	c.AwaitState("edge/chatty/a", model.StateRunning)
	awaitMasked := func(lines int) {
		testserver.WaitUntil(t, "the masked lines", func() bool { return strings.Count(call(http.MethodGet, path+"/logs", "").Body, "[secret]") >= lines })
	}
	awaitMasked(3)
	call(http.MethodPatch, path+"?dry_run=true", "secrets: {password: "+second+"}")
	file := s.WriteFile("change.yaml", head+"name: a\nsecrets: {password: "+second+"}")
	places["regent diff"] = fmt.Sprint(harness.Run(t, c.Command("diff", "-f", file)))
	call(http.MethodPut, path+"/secrets?wait=30s", "password: "+second)
	awaitMasked(6)
	if got := harness.Get[map[string]string](c.API, path+"/outputs")["password"]; got != second {
		t.Fatalf("the output is %q, so the marker was never planted", got)
	}
	for _, bad := range []string{
		"secrets: {password: %s !}", "secrets: {pasword: %s}", "secrets: {password: [%s]}", "secrets: %s", "secrets: {password: {value: %s}}",
		`{"secrets": {"password": "%s"`, "secrets:\n  password: *%s", "secrets:\n  password: !%s x",
		"secrets: {password: %s}\noptions: {fail: 7}",
	} {
		for _, route := range [][2]string{{http.MethodPut, path}, {http.MethodPatch, path}, {http.MethodPut, path + "/secrets"}} {
			body := fmt.Sprintf(bad, first)
			if strings.HasSuffix(route[1], "/secrets") {
				body = strings.TrimSpace(strings.TrimPrefix(body, "secrets:"))
			}
			if r := call(route[0], route[1], body); r.Status/100 != 4 {
				t.Errorf("%v with %q gave %d", route, bad, r.Status)
			}
		}
	}
	c.AwaitInstance("edge/chatty/failing", "quotes its output", func(i model.Instance) bool { return strings.Contains(i.Status.Reason, "[secret]") })

	for _, p := range []string{
		"/v1/instances", "/v1/status", "/v1/volumes", "/v1/usage", "/v1/locations", path + "/events", path + "/history", path + "/profile",
		failing + "/events", failing + "/history", failing + "/logs",
	} {
		places[p] = c.Must(http.MethodGet, p, "").Body
	}
	places["regent export"], places["metrics"] = c.CLI("export"), c.Metrics()
	places["the controller's log"], places["the host's log"] = c.Output(), host.Output()
	places["a backup"] = gunzip(t, c.Must(http.MethodGet, "/v1/backup", "").Body)
	pairs, _, err := s.Consul.Client.KV().List("", nil)
	if err != nil || len(pairs) == 0 {
		t.Fatalf("Consul has %d keys: %v", len(pairs), err)
	}
	for _, pair := range pairs {
		places["Consul's "+pair.Key] = storetest.Plain(pair.Value)
	}
	if !slices.ContainsFunc(pairs, func(p *api.KVPair) bool { return strings.Contains(places["Consul's "+p.Key], `"sealed":`) }) {
		t.Error("the stored secrets were not read")
	}
	processes, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range processes {
		args, _ := os.ReadFile(file) // It may have ended.
		places[file] = string(args)
	}
	if places[fmt.Sprintf("/proc/%d/cmdline", c.Instance("edge/chatty/a").Status.Replicas[0].PID)] == "" {
		t.Error("the replica's arguments were not read")
	}
	for place, text := range places {
		for _, marker := range []string{first, second, third} {
			for _, spelling := range listEncodings(marker) {
				if at := strings.Index(text, spelling); at >= 0 {
					t.Errorf("a secret shows in %s: %.200s", place, text[max(0, at-100):])
				}
			}
		}
	}
}

func gunzip(t *testing.T, data string) string {
	t.Helper()
	r, err := gzip.NewReader(strings.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	plain, err := io.ReadAll(r)
	if err != nil {
		t.Fatal(err)
	}
	return string(plain)
}

func TestRotatingTheSecretsKey(t *testing.T) {
	t.Parallel()
	s := harness.NewCluster(t, testserver.StartConsul(t, testserver.ConsulOptions{}))
	s.NewHost("edge").Start()
	a, b := s.NewController("a"), s.NewController("b")
	oldKey, newKey := rand.Text()+rand.Text(), rand.Text()+rand.Text()
	launch := func(c *harness.Controller, keys ...string) {
		if c.Process != nil {
			c.Stop()
		}
		c.Config.SecretsKeyFile = s.WriteFile(c.Config.Name+".key", strings.Join(keys, "\n"))
		c.Launch()
	}
	const path = "/v1/instances/edge/chatty/a"
	launch(a, oldKey)
	a.AwaitHealthy()
	a.Must(http.MethodPut, "/v1/families/chatty", secretPrinterFamily)
	running := a.RunInstance("edge/chatty/a", "{}")
	secrets := a.Must(http.MethodGet, path+"/secrets", "").Body

	wantWrongKey := func(c *harness.Controller) {
		t.Helper()
		testserver.WaitUntil(t, "the controller says that its key is wrong", func() bool { return strings.Contains(fmt.Sprint(c.Probe("/readyz")), "wrong secrets key") })
		for _, call := range [][3]string{
			{http.MethodGet, path + "/secrets"}, {http.MethodGet, path + "/outputs"}, {http.MethodGet, path + "/logs"}, {http.MethodPut, path + "2", "{}"},
		} {
			expectError(t, c.Do(call[0], call[1], call[2]), http.StatusServiceUnavailable, "wrong secrets key")
		}
		testserver.WaitUntil(t, "the status says so", func() bool {
			return strings.Contains(a.Must(http.MethodGet, "/v1/status", "").Body, "wrong secrets key")
		})
	}
	launch(b, newKey)
	wantWrongKey(b)

	for _, keys := range [][]string{{oldKey, newKey}, {newKey}} {
		for _, c := range []*harness.Controller{a, b} {
			launch(c, keys...)
			c.AwaitReady()
			if got := c.Must(http.MethodGet, path+"/secrets", "").Body; got != secrets {
				t.Errorf("with %d keys, %s gives %s, not %s", len(keys), c.Config.Name, got, secrets)
			}
		}
	}
	launch(b, oldKey)
	wantWrongKey(b)
	a.AwaitHealthy()
	a.RequireNotRestarted(running)
}
