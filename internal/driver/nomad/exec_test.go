package nomad

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// The paths of the test's own files in each chroot.
const (
	chrootTestBinary = "/opt/regent-test/service"
	chrootNodeFiles  = "/opt/regent-node"
)

const nodeFileContent = "only for root\n"

// createNodeFiles returns a directory with files that belong to root:root, and that nobody:nogroup cannot use.
func createNodeFiles(t *testing.T) string {
	directory := t.TempDir()
	program, err := os.ReadFile("/usr/bin/id")
	require.NoError(t, err)
	for name, file := range map[string]struct {
		content string
		mode    os.FileMode
	}{
		"owner-only": {nodeFileContent, 0o600},
		"group-only": {nodeFileContent, 0o660},
		"setuid-id":  {string(program), 0o755 | os.ModeSetuid | os.ModeSetgid},
	} {
		require.NoError(t, os.Chmod(testserver.WriteFile(t, directory, name, file.content), file.mode))
	}
	return directory
}

func TestOnExecDriver(t *testing.T) {
	t.Parallel()
	testserver.RequireRoot(t)
	testBinary, err := os.Executable()
	require.NoError(t, err)
	nodeFiles := createNodeFiles(t)
	agent, cfg := startAgent(t, testserver.NomadOptions{
		Exec: true, ChrootFiles: map[string]string{testBinary: chrootTestBinary, nodeFiles: chrootNodeFiles},
	})
	cfg.TaskDriver = Exec
	// It restarts the agent, so it ends before the others start.
	t.Run("ChrootStaysReadOnlyAcrossRestarts", func(t *testing.T) { testRestartInSameChroot(t, newFixture(t, agent, cfg), agent) })
	acquireSlot := newConcurrencyLimit()
	t.Run("Suite", func(t *testing.T) {
		t.Parallel()
		drivertest.Run(t, func(t *testing.T) drivertest.SuiteConfig {
			acquireSlot(t)
			e := newSuiteConfig(t, cfg)
			e.Adapt = func(w *model.Workload) {
				for _, command := range [][]model.Text{w.Command, w.Setup} {
					if len(command) > 0 {
						command[0] = model.Literal(chrootTestBinary)
					}
				}
			}
			return e
		})
	})
	for name, test := range map[string]func(*testing.T, *fixture){
		"EveryProcessIsUnprivileged":           func(t *testing.T, s *fixture) { testUnprivileged(t, s, nodeFiles) },
		"VariablesHaveNoEffectOnTheEntrypoint": testEntrypointEnvironment,
		"RandomTextArrivesIntact":              testRandomText,
		"UpgradeRestrictsOneReplicaAtATime":    func(t *testing.T, s *fixture) { testRestrictionAfterUpgrade(t, s, false) },
		"UpgradeRestrictsDuringRollingChange":  func(t *testing.T, s *fixture) { testRestrictionAfterUpgrade(t, s, true) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			acquireSlot(t)
			test(t, newFixture(t, agent, cfg))
		})
	}
}

const privilegeReportScript = `grep -E '^(Uid|Gid|Groups|Cap|NoNewPrivs)' /proc/self/status | xargs
	for file in ` + chrootNodeFiles + `/*-only; do
		cat $file 2>/dev/null || echo cannot read
		(echo changed >>$file) 2>/dev/null || echo cannot write
	done
	echo "setuid: $(` + chrootNodeFiles + `/setuid-id -u) $(` + chrootNodeFiles + `/setuid-id -g)"
	echo "$KEY in $(pwd)"`

const expectedPrivilegeReport = "Uid: 65534 65534 65534 65534 Gid: 65534 65534 65534 65534 Groups: " +
	"CapInh: 0000000000000000 CapPrm: 0000000000000000 CapEff: 0000000000000000 CapBnd: 0000000000000000 CapAmb: 0000000000000000 NoNewPrivs: 1\n" +
	"cannot read\ncannot write\ncannot read\ncannot write\nsetuid: 65534 65534\nvalue in /alloc/data\n"

func (s *fixture) getNewestAllocation(dep *driver.Deployment) *api.Allocation {
	s.t.Helper()
	stubs, err := s.driver.listAllocations(s.t.Context(), jobID(s.Fence.Cluster, dep.ID))
	require.NoError(s.t, err)
	allocation, _, err := s.admin.Allocations().Info(stubs[0].ID, nil)
	require.NoError(s.t, err)
	return allocation
}

// execScript runs commands in the newest allocation with allocation exec, and returns their output.
func (s *fixture) execScript(dep *driver.Deployment, commands string) (string, error) {
	task := findMainTask(s.readJob(dep).TaskGroups[0])
	command := append(buildUnprivilegedPrefix(listEnvNames(task)), "sh", "-c", commands)
	var stdout, stderr bytes.Buffer
	_, err := s.admin.Allocations().Exec(s.t.Context(), s.getNewestAllocation(dep), task.Name, false, command, strings.NewReader(""), &stdout, &stderr, nil, nil)
	return stdout.String() + stderr.String(), err
}

