package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/regent-cp/regent/internal/driver/host"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/test/harness"
)

// productionExample returns the first block in a language on the production page.
func productionExample(t *testing.T, language string) string {
	page, err := os.ReadFile(filepath.Join(harness.Checkout(t), "docs", "production.md"))
	if err != nil {
		t.Fatal(err)
	}
	return string(regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindSubmatch(page)[1])
}

func TestTheProductionPagesTrialWorks(t *testing.T) {
	t.Parallel()
	testserver.RequireProgram(t, "redis-server")
	path := []string{filepath.Dir(harness.Binary(t)), filepath.Dir(testserver.RequireProgram(t, "consul")), "/usr/bin", "/bin"}
	dir := t.TempDir()
	t.Cleanup(func() {
		if err := host.KillAll(filepath.Join(dir, "host-edge")); err != nil {
			t.Error(err)
		}
	})

	// The script runs as printed, but with the test's ports and Redis.
	first, _ := testserver.ReservePortRange(t, 200)
	hundreds := fmt.Sprint((first + 99) / 100)
	workloads := `printf 'path: ` + harness.WorkloadPath() + `\nport_range: ` + harness.PortRange(t, 8) + `\n' >>host-edge.yaml; `
	script := strings.NewReplacer(
		"regent host ", workloads+"regent host ",
		"127.0.0.1:77", "127.0.0.1:"+hundreds,
		"= 77", "= "+hundreds,
	).Replace(productionExample(t, "sh"))
	cmd := exec.Command(testserver.RequireProgram(t, "bash"), "-ec", "trap 'kill $(jobs -p); wait' EXIT\n"+script)
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "PATH=" + strings.Join(path, ":"), harness.QuickExit}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p := testserver.Start(t, cmd)
	if p.Wait() != 0 {
		_ = syscall.Kill(-p.Pid(), syscall.SIGKILL) // The trap may not have run.
		t.Fatal("the script failed")
	}
	for _, want := range []string{"redis://", "ctl-1", "ctl-2", "ctl-3"} {
		if !strings.Contains(p.Output(), want) {
			t.Errorf("the script never printed %s", want)
		}
	}
}

func TestTheProductionPagesConfigIsValid(t *testing.T) {
	t.Parallel()
	s := harness.NewCluster(t, nil)
	printed := harness.MustRun(t, s.Command("serve", "--check", "--config", s.WriteFile("regent.yaml", productionExample(t, "yaml"))))
	if again := harness.MustRun(t, s.Command("serve", "--check", "--config", s.WriteFile("printed.yaml", printed))); again != printed {
		t.Errorf("--check printed\n%s\nwhich it reads as\n%s", printed, again)
	}
}
