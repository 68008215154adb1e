//go:build linux

package process

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Stdio holds a program's standard streams. A nil file means /dev/null. The caller closes the files.
type Stdio struct{ Stdin, Stdout, Stderr *os.File }

// Command is a program to start, in a new session, as a member of a Set.
type Command struct {
	// Args starts with the program's absolute path.
	Args []string
	Env  map[string]string
	Dir  string
	Stdio
	// UID is the program's uid and gid. 0 means the daemon's.
	UID int
	Set Set
	// SetIsEmpty is true if Set has no process yet.
	SetIsEmpty bool
	// PrepareThread, if not nil, runs on the dedicated thread from which the process is forked.
	PrepareThread func() error
	// RecordPID, if not nil, is called before the program runs. If it fails, the program never runs.
	RecordPID func(pid int) error
	// ShimPath is a path of this binary that the process can execute.
	ShimPath string
}

// Start starts the program. The caller must reap or release the handle.
func (c Command) Start() (*Handle, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	requestReader, requestWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer requestReader.Close()
	defer requestWriter.Close()
	fds := []uintptr{requestReader.Fd(), cmp.Or(c.Stdout, null).Fd(), cmp.Or(c.Stderr, null).Fd(), programStdinFD: cmp.Or(c.Stdin, null).Fd()}
	if c.Set.Cgroup.Unified == "" {
		for _, dir := range c.Set.Cgroup.Directories() {
			tasks, err := os.OpenFile(filepath.Join(dir, "tasks"), os.O_WRONLY, 0)
			if err != nil {
				return nil, err
			}
			defer tasks.Close()
			fds = append(fds, tasks.Fd())
		}
	}
	request := execRequest{Args: c.Args, Env: c.Env, TrackingID: c.Set.TrackingID, TasksFDCount: len(fds) - firstTasksFD}
	shimPath, shimArgs, encoded := shellPath, []string{"sh", "-s"}, request.buildScript()
	if !request.canUseShell() {
		shimPath, shimArgs = c.ShimPath, []string{shimName}
		encoded, _ = json.Marshal(request) // Strings and numbers always encode.
	}
	h, err := c.forkShim(shimPath, shimArgs, fds)
	if err != nil {
		return nil, err
	}
	requestReader.Close() // The write then fails, rather than blocks, if the shim has exited.
	if c.RecordPID != nil {
		err = c.RecordPID(h.pid)
	}
	if err == nil {
		_, err = requestWriter.Write(encoded)
	}
	if err != nil {
		h.KillAndReap(context.Background())
		return nil, err
	}
	return h, nil
}

func (c Command) forkShim(path string, args []string, fds []uintptr) (*Handle, error) {
	pid, pidfd := 0, -1
	attr := &syscall.ProcAttr{Dir: c.Dir, Files: fds, Sys: &syscall.SysProcAttr{Setsid: true, PidFD: &pidfd}}
	if c.UID != 0 {
		attr.Sys.Credential = &syscall.Credential{Uid: uint32(c.UID), Gid: uint32(c.UID)}
	}
	group := c.Set.Cgroup
	// CLONE_INTO_CGROUP is fastest, but blocks the daemon's garbage collector until the
	// child has run. In a cgroup that other processes have throttled, that can take seconds.
	if group.Unified != "" && c.SetIsEmpty {
		dir, err := os.Open(group.Unified)
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(dir.Fd())
	}
	fork := func() (err error) {
		pid, err = syscall.ForkExec(path, args, attr)
		// CLONE_INTO_CGROUP is unavailable before Linux 5.7, and in some containers.
		if attr.Sys.UseCgroupFD && (errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.E2BIG)) {
			attr.Sys.UseCgroupFD = false
			pid, err = syscall.ForkExec(path, args, attr)
		}
		return err
	}
	var err error
	if c.PrepareThread == nil {
		err = fork()
	} else {
		err = RunOnDedicatedThread(c.PrepareThread, fork)
	}
	if err != nil {
		return nil, fmt.Errorf("start a process in %s: %w", c.Dir, err)
	}
	h := newHandle(pid, pidfd)
	if group.Unified != "" && !attr.Sys.UseCgroupFD {
		if err := group.AddProcess(pid); err != nil {
			h.KillAndReap(context.Background())
			return nil, err
		}
	}
	return h, nil
}

// RunOnDedicatedThread runs the steps, up to the first error, on an OS thread that
// exits afterwards. They may therefore change the thread irreversibly.
func RunOnDedicatedThread(steps ...func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() { // The main thread never exits. While it is locked, the nested call gets another.
			done <- RunOnDedicatedThread(steps...)
			runtime.UnlockOSThread()
			return
		}
		for _, step := range steps {
			if err := step(); err != nil {
				done <- err
				return
			}
		}
		done <- nil
	}()
	return <-done
}
