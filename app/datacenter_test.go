package app

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
)

func TestServeRefusesAnotherConsulDatacenter(t *testing.T) {
	t.Parallel()
	server := testserver.StartConsul(t, testserver.ConsulOptions{})
	keyFile := testserver.WriteFile(t, t.TempDir(), "key", strings.Repeat("k", 32))
	flags := newFlags(t, fmt.Sprintf(`
consul: {address: %q, datacenter: dc2}
api: {listen: "127.0.0.1:0", admin_token_file: %[2]q}
monitoring: {listen: "127.0.0.1:0"}
secrets_key_file: %[2]q
locations: []
settings: {log_level: error}
`, server.URL, keyFile))
	ctx, cancel := context.WithTimeout(t.Context(), testserver.DefaultTimeout)
	defer cancel()
	err := Serve(ctx, Options{Flags: flags, Announce: func(string, string) (func(), error) { return func() {}, nil }})
	require.ErrorContains(t, err, `consul.datacenter: "dc2" is not the Consul agent's datacenter "dc1"`)
}
