package local

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyRunningControllersAreListed(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	live := Controller{Address: "http://127.0.0.1:1", TokenFile: "/a/admin.token"}
	unregister, err := Register(live)
	require.NoError(t, err)
	dir, _ := getRegistrationDirectory()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "crashed.json"), []byte(`{"address": "http://127.0.0.1:2"}`), 0o600))
	if got := listControllers(); !slices.Equal(got, []Controller{live}) {
		t.Errorf("found %v", got)
	}
	unregister()
	if got := listControllers(); got != nil {
		t.Errorf("after unregistering, found %v", got)
	}
	if got, err := selectController([]Controller{live, {Address: "http://127.0.0.1:2", TokenFile: "/b/admin.token"}}, nil); err == nil {
		t.Errorf("of two installations, %v was picked", got)
	}
}
