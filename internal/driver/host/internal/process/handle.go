//go:build linux

// Package process starts, tracks, measures and kills Linux processes and their descendants.
package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Handle refers to one process by pidfd. PID reuse cannot redirect it, and
// waiting on it blocks no OS thread.
type Handle struct {
	pid   int
	pidfd *os.File
}

// CheckPidfdSupport returns an error if the kernel has no pidfds.
func CheckPidfdSupport() error {
	fd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return fmt.Errorf("the host driver requires pidfds (Linux 5.4 or later): %w", err)
	}
	return unix.Close(fd)
}

// ReadBootID returns the ID of the current boot, within which a PID and a start time identify a process.
func ReadBootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

func newHandle(pid, pidfd int) *Handle {
	_ = unix.SetNonblock(pidfd, true) // It cannot fail on an open descriptor. os.NewFile then uses the runtime's poller.
	return &Handle{pid: pid, pidfd: os.NewFile(uintptr(pidfd), "pidfd")}
}

// Find returns the process with that PID and start time, or nil if there is none.
// It reads the start time after opening the pidfd, which proves that both refer to one process.
func Find(pid int, startTime uint64) (*Handle, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) { // The last two: pid is now a thread ID.
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("open a pidfd for pid %d: %w", pid, err)
	}
	h := newHandle(pid, fd)
	actual, err := ReadStartTime(pid)
	if err == nil && actual == startTime {
		return h, nil
	}
	defer h.Release()
	if err != nil && !h.HasExited() {
		return nil, err
	}
	return nil, nil
}

// ReadStartTime returns when a process started, in clock ticks since boot.
func ReadStartTime(pid int) (uint64, error) {
	stat, err := readStat(pid)
	return stat.Starttime, err
}

// IsRunning reports whether a process exists and is not a zombie.
func IsRunning(pid int) bool {
	stat, err := readStat(pid)
	return err == nil && (stat.State != "Z" || stat.NumThreads > 1)
}

func readStat(pid int) (procfs.ProcStat, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return proc.Stat()
}

// PID returns the process's ID.
func (h *Handle) PID() int { return h.pid }

// withPidfd passes the pidfd to call. os.File.Fd would switch it to blocking mode.
func (h *Handle) withPidfd(call func(fd int)) {
	if conn, err := h.pidfd.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { call(int(fd)) }) // It fails only after Release.
	}
}

// Signal sends a signal to the process, unless it has exited.
func (h *Handle) Signal(sig unix.Signal) {
	h.withPidfd(func(fd int) { _ = unix.PidfdSendSignal(fd, sig, nil, 0) })
}

// HasExited reports whether the process has exited. It does not block.
func (h *Handle) HasExited() (exited bool) {
	h.withPidfd(func(fd int) { exited = isReadable(uintptr(fd)) })
	return exited
}

func isReadable(fd uintptr) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// Wait blocks until the process exits or ctx ends, and reports whether the process exited.
func (h *Handle) Wait(ctx context.Context) bool {
	conn, err := h.pidfd.SyscallConn()
	if err != nil {
		return false
	}
	_ = h.pidfd.SetReadDeadline(time.Time{})
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = h.pidfd.SetReadDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	err = conn.Read(isReadable)
	if !stop() {
		<-interrupted
	}
	return err == nil
}

// ExitStatus describes how a process exited. Only its parent can know that.
type ExitStatus struct {
	Known bool
	// WaitStatus is valid if Known is true.
	WaitStatus unix.WaitStatus
}

// Success reports whether the process is known to have exited with status 0.
func (s ExitStatus) Success() bool {
	return s.Known && s.WaitStatus.Exited() && s.WaitStatus.ExitStatus() == 0
}

func (s ExitStatus) String() string {
	switch {
	case !s.Known:
		return "exited (an earlier daemon started it, so the status is unknown)"
	case s.WaitStatus.Signaled():
		return "was killed by " + unix.SignalName(s.WaitStatus.Signal())
	}
	return fmt.Sprintf("exited with status %d", s.WaitStatus.ExitStatus())
}

// Reap returns the status of a process that has exited, and releases the handle.
func (h *Handle) Reap() (status ExitStatus) {
	defer h.Release()
	h.withPidfd(func(fd int) {
		// waitid on the pidfd proves that the PID still belongs to a child of this process.
		var info unix.Siginfo
		if unix.Waitid(unix.P_PIDFD, fd, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil {
			pid, _ := unix.Wait4(h.pid, &status.WaitStatus, unix.WNOHANG, nil)
			status.Known = pid == h.pid
		}
	})
	return status
}

// Release closes the handle and leaves the process running.
func (h *Handle) Release() { h.pidfd.Close() }

// KillAndReap kills the process, waits until it exits or ctx ends, and reaps it.
func (h *Handle) KillAndReap(ctx context.Context) ExitStatus {
	h.Signal(unix.SIGKILL)
	h.Wait(ctx)
	return h.Reap()
}

// WaitAndKillGroup waits until a process that Command.Start returned exits or ctx
// ends, then kills its process group and reaps it. exited is false if ctx ended first.
func (h *Handle) WaitAndKillGroup(ctx context.Context) (status ExitStatus, exited bool) {
	exited = h.Wait(ctx)
	_ = unix.Kill(-h.pid, unix.SIGKILL) // The group ID cannot be reused before the process is reaped.
	return h.KillAndReap(context.Background()), exited
}
