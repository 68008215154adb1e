//go:build linux

package process

import (
	"context"
	"os"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/regent-cp/regent/internal/clock"
)

// zombieSet holds the start time, by PID, of this process's children that have exited.
type zombieSet map[int]uint64

// RunReaper reaps orphans until ctx ends, for a daemon that is PID 1 of a container.
// Replicas' orphans are reparented to it, and count against pids.max until they are reaped.
func RunReaper(ctx context.Context) {
	for zombies := (zombieSet{}); clock.Sleep(ctx, time.Second); {
		zombies = reapZombies(zombies)
	}
}

// reapZombies reaps the zombies that are also in previous, and returns the others. Code
// that starts a child reaps it immediately, so a zombie that is seen twice is an orphan.
func reapZombies(previous zombieSet) zombieSet {
	var info unix.Siginfo
	if unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != nil || info.Signo == 0 {
		return nil
	}
	procs, _ := procfs.AllProcs() // The next call retries.
	current := zombieSet{}
	for _, proc := range procs {
		stat, err := proc.Stat()
		switch {
		case err != nil || stat.State != "Z" || stat.PPID != os.Getpid():
		case previous[proc.PID] == stat.Starttime:
			_, _ = unix.Wait4(proc.PID, nil, unix.WNOHANG, nil)
		default:
			current[proc.PID] = stat.Starttime
		}
	}
	return current
}