func testUnprivileged(t *testing.T, s *fixture, nodeFiles string) {
	dep := withSecret(newScriptDeployment(privilegeReportScript+"\necho end"), "1", "value")
	dep.Workload.Setup = literalArgs("sh", "-c", privilegeReportScript)
	s.apply(dep)
	if diff := cmp.Diff(expectedPrivilegeReport+expectedPrivilegeReport+"end\n", s.waitForLogs(dep, "end\n")); diff != "" {
		t.Errorf("the reports of the setup and the command differ (-expected +actual):\n%s", diff)
	}

	s.waitForPhase(dep, driver.Ready)
	report, err := s.execScript(dep, privilegeReportScript)
	require.NoError(t, err)
	if diff := cmp.Diff(expectedPrivilegeReport, report); diff != "" {
		t.Errorf("the report of allocation exec differs (-expected +actual):\n%s", diff)
	}

	for _, name := range []string{"owner-only", "group-only"} {
		if content, err := os.ReadFile(filepath.Join(nodeFiles, name)); string(content) != nodeFileContent {
			t.Errorf("the node's file %s contains %q: %v", name, content, err)
		}
	}
}

// With LD_DEBUG=files, the dynamic loader names each program that starts with the variable.
func testEntrypointEnvironment(t *testing.T, s *fixture) {
	dep := withSecret(newScriptDeployment(""), "1", "files")
	dep.Workload.Command = literalArgs("/bin/sh", "-c", `echo "names:" $(/usr/bin/env | /usr/bin/cut -d= -f1 | /usr/bin/sort); echo end; while :; do /usr/bin/sleep 600 2>/dev/null; done`)
	for _, value := range []model.Text{model.Literal("files"), ref(model.RefSecret, "key")} {
		dep.Workload.Env = map[string]model.Text{"LD_DEBUG": value, "PATH": model.Literal("/alloc/data")}
		s.apply(dep)
		s.waitForPhase(dep, driver.Ready)
		logs := s.waitForLogs(dep, "end\n")
		if !strings.Contains(logs, "needed by /usr/bin/cut") || strings.Contains(logs, "setpriv") {
			t.Errorf("LD_DEBUG=%s must affect the command and not setpriv, and the logs are:\n%s", value, logs)
		}
		// The Nomad agent's own variables are absent. The shell adds some, depending on which one it is.
		_, names, _ := strings.Cut(logs, "names: ")
		names, _, _ = strings.Cut(names, "\n")
		actual := slices.DeleteFunc(strings.Fields(names), func(name string) bool { return name == "PWD" || name == "SHLVL" || name == "_" })
		if expected := []string{"HOME", "LANG", "LD_DEBUG", "PATH", "TMPDIR", "USER"}; !slices.Equal(actual, expected) {
			t.Errorf("the command has the variables %v, expected %v", actual, expected)
		}
	}
}

// listWritableScript prints what the task can change, outside the directories that are meant for it.
const listWritableScript = `echo "gid $(id -g), writable:" $(
	find / /alloc /secrets /private -xdev \( -path /tmp -o -path /alloc/data -o -path /alloc/tmp \) -prune -o \
		\( -type d -o -type f \) \( -writable -o -user nobody \) -print 2>/dev/null | sort -u)`

func testRestartInSameChroot(t *testing.T, s *fixture, agent *testserver.Nomad) {
	const expected = "gid 65534, writable: /local/files/plain /secrets/files/secret\n"
	dep := withSecret(newScriptDeployment(listWritableScript), "1", "value")
	dep.Workload.Files = map[string]model.Text{"plain": model.Literal("text"), "secret": ref(model.RefSecret, "key")}
	s.apply(dep)
	s.waitForPhase(dep, driver.Ready)
	s.waitForLogs(dep, expected)

	if content, err := s.execScript(dep, "echo edited >/local/files/plain; cat /local/files/plain"); content != "edited\n" {
		t.Fatalf("the edited file contains %q: %v", content, err)
	}
	agent.Kill()
	agent.Start()
	agent.AwaitReady()
	testserver.WaitUntil(t, "the agent has restored the task and rendered its files again", func() bool {
		content, _ := s.execScript(dep, "cat /local/files/plain")
		return content == "text"
	})
	actual, err := s.execScript(dep, listWritableScript)
	require.NoError(t, err)
	if actual != expected {
		t.Errorf("after a restart of the agent the task reports %q, expected %q", actual, expected)
	}

	if logs := s.waitForLogs(dep, expected); logs != expected {
		t.Fatalf("the restart of the agent restarted the task, whose logs are %q", logs)
	}

	require.NoError(t, s.admin.Allocations().Restart(s.getNewestAllocation(dep), mainTaskName(dep.WorkloadVersion), nil))
	s.waitForLogs(dep, expected+expected)
}

func TestExecTaskDoesNotStartOnNodeWithoutUsableSetpriv(t *testing.T) {
	t.Parallel()
	// This path precedes the real program on the entrypoint's PATH.
	agent, cfg := startAgent(t, testserver.NomadOptions{Exec: true, ChrootFiles: map[string]string{createBrokenSetpriv(t): "/usr/local/sbin/setpriv"}})
	cfg.TaskDriver = Exec
	s := newFixture(t, agent, cfg)
	dep := newScriptDeployment("echo started")
	s.apply(dep)
	r := s.waitForPhase(dep, driver.Failed).Replicas[0]
	if !strings.Contains(r.Reason, "util-linux 2.33") || strings.Contains(r.Output, "started") {
		t.Errorf("the reason is %q and the output %q", r.Reason, r.Output)
	}
}

// createBrokenSetpriv returns a program that rejects setpriv's options, as that of BusyBox does.
func createBrokenSetpriv(t *testing.T) string {
	path := testserver.WriteFile(t, t.TempDir(), "setpriv", "#!/bin/sh\necho setpriv: unrecognized option; exit 1\n")
	require.NoError(t, os.Chmod(path, 0o755))
	return path
}
