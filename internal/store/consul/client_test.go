package consul

import (
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/testserver"
)

// startRateLimitingProxy returns the URL of a proxy to server that responds with 429 to the first two requests under pathPrefix.
func startRateLimitingProxy(t *testing.T, server *testserver.Consul, pathPrefix string) string {
	var requestCount atomic.Int32
	upstream := httputil.NewSingleHostReverseProxy(lo.Must(url.Parse(server.URL)))
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, pathPrefix) && requestCount.Add(1) <= 2 {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		upstream.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestClientWithTheShippedPolicy(t *testing.T) {
	t.Parallel()
	server := testserver.StartConsul(t, testserver.ConsulOptions{ACL: true})
	token := server.NewToken("regent", string(lo.Must(os.ReadFile("../../../configs/consul-policy.hcl"))))
	tokenFile := testserver.WriteFile(t, t.TempDir(), "token", token)

	t.Run("OnlyTheAgentsDatacenterIsAccepted", func(t *testing.T) {
		checkDatacenter := func(datacenter string) error {
			address := startRateLimitingProxy(t, server, "/")
			return lo.Must(New(Config{Address: address, TokenFile: tokenFile, Datacenter: datacenter})).CheckDatacenter(t.Context(), zap.NewNop())
		}
		require.NoError(t, checkDatacenter(""))
		require.NoError(t, checkDatacenter("dc1"))
		require.ErrorContains(t, checkDatacenter("dc2"), `consul.datacenter: "dc2" is not the Consul agent's datacenter "dc1"`)
	})

	t.Run("RateLimitedSessionDestroyIsRetried", func(t *testing.T) {
		backend := lo.Must(New(Config{Address: startRateLimitingProxy(t, server, "/v1/session/destroy/"), TokenFile: tokenFile}))
		sessions := newSessionManager(backend.lockClient, "test")
		id := lo.Must(sessions.getOrCreate(t.Context()))
		sessions.retireSession(id)
		sessions.destroyRetired(t.Context())
		require.Equal(t, []string{id}, sessions.retired)
		sessions.close(t.Context())
		session, _, err := server.Client.Session().Info(id, nil)
		require.NoError(t, err)
		require.Nil(t, session)
	})
}

func TestUnixAddressKeepsTheTransportSettings(t *testing.T) {
	t.Parallel()
	var connectionCount atomic.Int32
	server := &httptest.Server{Listener: lo.Must(net.Listen("unix", filepath.Join(t.TempDir(), "s"))), Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, "Accept-Encoding="+r.Header.Get("Accept-Encoding")+";", http.StatusTeapot)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				connectionCount.Add(1)
			}
		},
	}}
	server.Start()
	defer server.Close()
	backend := lo.Must(New(Config{Address: "unix://" + server.Listener.Addr().String()}))
	for range 3 {
		_, err := backend.Get(t.Context(), "head")
		require.ErrorContains(t, err, "Accept-Encoding=;")
	}
	require.EqualValues(t, 1, connectionCount.Load())
}
