package app

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/app/config"
	"github.com/regent-cp/regent/internal/testserver"
)

func TestProcessThatRunsReplicasRejectsAWorldReadableCredential(t *testing.T) {
	worldReadable := testserver.WriteFile(t, t.TempDir(), "open", generateKey())
	require.NoError(t, os.Chmod(worldReadable, 0o644))
	// A server that is not refused stops at once.
	cancelledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	serve := func(config string) error {
		flags := newFlags(t, strings.ReplaceAll(config, "OPEN", worldReadable))
		flags.Listen, flags.MonitoringListen = "127.0.0.1:0", "127.0.0.1:0"
		return Serve(cancelledCtx, Options{Flags: flags, Announce: func(string, string) (func(), error) { return func() {}, nil }})
	}
	remote := `{name: edge, host: {address: "http://` + testserver.ReserveAddress(t) + `", token_file: OPEN}}`
	for name, err := range map[string]error{
		"host":           ServeHost(cancelledCtx, config.HostFlags{TokenFile: worldReadable, DataDir: filepath.Join(t.TempDir(), "host"), Listen: "127.0.0.1:0"}, ""),
		"admin token":    serve("api: {admin_token_file: OPEN}"),
		"secrets key":    serve("secrets_key_file: OPEN"),
		"a host's token": serve("locations: [{name: local, host: {}}, " + remote + "]"),
	} {
		if err == nil || !strings.Contains(err.Error(), "chmod o-rwx "+worldReadable) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if err := serve("locations: [" + remote + "]"); err != nil {
		t.Errorf("a controller that runs no replicas returned %v", err)
	}
}

func TestTokenFileHoldsOneLongToken(t *testing.T) {
	for content, isValid := range map[string]bool{"": false, "short\n": false, "two halves of-a-long-token": false, "0123456789abcdef\r\n": true} {
		token, err := readToken("token_file", testserver.WriteFile(t, t.TempDir(), "token", content))
		if isValid != (err == nil) || isValid && token != "0123456789abcdef" {
			t.Errorf("%q: got %q, %v", content, token, err)
		}
	}
}

func newFlags(t testing.TB, content string) config.ControllerFlags {
	t.Helper()
	dir := t.TempDir()
	return config.ControllerFlags{ConfigFile: testserver.WriteFile(t, dir, "regent.yaml", content), DefaultDataDir: filepath.Join(dir, "state")}
}
