package harness

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/regent-cp/regent/internal/testserver"
)

// QuickExit is the variable that keeps a binary with the race detector from pausing for a second as it exits.
const QuickExit = "GORACE=atexit_sleep_ms=0"

// Cluster is one installation: a directory, the keys that its processes share, and
// the controllers and hosts made so far.
type Cluster struct {
	Dir        string
	AdminToken string
	// Consul is nil for the embedded store.
	Consul      *testserver.Consul
	Controllers []*Controller
	Hosts       []*Host

	t testing.TB
}

// NewCluster makes a cluster where nothing runs yet. With a nil consul its
// controller uses the embedded store.
func NewCluster(t testing.TB, consul *testserver.Consul) *Cluster {
	t.Helper()
	Binary(t)
	s := &Cluster{Dir: t.TempDir(), AdminToken: newSecret(), Consul: consul, t: t}
	s.WriteFile("admin.token", s.AdminToken)
	s.WriteFile("secrets.key", newSecret())
	s.WriteFile("host.token", newSecret())
	// Registered first, this runs once every process of the cluster has ended.
	t.Cleanup(func() {
		for _, h := range s.Hosts {
			h.KillReplicas()
		}
		for _, c := range s.Controllers {
			c.KillReplicas()
		}
	})
	return s
}

// StartStandalone starts a controller on the embedded store, with one
// in-process location named local, and waits until it leads.
func StartStandalone(t testing.TB) *Controller {
	t.Helper()
	c := NewCluster(t, nil).NewController("solo")
	c.Start()
	c.AwaitHealthy()
	return c
}

// StartCluster starts one Consul server, a host for each location, and the
// controllers ctl-1, ctl-2 and so on. It waits until the leader is healthy.
func StartCluster(t testing.TB, controllers int, locations ...string) *Cluster {
	t.Helper()
	s := NewCluster(t, testserver.StartConsul(t, testserver.ConsulOptions{}))
	for _, name := range locations {
		s.NewHost(name).Start()
	}
	for i := range controllers {
		s.NewController(fmt.Sprint("ctl-", i+1)).Launch()
	}
	for _, c := range s.Controllers {
		c.AwaitReady()
	}
	s.WaitForLeader().AwaitHealthy()
	return s
}

// WaitForLeader waits until exactly one controller, other than those named, says that
// it leads. Name any that is frozen, since it would never respond.
func (s *Cluster) WaitForLeader(except ...*Controller) *Controller {
	s.t.Helper()
	var leaders []*Controller
	testserver.WaitUntilNoError(s.t, "one controller leads", func() error {
		leaders = nil
		for _, c := range s.Controllers {
			if !slices.Contains(except, c) && c.Probe("/is_leader") == nil {
				leaders = append(leaders, c)
			}
		}
		if len(leaders) != 1 {
			return fmt.Errorf("%d do", len(leaders))
		}
		return nil
	})
	return leaders[0]
}

// FindOtherController returns a running controller that is none of those named.
func (s *Cluster) FindOtherController(except ...*Controller) *Controller {
	s.t.Helper()
	for _, c := range s.Controllers {
		if c.Process != nil && c.Running() && !slices.Contains(except, c) {
			return c
		}
	}
	s.t.Fatal("no other controller runs")
	return nil
}

// WriteFile writes a file below the cluster's directory, where the configs are, and returns its path.
func (s *Cluster) WriteFile(name, content string) string {
	s.t.Helper()
	return testserver.WriteFile(s.t, s.Dir, name, content)
}

// Command prepares regent to run in the cluster's directory. Its environment cannot
// lead it to the developer's own Regent or engines.
func (s *Cluster) Command(args ...string) *exec.Cmd { return s.newCommand("", args...) }

// newCommand is Command for the regent at the path binary, or the one under test if that is empty.
func (s *Cluster) newCommand(binary string, args ...string) *exec.Cmd {
	cmd := exec.Command(cmp.Or(binary, Binary(s.t)), args...)
	cmd.Dir = s.Dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.Dir, QuickExit}
	return cmd
}

// Launch starts a server, and fails the test if it panics or reports a data race.
func Launch(t testing.TB, cmd *exec.Cmd) *testserver.Process {
	t.Helper()
	p := testserver.Start(t, cmd)
	t.Cleanup(func() {
		p.Kill()
		output := p.Output()
		for _, sign := range []string{"WARNING: DATA RACE", "\npanic: ", "\nfatal error: ", "http: panic serving"} {
			if at := strings.Index(output, sign); at >= 0 {
				t.Errorf("%s:\n%.6000s", cmd, output[at:])
			}
		}
	})
	return p
}

func newSecret() string { return rand.Text() + rand.Text() }
