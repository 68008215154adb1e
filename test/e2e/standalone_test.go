// Package e2e tests Regent as its users meet it: the real binary, with real servers.
package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

func TestQuickStartAsRoot(t *testing.T) {
	t.Parallel()
	testserver.RequireRoot(t)
	if uid := runQuickStart(t, nil, syscall.SIGTERM); uid == 0 {
		t.Error("the page is served by root")
	}
}

func TestQuickStartAsAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	var user *syscall.Credential
	want := uint32(os.Geteuid())
	if want == 0 {
		want = 65534
		user = &syscall.Credential{Uid: want, Gid: want}
	}
	if uid := runQuickStart(t, user, syscall.SIGINT); uid != want {
		t.Errorf("the page is served by uid %d, not %d", uid, want)
	}
}

// runQuickStart also restarts the controller, and returns the uid that served the page.
func runQuickStart(t *testing.T, user *syscall.Credential, stop syscall.Signal) uint32 {
	n := harness.NewQuickstartEnvironment(t, harness.Binary(t), user)
	page := harness.NewAPI(t, n.QuickStart(), "")
	for _, name := range []string{"admin.token", "secrets.key"} {
		if info, err := os.Stat(filepath.Join(n.DataDir(), name)); err != nil || info.Mode() != 0o600 {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
	pid := func() int {
		var inst model.Instance
		if err := json.Unmarshal([]byte(harness.MustRun(t, n.Command("get", "local/hello/web", "-o", "json"))), &inst); err != nil {
			t.Fatal(err)
		}
		return inst.Status.Replicas[0].PID
	}
	before := pid()
	uid := harness.Owner(t, before)

	n.Server.Signal(stop)
	if code := n.Server.Wait(); code != 0 {
		t.Errorf("%s gave exit status %d", stop, code)
	}
	page.Must(http.MethodGet, "/", "")
	n.Serve()
	harness.MustRun(t, n.Command("set", "local/hello/web", "replicas=2"))
	if after := pid(); after != before {
		t.Errorf("the pid went from %d to %d", before, after)
	}

	harness.MustRun(t, n.Command("delete", "local/hello/web"))
	if _, err := page.Try(http.MethodGet, "/", ""); err == nil {
		t.Error("the deleted page still answers")
	}
	return uid
}

func TestALostSecretsKeyIsNotSilentlyReplaced(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	c.Stop()
	key := filepath.Join(c.Cluster.Dir, "secrets.key")
	if err := os.Rename(key, key+".lost"); err != nil {
		t.Fatal(err)
	}
	c.Launch()
	if c.Wait() == 0 || !strings.Contains(c.Output(), "secrets.key") {
		t.Errorf("it said: %s", c.Output())
	}
	if _, err := os.Stat(key); err == nil {
		t.Error("a new key was written")
	}
}

func TestASecondControllerCannotShareTheEmbeddedStore(t *testing.T) {
	t.Parallel()
	first := harness.StartStandalone(t)
	second := first.Cluster.NewController("second")
	second.DataDir = first.DataDir
	second.Launch()
	if second.Wait() == 0 || !strings.Contains(second.Output(), first.DataDir) {
		t.Errorf("it said: %s", second.Output())
	}
	first.AwaitHealthy()
}

func TestAPIAndHostServeTLSAndRenewItOnSIGHUP(t *testing.T) {
	t.Parallel()
	s := harness.NewCluster(t, nil)
	install := func() *testserver.CA {
		ca := testserver.NewCA(t)
		pair := ca.Issue("regent")
		for name, from := range map[string]string{"ca.pem": ca.CertFile, "cert.pem": pair.CertFile, "key.pem": pair.KeyFile} {
			if err := os.Rename(from, filepath.Join(s.Dir, name)); err != nil {
				t.Fatal(err)
			}
		}
		return ca
	}
	ca := install()
	h := s.NewHost("edge")
	h.Extra = "tls: {cert_file: cert.pem, key_file: key.pem}"
	h.Start()
	c := s.NewController("solo")
	c.Config.API["tls"] = "{cert_file: cert.pem, key_file: key.pem}"
	c.Config.Locations = []string{`{name: edge, host: {address: "https://` + h.Addr + `", token_file: host.token, tls: {ca_file: ca.pem}}}`}
	c.Start()
	if r := c.Do(http.MethodGet, "/v1/status", ""); r.Status == http.StatusOK {
		t.Error("the API also answers plain HTTP")
	}
	c.URL = "https://" + c.Addr
	c.HTTP.Transport = &http.Transport{TLSClientConfig: ca.ClientConfig()}
	c.RunInstance("edge/hello/before", "{}")

	c.HTTP.Transport = &http.Transport{TLSClientConfig: install().ClientConfig()}
	h.Signal(syscall.SIGHUP)
	h.AwaitOutput("reloaded")
	c.Reload()
	c.AwaitOutput("reloaded")
	c.RunInstance("edge/hello/after", "{}")
}
