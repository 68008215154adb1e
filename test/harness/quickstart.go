package harness

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver/host"
	"github.com/regent-cp/regent/internal/testserver"
)

// QuickstartEnvironment is a user with a regent binary, an empty home and no config.
type QuickstartEnvironment struct {
	Home string
	// Server is the user's `regent serve`, once Serve has been called.
	Server *testserver.Process

	t      testing.TB
	binary string
	user   *syscall.Credential
}

// NewQuickstartEnvironment installs binary in a new home. A nil user is the test's own.
func NewQuickstartEnvironment(t testing.TB, binary string, user *syscall.Credential) *QuickstartEnvironment {
	t.Helper()
	// Another user cannot enter the test's own temporary directory.
	home, err := os.MkdirTemp("", "regent-home-")
	require.NoError(t, err)
	n := &QuickstartEnvironment{Home: home, t: t, binary: filepath.Join(home, "regent"), user: user}
	t.Cleanup(func() {
		require.NoError(t, host.KillAll(filepath.Join(n.DataDir(), "hosts", "local")))
		require.NoError(t, os.RemoveAll(home))
	})
	MustRun(t, exec.Command("install", binary, n.binary))
	if user != nil {
		require.NoError(t, os.Chown(home, int(user.Uid), int(user.Gid)))
	}
	return n
}

// DataDir is the default data directory.
func (n *QuickstartEnvironment) DataDir() string {
	return filepath.Join(n.Home, ".local", "state", "regent")
}

// Command prepares regent to run as the user.
func (n *QuickstartEnvironment) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(n.binary, args...)
	cmd.Dir, cmd.Env = n.Home, []string{"HOME=" + n.Home, "PATH=/usr/bin:/bin", QuickExit}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: n.user}
	return cmd
}

// Serve starts `regent serve`, with nothing set but ports of the test's own.
func (n *QuickstartEnvironment) Serve() {
	n.t.Helper()
	n.Server = Launch(n.t, n.Command("serve", "--listen", testserver.ReserveAddress(n.t), "--monitoring-listen", testserver.ReserveAddress(n.t)))
	n.Server.AwaitOutput(`"serving"`)
}

// QuickStart follows the README, and returns the address of the page that then responds.
func (n *QuickstartEnvironment) QuickStart() (url string) {
	n.t.Helper()
	n.Serve()
	printed := MustRun(n.t, n.Command("create", "local/hello/web", "message=Hi <there>"))
	if url = regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(printed); url == "" {
		n.t.Fatalf("create printed no address:\n%s", printed)
	}
	if page := NewAPI(n.t, url, "").Must(http.MethodGet, "/", "").Body; !strings.Contains(page, "Hi &lt;there&gt;") {
		n.t.Fatalf("%s says:\n%s", url, page)
	}
	return url
}
