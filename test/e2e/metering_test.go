package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// getSeriesValue returns the value of a metric's first series that has a label.
func getSeriesValue(metrics, name, label string) float64 {
	for line := range strings.Lines(metrics) {
		if strings.HasPrefix(line, name+"{") && strings.Contains(line, label) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			return value
		}
	}
	return math.NaN()
}

func checkWithinTenPercent(what string, got, want float64) error {
	if math.Abs(got-want) <= want/10 {
		return nil
	}
	return fmt.Errorf("%s reads %v, and is %v", what, got, want)
}

func runLoad(c *harness.Controller, name, command string) model.Instance {
	return c.RunInstance("edge/service/"+name, fmt.Sprintf(`{"options": {"command": %q, "check": "none", "cpu": 2, "memory_mb": 512}}`, command))
}

func TestKnownLoadsAreMeasuredAccurately(t *testing.T) {
	t.Parallel()
	testserver.RequireProgram(t, "python3")
	site := harness.StartCluster(t, 2, "edge")
	leader := site.WaitForLeader()
	standby := site.FindOtherController(leader)
	began := time.Now()
	// The memory is in a child, which has to be counted too.
	runLoad(leader, "memory", `python3 -S -c 'import time; held = b"x" * (200 << 20); time.sleep(3600)' & wait`)
	runLoad(leader, "disk", `head -c 52428800 /dev/urandom >"$DATA_DIR/file"; exec sleep 3600`)
	spinner := runLoad(leader, "cpu", "while :; do :; done").Status.Replicas[0].PID

	// A busy machine gives the spinner less than a core, so the kernel's count is the truth.
	var last struct {
		at    time.Time
		spent float64
	}
	testserver.WaitUntilNoError(t, "a standby reads the spinner's rate", func() error {
		row := harness.Get[model.List[model.LiveUsage]](standby.API, "/v1/usage/live").Items[0]
		if row.CPU == nil || !row.MeasuredAt.After(last.at) {
			return fmt.Errorf("no new rate: %+v", row)
		}
		before := last
		last.at, last.spent = row.MeasuredAt, getCPUTime(t, spinner)
		return checkWithinTenPercent("CPU", *row.CPU, (last.spent-before.spent)/last.at.Sub(before.at).Seconds())
	})
	if err := syscall.Kill(spinner, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	testserver.WaitUntilNoError(t, "the leader exports each load", func() error {
		metrics := leader.Metrics()
		return errors.Join(
			checkWithinTenPercent("memory", getSeriesValue(metrics, "regent_instance_memory_bytes", `name="memory"`), 200<<20),
			checkWithinTenPercent("disk", getSeriesValue(metrics, "regent_volume_used_bytes", `name="disk"`), 50<<20),
			checkWithinTenPercent("CPU time", getSeriesValue(metrics, "regent_instance_cpu_seconds_total", `name="cpu"`), getCPUTime(t, spinner)),
		)
	})
	if metrics := standby.Metrics(); strings.Contains(metrics, "regent_instance") || strings.Contains(metrics, "regent_volume") {
		t.Errorf("a standby exports instances:\n%s", metrics)
	}

	hours := func() (reserved, used float64) {
		for _, row := range harness.Get[model.List[model.UsageRow]](standby.API, "/v1/usage?from="+began.UTC().Format(time.DateOnly)).Items {
			if row.Instance == "edge/service/memory" {
				reserved, used = reserved+row.Reserved.CPUHours/2, used+row.Used.MemoryGiBHours
			}
		}
		return reserved, used
	}
	testserver.WaitUntil(t, "use is in the ledger", func() bool { _, used := hours(); return used > 0 })
	leader.Kill()
	site.WaitForLeader(leader)
	saved, _ := hours()
	testserver.WaitUntil(t, "the next leader adds to the ledger", func() bool { reserved, _ := hours(); return reserved > saved })
	if reserved, _ := hours(); reserved > time.Since(began).Hours() {
		t.Errorf("%v hours are charged for %v", reserved, time.Since(began))
	}
	standby.Must(http.MethodDelete, "/v1/instances/edge/service/memory", "")
	standby.AwaitGone("edge/service/memory")
	if metrics := standby.Metrics(); strings.Contains(metrics, `name="memory"`) || !strings.Contains(metrics, `name="disk"`) {
		t.Errorf("after one deletion:\n%s", metrics)
	}
}

func getCPUTime(t testing.TB, pid int) float64 {
	t.Helper()
	process, err := procfs.NewProc(pid)
	if err != nil {
		t.Fatal(err)
	}
	stat, err := process.Stat()
	if err != nil {
		t.Fatal(err)
	}
	return stat.CPUTime()
}

// BenchmarkIdleCost reports the share of one core that a controller and a host
// use together while 1,000 instances, each with a volume, do nothing.
func BenchmarkIdleCost(b *testing.B) {
	const instances, window = 1000, time.Minute
	site := harness.NewCluster(b, testserver.StartConsul(b, testserver.ConsulOptions{}))
	host := site.NewHost("edge")
	host.PortRange = harness.PortRange(b, instances)
	host.Start()
	c := site.NewController("ctl-1")
	c.Start()
	for i := range instances {
		c.Must(http.MethodPut, fmt.Sprint("/v1/instances/edge/service/idle-", i), "options: {command: sleep 3600, check: none, memory_mb: 4, cpu: 0.01}")
	}
	for i := range instances {
		c.AwaitState(fmt.Sprint("edge/service/idle-", i), model.StateRunning)
	}
	controllerBefore, hostBefore := getCPUTime(b, c.Pid()), getCPUTime(b, host.Pid())
	for b.Loop() {
		time.Sleep(window)
	}
	b.ReportMetric(100*(getCPUTime(b, c.Pid())-controllerBefore)/b.Elapsed().Seconds(), "%core-controller")
	b.ReportMetric(100*(getCPUTime(b, host.Pid())-hostBefore)/b.Elapsed().Seconds(), "%core-host")
}

func readCheckout(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(harness.Checkout(t), path))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestEveryMetricThatIsNamedIsExported(t *testing.T) {
	t.Parallel()
	site := harness.NewCluster(t, nil)
	site.WriteFile("manifests/a.yaml", "{kind: Instance, location: local, family: service, name: a, options: {command: sleep 3600, check: none}}")
	c := site.NewController("ctl-1")
	c.Config.Extra = "manifests: [manifests]"
	c.Start()
	c.AwaitState("local/service/a", model.StateRunning)

	var names []string
	for _, path := range []string{"configs/monitoring/alerts.yml", "configs/monitoring/dashboard.json", "docs/monitoring.md"} {
		found := regexp.MustCompile(`regent_\w+`).FindAllString(readCheckout(t, path), -1)
		if names = append(names, found...); len(found) == 0 {
			t.Fatalf("%s names no metric", path)
		}
	}
	testserver.WaitUntilNoError(t, "every metric is exported", func() error {
		metrics := c.Metrics()
		for _, name := range names {
			isGroup := strings.HasSuffix(name, "_") && strings.Contains(metrics, "\n"+name)
			if !isGroup && !strings.Contains(metrics, name+"{") && !strings.Contains(metrics, name+" ") {
				return fmt.Errorf("%s is not", name)
			}
		}
		return nil
	})
}

func TestPrometheusAcceptsTheRulesAndTheDashboard(t *testing.T) {
	t.Parallel()
	promtool, directory := testserver.RequireProgram(t, "promtool"), filepath.Join(harness.Checkout(t), "configs", "monitoring")
	harness.MustRun(t, exec.Command(promtool, "check", "config", filepath.Join(directory, "prometheus.yml")))
	harness.MustRun(t, exec.Command(promtool, "test", "rules", filepath.Join(directory, "alerts_test.yml")))

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(readCheckout(t, "configs/monitoring/dashboard.json")), &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("the dashboard has no panel: %v", err)
	}
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: panel%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	harness.MustRun(t, exec.Command(promtool, "check", "rules", testserver.WriteFile(t, t.TempDir(), "rules.yml", rules)))
}
