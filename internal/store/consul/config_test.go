package consul

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

func TestBadConfigNamesTheField(t *testing.T) {
	for _, c := range []struct {
		config Config
		want   string
	}{
		{Config{Prefix: "/regent"}, "consul.prefix"},
		{Config{Prefix: "a/../b"}, "consul.prefix"},
		{Config{Prefix: "a//b"}, "consul.prefix"},
		{Config{Prefix: "a?b"}, "consul.prefix"},
		{Config{Lease: model.Duration(time.Millisecond)}, "consul.lease"},
		{Config{Lease: model.Duration(-time.Second)}, "consul.lease"},
		{Config{Address: "http://127.0.0.1:1", TLS: &TLS{}}, "consul.address"},
		{Config{TokenFile: "missing.token"}, "missing.token"},
		{Config{TLS: &TLS{CAFile: "missing.pem"}}, "missing.pem"},
	} {
		if _, err := New(c.config); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v gave %v, which should name %s", c.config, err, c.want)
		}
	}
}

func TestEnvironmentFillsWhatTheConfigLeavesOut(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, r.URL.Path+" with "+r.Header.Get("X-Consul-Token"), http.StatusTeapot)
	}))
	defer server.Close()
	t.Setenv("CONSUL_HTTP_ADDR", server.URL)
	t.Setenv("CONSUL_HTTP_TOKEN", "from-env")
	for want, config := range map[string]Config{
		"/v1/kv/regent/head with from-env": {},
		"/v1/kv/a/b/head with from-file":   {Prefix: "a/b/", TokenFile: testserver.WriteFile(t, t.TempDir(), "token", "from-file\n")},
	} {
		b, err := New(config)
		require.NoError(t, err)
		if _, err := b.Get(t.Context(), "head"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
