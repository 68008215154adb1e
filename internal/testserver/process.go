package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Process is a server that a test has started.
type Process struct {
	t    testing.TB
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

// Start runs cmd, collecting its output. When the test ends the process is
// killed and reaped, and if the test failed its last output is logged.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	// A file, not a pipe: descendants that outlive the process must not block Wait.
	log, err := os.CreateTemp("", "regent-test-*.log")
	require.NoError(t, err)
	defer log.Close()
	t.Cleanup(func() { os.Remove(log.Name()) })

	cmd.Stdout, cmd.Stderr = log, log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	p := &Process{t: t, cmd: cmd, log: log.Name(), done: make(chan struct{})}
	started := make(chan error)
	go func() {
		defer close(p.done)
		dieWithTest(cmd.SysProcAttr)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // Process.Wait reports the exit code.
		}
	}()
	require.NoError(t, <-started)
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("last output of %s (pid %d):\n%s", filepath.Base(cmd.Path), p.Pid(), lastLines(p.Output(), 30))
		}
	})
	return p
}

// Pid is the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) }

// Kill ends the process at once and reaps it.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	p.Signal(syscall.SIGCONT)
	return p.Wait()
}

// Wait returns the exit code, which is -1 if a signal ended the process.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(DefaultTimeout):
		p.Kill()
		p.t.Errorf("%s did not exit", p.cmd.Path)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Running reports whether the process has not ended.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Output is everything that the process has printed.
func (p *Process) Output() string {
	output, err := os.ReadFile(p.log)
	if err != nil {
		p.t.Error(err)
	}
	return string(output)
}

// Await is Eventually, but fails at once if the process ends.
func (p *Process) Await(what string, try func() error) {
	p.t.Helper()
	WaitUntilNoError(p.t, what, func() error {
		running, err := p.Running(), try()
		if err != nil && !running {
			p.t.Fatalf("%s ended (%s) while waiting until %s: %v", p.cmd.Path, p.cmd.ProcessState, what, err)
		}
		return err
	})
}

// AwaitOutput waits until the process has printed text.
func (p *Process) AwaitOutput(text string) {
	p.t.Helper()
	p.Await(fmt.Sprintf("it prints %q", text), func() error {
		if !strings.Contains(p.Output(), text) {
			return fmt.Errorf("%s has not", filepath.Base(p.cmd.Path))
		}
		return nil
	})
}

func lastLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
