package app

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/app/config"
)

func TestTheExampleIsWhatInitWrites(t *testing.T) {
	example := Installation{Consul: "127.0.0.1:8500", Hosts: []InitHost{{"edge", "127.0.0.1:7722"}, {"core", "127.0.0.1:7723"}}}
	for _, f := range lo.Must(example.renderFiles()) {
		if strings.HasSuffix(f.Name, ".yaml") {
			if diff := cmp.Diff(string(f.content), string(lo.Must(os.ReadFile("../configs/ha/"+f.Name)))); diff != "" {
				t.Errorf("configs/ha/%s:\n%s", f.Name, diff)
			}
		}
	}
}

func TestInitWritesFreshPrivateKeysAndOverwritesNothing(t *testing.T) {
	in := Installation{Consul: "127.0.0.1:8500", Hosts: []InitHost{{"no", "edge-1.example.com:7722"}}}
	seen := map[string]bool{}
	for range 2 {
		dir := filepath.Join(t.TempDir(), "new")
		lo.Must(Init(dir, in))
		for _, name := range []string{"admin.token", "secrets.key", "host-no.token"} {
			key := lo.Must(readToken(name, filepath.Join(dir, name)))
			if mode := lo.Must(os.Stat(filepath.Join(dir, name))).Mode(); seen[key] || mode != 0o600 {
				t.Errorf("%s has mode %s, or was seen before", name, mode)
			}
			seen[key] = true
		}
		c := lo.Must(config.ControllerFlags{ConfigFile: filepath.Join(dir, "regent.yaml"), DefaultDataDir: dir}.Load())
		h := lo.Must(config.HostFlags{ConfigFile: filepath.Join(dir, "host-no.yaml")}.Load())
		if c.Locations[0].Host.Address != "https://edge-1.example.com:7722" || h.TLS.CertFile == "" {
			t.Errorf("a host on another machine is not reached over TLS: %+v", c.Locations[0].Host)
		}

		require.NoError(t, os.Remove(filepath.Join(dir, "regent.yaml")))
		if _, err := Init(dir, in); err == nil || !seen[lo.Must(readToken("", c.SecretsKeyFile))] {
			t.Errorf("a second init replaced the key: %v", err)
		}
	}
}

func TestInitRejectsInvalidHosts(t *testing.T) {
	for _, hosts := range [][]InitHost{{{"../x", "127.0.0.1:1"}}, {{"a", "nowhere"}}, {{"a", "127.0.0.1:1"}, {"a", "127.0.0.1:2"}}} {
		dir := t.TempDir()
		if _, err := Init(dir, Installation{Hosts: hosts}); err == nil || len(lo.Must(os.ReadDir(dir))) > 0 {
			t.Errorf("%v: got %v", hosts, err)
		}
	}
}
