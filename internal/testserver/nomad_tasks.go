package testserver

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// Pids lists the agent, its helper processes and its tasks.
func (n *Nomad) Pids() []int {
	var pids []int
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	for _, link := range links {
		process := filepath.Dir(link)
		if cwd, err := os.Readlink(link); err == nil && (strings.HasPrefix(cwd+"/", n.directory+"/") || n.isExecTask(process)) {
			pid, _ := strconv.Atoi(filepath.Base(process))
			pids = append(pids, pid)
		}
	}
	return pids
}

// isExecTask reports whether the root of process, a directory in /proc, is a task directory of this agent.
func (n *Nomad) isExecTask(process string) bool {
	if !n.settings.Exec {
		return false
	}
	root, err := os.Stat(filepath.Join(process, "root"))
	taskDirectories, _ := filepath.Glob(filepath.Join(n.settings.DataDir, "alloc", "*", "*"))
	return err == nil && slices.ContainsFunc(taskDirectories, func(directory string) bool {
		info, err := os.Stat(directory)
		return err == nil && os.SameFile(root, info)
	})
}

// endTasksWithTest removes what outlives an agent: tasks and, as root, their mounts and cgroups.
func (n *Nomad) endTasksWithTest() {
	// All agents share the parent cgroups. Each test holds a shared lock on the
	// program, and the last one to end removes them.
	lock := flock.New(n.program, flock.SetFlag(os.O_RDONLY))
	require.NoError(n.t, lock.RLock())
	n.t.Cleanup(func() {
		defer lock.Close()
		WaitUntilNoError(n.t, "Nomad's tasks have ended", func() error {
			pids := n.Pids()
			for _, pid := range pids {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
			if len(pids) > 0 {
				return fmt.Errorf("%v still run", pids)
			}
			return nil
		})
		n.unmount()
		require.NoError(n.t, lock.Unlock())
		isLast, err := lock.TryLock()
		require.NoError(n.t, err)
		n.removeCgroups(isLast)
	})
}

func (n *Nomad) unmount() {
	mounts, _ := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(mounts)) {
		if point := strings.Fields(line)[1]; strings.HasPrefix(point, n.directory+"/") {
			require.NoError(n.t, syscall.Unmount(point, 0))
		}
	}
}

// removeCgroups removes those of this agent's allocations, and with all also
// the parents. The kernel refuses to remove a cgroup that is in use.
func (n *Nomad) removeCgroups(all bool) {
	v1, _ := filepath.Glob("/sys/fs/cgroup/*/nomad")
	var cgroups []string
	for _, root := range append(v1, "/sys/fs/cgroup/nomad.slice") {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				allocation, _, _ := strings.Cut(entry.Name(), ".")
				if _, err := os.Stat(filepath.Join(n.settings.DataDir, "alloc", allocation)); all || err == nil {
					cgroups = append(cgroups, path)
				}
			}
			return nil
		})
	}
	for _, path := range slices.Backward(cgroups) {
		_ = os.Remove(path)
	}
}
