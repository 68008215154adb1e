// Package install tests each way of getting Regent, outside the checkout.
package install

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/regent-cp/regent/internal/driver/host"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/test/harness"
)

func runCommand(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	cmd := exec.Command(testserver.RequireProgram(t, command[0]), command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	return strings.TrimSpace(harness.MustRun(t, cmd))
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestGoInstallFromAClone(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat(filepath.Join(harness.Checkout(t), ".git")); err != nil {
		testserver.Skip(t, "the checkout is not a git repository")
	}
	dir := t.TempDir()
	runCommand(t, dir, nil, "git", "clone", "--quiet", "--depth=1", "file://"+harness.Checkout(t), "regent")
	runCommand(t, filepath.Join(dir, "regent"), []string{"GOBIN=" + filepath.Join(dir, "bin"), "CGO_ENABLED=0"}, "go", "install", "-trimpath", "./cmd/regent")
	harness.NewQuickstartEnvironment(t, filepath.Join(dir, "bin", "regent"), nil).QuickStart()
}

func TestRelease(t *testing.T) {
	t.Parallel()
	testserver.RequireProgram(t, "dpkg-deb")
	dist, name := t.TempDir(), "regent_1.2.3-rc1_linux_"+runtime.GOARCH
	runCommand(t, dist, []string{"VERSION=v1.2.3-rc1"}, filepath.Join(harness.Checkout(t), "scripts", "dist"), dist, "linux/"+runtime.GOARCH)
	runCommand(t, dist, nil, "sha256sum", "--check", "SHA256SUMS")

	t.Run("the archive holds a static binary that runs the quick start", func(t *testing.T) {
		dir := t.TempDir()
		runCommand(t, dir, nil, "tar", "-xf", filepath.Join(dist, name+".tar.gz"))
		binary := filepath.Join(dir, name, "regent")
		file, err := elf.Open(binary)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		if file.Section(".interp") != nil {
			t.Error("the binary is linked dynamically")
		}
		if got := runCommand(t, dir, nil, binary, "version"); !strings.HasPrefix(got, "regent v1.2.3-rc1 ") {
			t.Errorf("it calls itself %q", got)
		}
		readFile(t, dir, name, "LICENSE")
		harness.NewQuickstartEnvironment(t, binary, nil).QuickStart()
	})

	t.Run("the units of the package restart without their services", func(t *testing.T) {
		deb := filepath.Join(dist, "regent_1.2.3-rc1_"+runtime.GOARCH+".deb")
		if got := runCommand(t, dist, nil, "dpkg-deb", "--field", deb, "Version"); got != "1.2.3~rc1" {
			t.Errorf("the package has version %s", got)
		}
		s := harness.NewCluster(t, nil)
		runCommand(t, s.Dir, nil, "dpkg-deb", "--extract", deb, ".")
		restartUnits(t, s)
	})
}

// restartUnits stands in for systemd. It runs the units' own commands on the
// package's own configs, moved into the cluster, and stops them as KillMode=process does.
func restartUnits(t *testing.T, s *harness.Cluster) {
	apiAddr, hostAddr := testserver.ReserveAddress(t), testserver.ReserveAddress(t)
	move := strings.NewReplacer("/usr/bin/", s.Dir+"/usr/bin/", "/etc/", s.Dir+"/etc/", "/var/", s.Dir+"/var/", "127.0.0.1:7722", hostAddr)
	s.WriteFile("etc/regent/regent.yaml", move.Replace(readFile(t, s.Dir, "etc/regent/regent.yaml")))
	s.WriteFile("etc/regent/host.yaml", move.Replace(readFile(t, s.Dir, "etc/regent/host.yaml"))+"port_range: "+harness.PortRange(t, 8))
	s.WriteFile("etc/regent/host.token", readFile(t, s.Dir, "host.token"))
	t.Cleanup(func() {
		if err := host.KillAll(filepath.Join(s.Dir, "var/lib/regent-host")); err != nil {
			t.Error(err)
		}
	})
	start := func(unit string, flags ...string) *testserver.Process {
		text := readFile(t, s.Dir, "lib/systemd/system", unit)
		if !strings.Contains(text, "\nKillMode=process\n") {
			t.Fatalf("stopping %s would kill its services", unit)
		}
		argv := strings.Fields(move.Replace(regexp.MustCompile(`(?m)^ExecStart=(.*)`).FindStringSubmatch(text)[1]))
		cmd := exec.Command(argv[0], append(argv[1:], flags...)...)
		cmd.Env = []string{"HOME=" + s.Dir}
		p := harness.Launch(t, cmd)
		p.AwaitOutput(`"serving"`)
		return p
	}
	startBoth := func() []*testserver.Process {
		daemons := []*testserver.Process{start("regent-host.service"), start("regent.service", "--listen", apiAddr, "--monitoring-listen", testserver.ReserveAddress(t))}
		daemons[1].AwaitOutput("driver watch synced")
		return daemons
	}

	daemons := startBoth()
	api := harness.NewAPI(t, "http://"+apiAddr, strings.TrimSpace(readFile(t, s.Dir, "var/lib/regent/admin.token")))
	web := api.RunInstance("local/hello/web", "{}")
	for _, p := range daemons {
		if code := p.Stop(); code != 0 {
			t.Errorf("a daemon stopped with status %d", code)
		}
	}
	startBoth()
	api.RunInstance("local/hello/other", "{}")
	api.RequireNotRestarted(web)
}
