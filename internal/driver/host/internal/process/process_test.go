//go:build linux

package process

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver/host/internal/cgroup"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

func TestShimRunsNothingOnTruncatedRequest(t *testing.T) {
	t.Parallel()
	request := execRequest{Args: []string{"/bin/echo", "ran", "it's"}, Env: map[string]string{"A": "}\n"}}
	script := request.buildScript()
	for n := range len(script) + 1 {
		sh := exec.Command(shellPath, "-s")
		sh.ExtraFiles = []*os.File{os.Stdin} // programStdinFD
		sh.Stdin = bytes.NewReader(script[:n])
		out, _ := sh.Output()
		if whole := n >= len(script)-1; (string(out) == "ran it's\n") != whole || !whole && len(out) > 0 {
			t.Fatalf("%q printed %q", script[:n], out)
		}
	}
	message, err := json.Marshal(request)
	require.NoError(t, err)
	self := &exec.Cmd{Path: "/proc/self/exe", Args: []string{shimName}, Stdin: bytes.NewReader(message[:len(message)-1])}
	if out, _ := self.Output(); len(out) > 0 {
		t.Errorf("the binary's own shim printed %q", out)
	}
}

func runCommand(t *testing.T, c Command, record func(int) error) (string, error) {
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	defer output.Close()
	c.Stdout, c.Dir, c.ShimPath, c.RecordPID = output, "/", "/proc/self/exe", record
	c.Stderr = cmp.Or(c.Stderr, output)
	p, err := c.Start()
	if err == nil {
		p.Wait(t.Context())
		p.Reap()
	}
	out, _ := os.ReadFile(output.Name())
	return string(out), err
}

func TestProgramDoesNotRunUnlessItsPidIsRecorded(t *testing.T) {
	t.Parallel()
	full, shimPID := errors.New("the disk is full"), 0
	out, err := runCommand(t, Command{Args: []string{"/bin/echo", "ran"}}, func(pid int) error {
		shimPID = pid
		return full
	})
	if out != "" || !errors.Is(err, full) || IsRunning(shimPID) {
		t.Errorf("printed %q, returned %v, and the shim is running: %t", out, err, IsRunning(shimPID))
	}
}

func TestShimPreservesArbitraryText(t *testing.T) {
	t.Parallel()
	random, alphabet := rand.New(rand.NewPCG(1, 2)), []rune("'\"\\$`{}()\n\t #*~!;&|-=a\x01\x7f\u0081\u0088é世")
	for round := range 40 {
		text := make([]rune, random.IntN(40))
		for i := range text {
			text[i] = alphabet[random.IntN(len(alphabet))]
		}
		c := Command{Args: []string{"/bin/sh", "-c", `printf '%s|%s' "$V" "$1"`, "sh", string(text)}, Env: map[string]string{"V": string(text)}}
		if round%8 == 0 {
			c.Env["not.for.shells"] = strings.Repeat("x", 100_000) // More than a pipe holds.
		}
		if out, err := runCommand(t, c, nil); out != string(text)+"|"+string(text) {
			t.Errorf("%q arrived as %q, %v", string(text), out, err)
		}
	}
}

// A frozen cgroup simulates one that is throttled for a long time.
func TestStartingACheckNeverWaitsForTheReplicasCgroup(t *testing.T) {
	t.Parallel()
	own := cgroup.Group{Unified: cgroup.FindSelf().Unified}
	group := own.Child("regent-" + model.NewID())
	if own.IsZero() || os.Mkdir(group.Unified, 0o755) != nil {
		testserver.Skip(t, "version 2 cgroups cannot be created here")
	}
	defer func() { require.NoError(t, new(cgroup.Tree).Remove(group)) }()
	// The thaw comes from another process, as this one might be unable to run.
	thaw := exec.Command("sh", "-c", `timeout 30 cat; echo 0 >"$0"/cgroup.freeze`, group.Unified)
	thawTrigger, err := thaw.StdinPipe()
	require.NoError(t, err)
	defer thawTrigger.Close()
	require.NoError(t, os.WriteFile(group.Unified+"/cgroup.freeze", []byte("1"), 0))
	testserver.Start(t, thaw)
	_, err = runCommand(t, Command{Args: []string{"/bin/true"}, Set: Set{Cgroup: group}}, func(pid int) error {
		if members, _ := group.ListPIDs(); !slices.Equal(members, []int{pid}) {
			t.Errorf("the cgroup has %v, not %d", members, pid)
		}
		if frozen, _ := os.ReadFile(group.Unified + "/cgroup.freeze"); string(frozen) != "1\n" {
			t.Error("the start waited for the cgroup")
		}
		return os.WriteFile(group.Unified+"/cgroup.freeze", []byte("0"), 0)
	})
	require.NoError(t, err)
}

func TestTrackingIDRequiresCollisionFreeRange(t *testing.T) {
	for limit, usable := range map[uint64]bool{0: false, 1: false, 1024: false, math.MaxUint32: false, 1 << 62: true, math.MaxUint64: true} {
		if id, err := newTrackingIDBelow(limit, "key"); (err == nil) != usable || usable && (id == 0 || id >= limit) {
			t.Errorf("below %d: %d, %v", limit, id, err)
		}
	}
}

// It is not parallel, or it would reap other tests' children.
func TestZombieIsReapedOnlyWhenSeenTwice(t *testing.T) {
	orphan := exec.Command("true")
	require.NoError(t, orphan.Start())
	pid := orphan.Process.Pid
	defer func() { require.NoError(t, orphan.Process.Release()) }()
	testserver.WaitUntil(t, "it has exited", func() bool { return !IsRunning(pid) })
	seen := reapZombies(nil)
	if _, err := ReadStartTime(pid); err != nil {
		t.Fatalf("its parent had no time to reap it: %v", err)
	}
	reapZombies(seen)
	if _, err := ReadStartTime(pid); err == nil {
		t.Error("it is still there")
	}
}

func TestProgramGetsCallersStreamsAndNoOtherDescriptor(t *testing.T) {
	t.Parallel()
	for shim, env := range map[string]map[string]string{"shell": nil, "binary": {"not.for.shells": "x"}} {
		dir := t.TempDir()
		stdin, stderr := lo.Must(os.Open(testserver.WriteFile(t, dir, "stdin", "input\n"))), lo.Must(os.Create(dir+"/stderr"))
		defer stdin.Close()
		defer stderr.Close()
		c := Command{Args: []string{"/bin/sh", "-c", "cat; echo error >&2; test -e /proc/$$/fd/3 && echo leaked"}, Env: env}
		out, err := runCommand(t, c, nil)
		require.NoError(t, err)
		require.Equal(t, "error\n", out, "output of the %s shim with no stdin", shim)

		c.Stdin, c.Stderr = stdin, stderr
		out, err = runCommand(t, c, nil)
		require.NoError(t, err)
		require.Equal(t, "input\n", out, "stdout of the %s shim", shim)
		require.Equal(t, "error\n", string(lo.Must(os.ReadFile(stderr.Name()))), "stderr of the %s shim", shim)
	}
}
