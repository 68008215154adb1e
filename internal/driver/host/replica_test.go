//go:build linux

package host

import (
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
	"github.com/regent-cp/regent/internal/driver/host/internal/process"
	"github.com/regent-cp/regent/internal/driver/host/internal/statefile"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// crashReplica kills a replica, and waits until its successor is ready.
func crashReplica(t testing.TB, harness *drivertest.Harness, id string, target driver.Replica) driver.Replica {
	t.Helper()
	require.NoError(t, syscall.Kill(target.PID, syscall.SIGKILL))
	return harness.AwaitReplica(id, "the replica's return", func(r driver.Replica) bool {
		return r.Index == target.Index && r.PID != target.PID && r.Phase == driver.Ready
	})
}

func TestCrashedReplicaRestartsOnItsPortsAndIsCounted(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	d := drivertest.Service(1)
	first := harness.Run(d).Replicas[0]
	second := crashReplica(t, harness, d.ID, first)
	if second.Restarts != 1 || !maps.Equal(first.Endpoints, second.Endpoints) || second.Reason != "the process was killed by SIGKILL" {
		t.Errorf("after a crash: %+v", second)
	}
	f.restart(harness, func() {})
	if third := crashReplica(t, harness, d.ID, second); third.Restarts != 2 {
		t.Errorf("after an adopted process crashed: %+v", third)
	}
}

func TestCrashWhileDaemonIsDownIsDetected(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	d := harness.Apply(drivertest.Service(1))
	first := harness.AwaitSettled(d).Replicas[0]
	f.restart(harness, func() {
		require.NoError(t, syscall.Kill(first.PID, syscall.SIGKILL))
		_, err := syscall.Wait4(first.PID, nil, 0, nil)
		require.NoError(t, err)
	})
	if second := harness.AwaitSettled(d).Replicas[0]; second.PID == first.PID || second.Restarts != 1 {
		t.Errorf("got %+v", second)
	}
}

func TestRestartDelayGrowsExponentially(t *testing.T) {
	for _, c := range []struct {
		state replicaState
		want  time.Duration
	}{
		{replicaState{}, 0}, {replicaState{Crashes: 1}, 0}, {replicaState{Crashes: 2}, 100 * time.Millisecond}, {replicaState{Crashes: 4}, 400 * time.Millisecond},
		{replicaState{StartFailures: 1}, 100 * time.Millisecond}, {replicaState{Crashes: 1000}, maxRestartDelay},
	} {
		if got := c.state.computeRestartDelay(); got != c.want {
			t.Errorf("%+v: %s, want %s", c.state, got, c.want)
		}
	}
}

func TestCrashLoopFailsUntilTheReplicaStaysReady(t *testing.T) {
	t.Parallel()
	_, harness := newFixtureWithHarness(t)
	d := harness.Apply(newScriptDeployment(`echo x >>tries; test $(wc -l <tries) -gt 3 && exec sleep 600; echo "no luck"; exit 7`))
	failed := harness.AwaitFailed(d.ID)
	assertContains(t, failed.Reason+failed.Output, "exited with status 7", "no luck\n")
	if r := harness.AwaitSettled(d).Replicas[0]; r.Restarts != 3 || r.Output != "" {
		t.Errorf("after recovering: %+v", r)
	}
}

func TestStartFailureReportsItsCause(t *testing.T) {
	t.Parallel()
	_, harness := newFixtureWithHarness(t)
	for want, mutate := range map[string]func(*model.Workload){
		`program "no-such-program" was not found`: func(w *model.Workload) { w.Command = drivertest.Args("no-such-program") },
		"Install the absent package.": func(w *model.Workload) {
			w.Requires = []model.Requirement{{Program: "/bi?/sh"}, {Program: "absent", Hint: "Install the absent package."}}
		},
		"setup exited with status 4: no schema\n": func(w *model.Workload) { w.Setup = drivertest.Args("sh", "-c", "echo no schema; exit 4") },
	} {
		d := newScriptDeployment("echo started; exec sleep 600")
		mutate(d.Workload)
		failed := harness.AwaitFailed(harness.Apply(d).ID)
		if assertContains(t, failed.Reason+": "+failed.Output, want); strings.Contains(failed.Output, "started") {
			t.Errorf("the program ran despite: %s", want)
		}
	}
}

func TestProgramIsStartedOnceItIsInstalled(t *testing.T) {
	t.Parallel()
	bin := t.TempDir()
	require.NoError(t, os.Chmod(bin, 0o755))
	_, harness := newFixtureWithHarness(t, func(f *fixture) { f.cfg.Path = PathList{bin} })
	d := newScriptDeployment("")
	d.Workload.Command = drivertest.Args("late")
	d = harness.Apply(d)
	harness.AwaitFailed(d.ID)
	require.NoError(t, filesystem.WriteFile(filepath.Join(bin, "late"), "#!/bin/sh\nexec sleep 600\n", 0o755, 0))
	if r := harness.AwaitSettled(d).Replicas[0]; r.Reason != "" {
		t.Errorf("the reason stays: %q", r.Reason)
	}
}

func TestSetupRunsOnceAcrossDaemonRestart(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	d := newScriptDeployment("echo program; exec sleep 600")
	d.Workload.Setup = drivertest.Args("sh", "-c", "echo begin; until test -e go; do sleep 0.02; done; echo end")
	d = harness.Apply(d)
	waitForLog(t, harness, d.ID, "begin")
	f.restart(harness, func() {})
	require.NoError(t, os.WriteFile(filepath.Join(f.Host.dir.replicaDir(d.ID, 0), "home", "go"), nil, 0o644))
	crashReplica(t, harness, d.ID, harness.AwaitSettled(d).Replicas[0])
	if log := waitForLog(t, harness, d.ID, "program\nprogram"); log != "begin\nend\nprogram\nprogram\n" {
		t.Errorf("the log is %q", log)
	}
}

func TestEnvironmentInheritsNothing(t *testing.T) {
	t.Parallel()
	_, harness := newFixtureWithHarness(t)
	for _, extra := range []string{"PLAIN", "spring.profile"} { // No shell can export the second.
		d := drivertest.Service(1)
		d.Workload.Env[extra] = model.Literal("v")
		harness.Run(d)
		env := harness.Report(d.ID, 0).Env
		delete(env, "SHLVL") // Set by Bash, where that is /bin/sh.
		delete(env, "_")
		want := []string{"BIND", "HOME", "LANG", "PATH", "PORT", "REPLICA", "TMPDIR", "USER", extra}
		if got := slices.Sorted(maps.Keys(env)); !slices.Equal(got, slices.Sorted(slices.Values(want))) || env["BIND"] != "127.0.0.1" {
			t.Errorf("the environment is %v", env)
		}
	}
}

func TestRegentIsOnThePath(t *testing.T) {
	t.Parallel()
	_, harness := newFixtureWithHarness(t)
	d := drivertest.Service(1)
	d.Workload.Command[0] = model.Literal("regent")
	d.Workload.Env["PATH"] = model.Literal("/opt/own")
	harness.Run(d)
	if path := harness.Report(d.ID, 0).Env["PATH"]; !strings.HasPrefix(path, "/opt/own:") {
		t.Errorf("PATH is %s", path)
	}
}

// daemonizingScript ignores its stop signal, and starts a descendant that has detached
// from its parent, session, environment and output.
const daemonizingScript = `trap '' TERM; (setsid env -i sleep 600 >/dev/null 2>&1 & echo "child $!"); exec sleep 600`

func readChildPID(t *testing.T, harness *drivertest.Harness, id string) int {
	log := waitForLog(t, harness, id, "child ")
	pid, err := strconv.Atoi(strings.Fields(log)[1])
	require.NoError(t, err)
	return pid
}

func TestStopKillsEveryDescendant(t *testing.T) {
	t.Parallel()
	runWithEachTrackingMode(t, func(t *testing.T, f *fixture, harness *drivertest.Harness) {
		d, sibling := newScriptDeployment(daemonizingScript), newScriptDeployment(daemonizingScript)
		d.Workload.Stop.Timeout = model.Duration(50 * time.Millisecond)
		sibling.Workload.Stop.Signal = "SIGKILL"
		harness.Apply(sibling)
		main, child := harness.Run(d).Replicas[0].PID, readChildPID(t, harness, d.ID)
		siblingChild := readChildPID(t, harness, sibling.ID)
		f.restart(harness, func() {})
		harness.Remove(d.ID)
		if process.IsRunning(main) || process.IsRunning(child) || !process.IsRunning(siblingChild) {
			t.Errorf("ended: the process %t, its descendant %t, a sibling's %t", !process.IsRunning(main), !process.IsRunning(child), !process.IsRunning(siblingChild))
		}
		harness.Remove(sibling.ID)
		for _, dir := range f.Host.cgroups.Root.Directories() {
			if _, err := os.Stat(dir); err == nil {
				t.Errorf("%s is left", dir)
			}
		}
		if left, _ := filepath.Glob(filepath.Join(f.dir, "*s", "*")); len(left) > 0 {
			t.Errorf("%v are left", left)
		}
	})
}

func TestCrashKillsEveryDescendantBeforeTheRestart(t *testing.T) {
	t.Parallel()
	runWithEachTrackingMode(t, func(t *testing.T, _ *fixture, harness *drivertest.Harness) {
		d := newScriptDeployment(daemonizingScript)
		d.Workload.Stop.Signal = "SIGKILL"
		first, child := harness.Run(d).Replicas[0], readChildPID(t, harness, d.ID)
		if crashReplica(t, harness, d.ID, first); process.IsRunning(child) {
			t.Error("the descendant runs on")
		}
	})
}

func TestUnrelatedProcessWithReusedPIDIsNeverSignalled(t *testing.T) {
	t.Parallel()
	unrelated := exec.Command("sleep", "600")
	testserver.Start(t, unrelated)
	pid := unrelated.Process.Pid
	started, err := process.ReadStartTime(pid)
	require.NoError(t, err)
	f, harness := newFixtureWithHarness(t)
	for name, recorded := range map[string]replicaState{
		"another start time": {BootID: f.bootID, StartTime: started - 1},
		"another boot":       {BootID: "earlier", StartTime: started},
	} {
		d := harness.Apply(drivertest.Service(1))
		harness.AwaitSettled(d)
		f.restart(harness, func() {
			require.NoError(t, KillAll(f.dir))
			recorded.WorkloadVersion, recorded.PID, recorded.Bind = d.WorkloadVersion, pid, defaultBind
			require.NoError(t, statefile.WriteNoSync(filepath.Join(f.Host.dir.replicaDir(d.ID, 0), replicaStateFile), &recorded))
		})
		adopted := harness.AwaitSettled(d).Replicas[0].PID == pid
		if harness.Remove(d.ID); adopted || !process.IsRunning(pid) {
			t.Fatalf("with %s, the unrelated was adopted (%t) or killed", name, adopted)
		}
	}
}

func TestReplicaRestartsDespiteTornStateFile(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	d := harness.Apply(drivertest.Service(1))
	before := harness.AwaitSettled(d).Replicas[0]
	f.restart(harness, func() {
		require.NoError(t, KillAll(f.dir))
		path := filepath.Join(f.Host.dir.replicaDir(d.ID, 0), replicaStateFile)
		older, err := os.ReadFile(path)
		require.NoError(t, err)
		// One more digit moves all that follows, and only the first sector reaches the disk.
		newer := strings.Replace(string(older), `"pid":`, `"pid":1`, 1)
		sector := strings.Index(newer, defaultBind) + len("127.0.")
		require.NoError(t, os.WriteFile(path, append([]byte(newer[:sector]), older[sector:]...), 0o600))
	})
	if after := harness.AwaitSettled(d).Replicas[0]; after.PID == before.PID || !maps.Equal(after.Endpoints, before.Endpoints) {
		t.Errorf("the replica was %+v, and is %+v", before, after)
	}
}

func TestReplicaThatFailsItsCheckBecomesUnready(t *testing.T) {
	t.Parallel()
	_, harness := newFixtureWithHarness(t)
	d := newScriptDeployment("touch well; exec sleep 600")
	d.Workload.Check = &model.Check{Command: drivertest.Args("sh", "-c", "rm well 2>/dev/null || { echo hidden; exit 9; }")}
	pid := harness.Run(d).Replicas[0].PID
	r := harness.AwaitReplica(d.ID, "an unready replica", func(r driver.Replica) bool { return r.Phase == driver.Starting })
	if r.PID != pid || r.Reason != "the check exited with status 9" {
		t.Errorf("got %+v", r)
	}
}

func TestPortInUseByUnrelatedProcessFailsTheStart(t *testing.T) {
	t.Parallel()
	_, harness := newFixtureWithHarness(t)
	d := drivertest.Service(1)
	address := harness.Run(d).Replicas[0].Endpoints["http"]
	d.Workload.Replicas = 0
	harness.Run(d)
	unrelated, err := net.Listen("tcp", address)
	require.NoError(t, err)
	d.Workload.Replicas = 1
	d = harness.Apply(d)
	assertContains(t, harness.AwaitFailed(d.ID).Reason, "in use by another program")
	unrelated.Close()
	harness.AwaitSettled(d)
}
