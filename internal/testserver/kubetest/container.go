package kubetest

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/testserver"
)

type process = testserver.Process

// container is a command with its environment. It has no isolation, user or limits of its own.
type container struct {
	*corev1.Container
	pod *pod
	env map[string]string
	// translatePaths turns the paths and the address that a container would see into this machine's.
	translatePaths func(string) string
}

var variableReference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expandVariables follows kubelet: $$ is $, $(NAME) is a variable if there is one, and all else is itself.
func expandVariables(text string, env map[string]string) string {
	return variableReference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, ok := env[match[2:len(match)-1]]; ok {
			return value
		}
		return match
	})
}

func (c *container) buildCommand(ctx context.Context, args []string, visible map[string]string) (*exec.Cmd, error) {
	argv := make([]string, len(args))
	for i, arg := range args {
		argv[i] = c.translatePaths(expandVariables(arg, visible))
	}
	directories := c.pod.node.path
	if strings.Contains(argv[0], "/") {
		directories = []string{""}
	}
	for _, directory := range directories {
		program, err := exec.LookPath(filepath.Join(directory, argv[0]))
		if err != nil {
			continue
		}
		cmd := exec.CommandContext(ctx, program, argv[1:]...)
		cmd.Dir, cmd.SysProcAttr = c.pod.dir, &syscall.SysProcAttr{Setpgid: true}
		cmd.Env = []string{"PATH=" + strings.Join(c.pod.node.path, ":")}
		for name, value := range c.env {
			cmd.Env = append(cmd.Env, name+"="+c.translatePaths(value))
		}
		return cmd, nil
	}
	return nil, fmt.Errorf("exec: %q: executable file not found in $PATH", argv[0])
}

func (c *container) start() (*process, error) {
	cmd, err := c.buildCommand(context.Background(), c.Command, c.env)
	if err != nil {
		return nil, err
	}
	return testserver.Start(c.pod.node.t, cmd), nil
}

// runProbe runs a command probe. For a TCP or HTTP probe it dials nothing, and
// looks whether the port is listened on.
func (c *container) runProbe(ctx context.Context) bool {
	probe := c.ReadinessProbe
	var port int32
	switch {
	case probe == nil:
		return true
	case probe.Exec != nil:
		// Kubelet gives a probe's arguments only the variables that have a plain value.
		static := map[string]string{}
		for _, v := range c.Env {
			static[v.Name] = v.Value
		}
		ctx, cancel := context.WithTimeout(ctx, time.Duration(probe.TimeoutSeconds)*time.Second)
		defer cancel()
		cmd, err := c.buildCommand(ctx, probe.Exec.Command, static)
		return err == nil && cmd.Run() == nil
	case probe.HTTPGet != nil:
		port = probe.HTTPGet.Port.IntVal
	default:
		port = probe.TCPSocket.Port.IntVal
	}
	sockets, _ := os.ReadFile("/proc/net/tcp")
	return strings.Contains(string(sockets), fmt.Sprintf(" %08X:%04X 00000000:0000 0A ", binary.NativeEndian.Uint32(c.pod.bind.AsSlice()), port))
}

// signalHook is read and never run: process 1 here is not the container's.
var signalHook = regexp.MustCompile(`^kill -s (\w+) 1;`)

// stop ends the process and its group, with no grace once ctx has ended, and returns the exit status.
func (c *container) stop(ctx context.Context, run *process, grace time.Duration) int32 {
	signal := syscall.SIGTERM
	if c.Lifecycle != nil {
		hook := c.Lifecycle.PreStop.Exec.Command
		if found := signalHook.FindStringSubmatch(hook[len(hook)-1]); found != nil {
			signal = unix.SignalNum("SIG" + found[1])
		}
	}
	run.Signal(signal)
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	for run.Running() && clock.Sleep(ctx, pollInterval) {
	}
	_ = syscall.Kill(-run.Pid(), syscall.SIGKILL)
	if code := run.Wait(); code >= 0 {
		return int32(code)
	}
	return 128 + int32(syscall.SIGKILL)
}
