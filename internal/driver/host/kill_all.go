//go:build linux

package host

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/regent-cp/regent/internal/driver/host/internal/cgroup"
	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
	"github.com/regent-cp/regent/internal/driver/host/internal/process"
	"github.com/regent-cp/regent/internal/driver/host/internal/statefile"
)

// KillAll simulates a power loss: it kills every process and removes every cgroup of a
// host's replicas. It keeps the data directory, from which the next daemon starts
// them again. The directory's daemon must have exited.
func KillAll(dir string) error {
	dataDir := dataDirectory(dir)
	var state hostState
	if err := statefile.Read(dataDir.hostFile(), &state); err != nil {
		return filesystem.IgnoreNotExist(err)
	}
	lock, err := dataDir.acquireLock()
	if err != nil {
		return err
	}
	defer lock.Close()
	bootID, err := process.ReadBootID()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var tree cgroup.Tree
	stateFiles, err := fs.Glob(os.DirFS(dir), "replicas/*/*/"+replicaStateFile)
	for _, name := range stateFiles {
		var s replicaState
		if statefile.Read(dataDir.join(name), &s) == nil && s.BootID == bootID {
			err = errors.Join(err, s.killProcesses(ctx), tree.Remove(s.Processes.Cgroup))
			s.BootID = ""
			err = errors.Join(err, statefile.WriteNoSync(dataDir.join(name), &s))
		}
	}
	// A daemon that was killed may have created cgroups and not recorded them.
	for _, group := range state.CgroupRoot.ListChildren() {
		err = errors.Join(err, process.Set{Cgroup: group}.Kill(ctx), tree.Remove(group))
	}
	return errors.Join(err, state.CgroupRoot.Remove())
}

func (s *replicaState) killProcesses(ctx context.Context) error {
	if s.PID != 0 {
		p, err := process.Find(s.PID, s.StartTime)
		if err != nil {
			return err
		}
		if p != nil {
			p.KillAndReap(ctx)
		}
	}
	return s.Processes.Kill(ctx)
}
