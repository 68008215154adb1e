//go:build linux

package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
	"github.com/regent-cp/regent/internal/driver/host/internal/sandbox"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// writeTestFile writes a file, and the directories above it, for all to read.
func writeTestFile(t *testing.T, path, content string, mode fs.FileMode) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, filesystem.WriteFile(path, content, mode, 0))
}

func TestProgramInPrivateDirectoryRunsAndExposesNothingElse(t *testing.T) {
	t.Parallel()
	testserver.RequireRoot(t)
	home := createPrivateDir(t)
	writeTestFile(t, home+"/env/lib/word", "library", 0o644)
	writeTestFile(t, home+"/env/bin/tool", "#!/bin/sh\ncat \"${0%/*}/../lib/word\"; echo\n", 0o755)
	writeTestFile(t, home+"/env/notes", "private", 0o644)
	writeTestFile(t, home+"/own/notes", "private", 0o644)
	writeTestFile(t, home+"/own/run", "#!/bin/sh\ntool; cat "+home+"/*/notes; echo done; exec sleep 600\n", 0o755)
	_, harness := newFixtureWithHarness(t, func(f *fixture) { f.cfg.Path = PathList{home + "/env/bin"} })

	d := newScriptDeployment("")
	d.Workload.Command = drivertest.Args(home + "/own/run")
	if log := waitForLog(t, harness, harness.Apply(d).ID, "done"); !strings.HasPrefix(log, "library\n") || strings.Contains(log, "private") {
		t.Errorf("the log is %q", log)
	}
	if now, err := os.ReadFile("/proc/self/mountinfo"); err != nil || strings.Contains(string(now), filepath.Dir(home)) {
		t.Errorf("the machine's mounts changed:\n%s", now)
	}

	writeTestFile(t, home+"/own/roots", "#!/bin/sh\necho private\n", 0o700)
	d.Workload.Command = drivertest.Args(home + "/own/roots")
	if failed := harness.AwaitFailed(harness.Apply(d).ID); strings.Contains(failed.Output, "private") {
		t.Errorf("a program for root alone ran: %+v", failed)
	}
}

// A Python virtual environment is such a link.
func TestSymlinkInVolumeIsExecutable(t *testing.T) {
	t.Parallel()
	_, harness := newFixtureWithHarness(t)
	d := drivertest.WithData(newScriptDeployment(""), model.VolumeLocal)
	d.Workload.Setup = drivertest.Args("sh", "-c", `cd $TEST_DATA && ln -s /bin/sh sh && echo kept >note`)
	d.Workload.Command = append([]model.Text{{{Ref: model.RefVolume, Name: "data"}, {Literal: "/sh"}}},
		drivertest.Args("-c", "cat $TEST_DATA/note >>/dev/stdout; exec sleep 600")...)
	waitForLog(t, harness, harness.Apply(d).ID, "kept\n")
}

func TestSecretsAreInNoArgumentListAndNoWorldReadableFile(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	d := withVersion(drivertest.Service(1), "marker")
	d.Workload.Env["KEY"] = drivertest.Ref(model.RefSecret, "key")
	pid := harness.Run(d).Replicas[0].PID
	if args, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); err != nil || strings.Contains(string(args), "marker") {
		t.Errorf("the arguments are %q, %v", args, err)
	}
	fileCount := 0
	require.NoError(t, filepath.Walk(f.dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || !info.Mode().IsRegular() || info.Name() == "regent" {
			return filesystem.IgnoreNotExist(err)
		}
		if data, _ := os.ReadFile(path); strings.Contains(string(data), "secret-marker") {
			if fileCount++; info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s has mode %s", path, info.Mode())
			}
		}
		return nil
	}))
	if fileCount != 3 { // The deployment, the file, and the log in which the service reports.
		t.Errorf("%d files hold the secret", fileCount)
	}
}

func TestRootThatMayNotMountStillSeparatesUsers(t *testing.T) {
	t.Parallel()
	testserver.RequireRoot(t)
	f, harness := newFixtureWithHarness(t)
	f.sandbox.CanMount = false
	d := harness.Apply(newScriptDeployment("echo uid $(id -u); exec sleep 600"))
	assertContains(t, harness.AwaitFailed(d.ID).Reason, "cannot traverse", "chmod o+x")
	require.NoError(t, os.Chmod(filepath.Dir(f.dir), filesystem.ModeTraverseOnly))
	require.NoError(t, os.Chmod(filepath.Dir(filepath.Dir(f.dir)), filesystem.ModeTraverseOnly))
	harness.AwaitReplica(d.ID, "a start", func(r driver.Replica) bool { return r.Phase == driver.Ready })
	if log := waitForLog(t, harness, d.ID, "uid "); log == "uid 0\n" {
		t.Error("it runs as root")
	}
}

func TestSymlinkCreatedByReplicaExposesNothing(t *testing.T) {
	t.Parallel()
	testserver.RequireRoot(t)
	program := createPrivateDir(t) + "/deploy"
	writeTestFile(t, program, "#!/bin/sh\necho private\n", 0o755)
	_, harness := newFixtureWithHarness(t)
	d := drivertest.WithData(drivertest.Service(1), model.VolumeLocal)
	d.Workload.Setup = drivertest.Args("sh", "-c", "ln -s "+program+" $TEST_DATA/run")
	d.Workload.Command = []model.Text{{{Ref: model.RefVolume, Name: "data"}, {Literal: "/run"}}}
	if failed := harness.AwaitFailed(harness.Apply(d).ID); strings.Contains(failed.Output, "private") {
		t.Errorf("it ran a program from a private directory: %+v", failed)
	}
}

func TestPasswdIsRemountedAfterUseradd(t *testing.T) {
	t.Parallel()
	testserver.RequireRoot(t)
	etc := t.TempDir()
	require.NoError(t, errors.Join(os.Chmod(etc, 0o755), os.Chmod(filepath.Dir(etc), filesystem.ModeTraverseOnly)))
	useradd := func() {
		for _, name := range []string{"passwd", "group"} {
			writeTestFile(t, etc+"/next", "the machine's", 0o644)
			require.NoError(t, os.Rename(etc+"/next", etc+"/"+name))
		}
	}
	useradd()
	f, harness := newFixtureWithHarness(t)
	f.sandbox.EtcDir = etc
	inside := fmt.Sprintf("/proc/%d/root%s/", harness.Run(drivertest.Service(1)).Replicas[0].PID, etc)
	useradd()
	for _, name := range []string{"passwd", "group"} {
		testserver.WaitUntil(t, "the replica is in its "+name+" file", func() bool {
			data, _ := os.ReadFile(inside + name)
			return strings.Contains(string(data), sandbox.UserName+":x:")
		})
		if data, err := os.ReadFile(etc + "/" + name); string(data) != "the machine's" {
			t.Errorf("the machine's %s file holds %q, %v", name, data, err)
		}
	}
}
