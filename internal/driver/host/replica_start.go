//go:build linux

package host

import (
	"errors"
	"io/fs"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver/host/internal/allocator"
	"github.com/regent-cp/regent/internal/driver/host/internal/cgroup"
	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
	"github.com/regent-cp/regent/internal/driver/host/internal/process"
	"github.com/regent-cp/regent/internal/driver/host/internal/sandbox"
	"github.com/regent-cp/regent/model"
)

// start prepares the replica's environment, and starts its setup if that is pending, or else its command.
func (r *replica) start() (p *process.Handle, err error) {
	w := r.workload()
	// The steps that may be slow run before a launch slot is acquired.
	if err := r.volumes.VerifyDirectories(w, r.index); err != nil {
		return nil, err
	}
	if err := r.volumes.ChownDirectories(w, r.index); err != nil {
		return nil, err
	}
	if err := filesystem.IgnoreNotExist(filesystem.ChownRecursive(filepath.Join(r.dir, homeDirName), r.volumes.UID())); err != nil {
		return nil, err
	}
	r.state.Bind = r.host.cfg.bindAddress()
	for _, port := range r.ports {
		// An unrelated process on the port would pass the probe, and receive the replica's clients.
		if err := allocator.WaitForFreePort(r.ctx, netip.MustParseAddr(r.state.Bind), port); err != nil {
			return nil, err
		}
	}
	err = r.host.withLaunchSlot(r.ctx, func() (err error) {
		if err := r.prepareFiles(w); err != nil {
			return err
		}
		if err := r.prepareProcessSet(w); err != nil {
			return err
		}
		p, err = r.startMainProcess(w)
		return err
	})
	return p, err
}

// newLauncher returns a launcher for the replica's current spec and process set.
func (r *replica) newLauncher() launcher {
	return launcher{
		host: &r.host.hostInfo, spec: r.spec.Load(), index: r.index, dir: r.dir,
		volumes: r.volumes, ports: r.ports, bind: r.state.Bind, processes: r.state.Processes,
	}
}

// prepareFiles creates the replica's directories on its first start, and writes w's files on every start.
func (r *replica) prepareFiles(w *model.Workload) error {
	if !r.directoriesCreated {
		if err := r.createDirectories(w); err != nil {
			return err
		}
		r.directoriesCreated = true
	}
	l := r.newLauncher()
	for name, text := range w.Files {
		content, mode := l.expandText(text), fs.FileMode(0o600)
		if strings.HasPrefix(content, "#!") {
			mode = 0o700
		}
		if err := filesystem.WriteFile(filepath.Join(r.dir, filesDirName, name), content, mode, r.volumes.UID()); err != nil {
			return err
		}
	}
	return nil
}

// createDirectories leaves the daemon as the owner of r.dir and its files directory,
// so that the replica cannot create a symlink where the daemon writes.
func (r *replica) createDirectories(w *model.Workload) error {
	uid, home := r.volumes.UID(), filepath.Join(r.dir, homeDirName)
	dirs := []string{filepath.Dir(r.dir), r.dir}
	if len(w.Files) > 0 {
		dirs = append(dirs, filepath.Join(r.dir, filesDirName))
	}
	for _, dir := range dirs {
		if err := filesystem.CreateDirectory(dir, filesystem.ModeTraverseOnly); err != nil {
			return err
		}
	}
	for _, dir := range []string{home, filepath.Join(r.dir, tempDirName)} {
		if err := errors.Join(filesystem.CreateDirectory(dir, filesystem.ModeOwnerOnly), filesystem.ChownRecursive(dir, uid)); err != nil {
			return err
		}
	}
	if uid == 0 {
		return nil
	}
	return sandbox.WritePasswd(r.dir, uid, home)
}

// expectedCgroup returns a replica's cgroup in this daemon's tree. It is zero if the daemon has no cgroups.
func (h *Host) expectedCgroup(key allocator.ReplicaKey) cgroup.Group {
	return h.cgroups.Root.Child(key.DeploymentID + "-" + strconv.Itoa(key.Index))
}

// computeProcessSet returns the set in which this daemon starts a replica's processes.
func (h *Host) computeProcessSet(key allocator.ReplicaKey) (process.Set, error) {
	if group := h.expectedCgroup(key); !group.IsZero() {
		return process.Set{Cgroup: group}, nil
	}
	id, err := process.NewTrackingID(h.dir.replicaDir(key.DeploymentID, key.Index))
	return process.Set{TrackingID: id}, err
}

// prepareProcessSet creates the replica's cgroup and sets its limits, or without cgroups sets its tracking ID.
func (r *replica) prepareProcessSet(w *model.Workload) error {
	set, err := r.host.computeProcessSet(r.deployment.replicaKey(r.index))
	if err != nil {
		return err
	}
	if r.state.Processes.Cgroup != set.Cgroup { // This is the first start, or the daemon's cgroup has changed.
		if err := r.host.cgroups.Remove(r.state.Processes.Cgroup); err != nil {
			return err
		}
	}
	if r.state.Processes = set; set.Cgroup.IsZero() {
		return nil
	}
	if err := r.host.cgroups.Ensure(set.Cgroup, w.Resources); err != nil {
		return err
	}
	return r.setStartupCPUCap()
}

// startMainProcess starts setup or the command, which runs only after its PID is in run.json.
func (r *replica) startMainProcess(w *model.Workload) (*process.Handle, error) {
	args := w.Command
	if r.state.InSetup = len(w.Setup) > 0 && !r.state.SetupDone; r.state.InSetup {
		args = w.Setup
	}
	output, err := r.logFile.OpenForAppend(r.volumes.UID())
	if err != nil {
		return nil, err
	}
	defer output.Close()
	r.state.OOMKillBaseline = r.state.Processes.Cgroup.CountOOMKills()
	if r.state.HasMountNamespace = r.host.sandbox != nil && r.host.sandbox.CanMount; r.state.HasMountNamespace {
		r.passwdVersions = r.host.sandbox.ReadPasswdVersions()
	}
	return r.newLauncher().launch(launchRequest{
		args: args, stdio: process.Stdio{Stdout: output, Stderr: output},
		recordMainPID: func(pid int) (err error) {
			r.state.BootID, r.state.PID = r.host.bootID, pid
			if r.state.StartTime, err = process.ReadStartTime(pid); err != nil {
				return err
			}
			return r.saveState()
		},
	})
}

// remountPasswd mounts the replica's passwd and group files again if the machine's have been replaced.
func (r *replica) remountPasswd() {
	s := r.host.sandbox
	if s == nil || !r.state.HasMountNamespace {
		return
	}
	if versions := s.ReadPasswdVersions(); versions != r.passwdVersions {
		r.passwdVersions = versions
		if err := s.RemountPasswd(r.process, r.dir); err != nil && !r.process.HasExited() {
			r.newLogger().Warn("remounting a replica's passwd and group files failed", zap.Int("pid", r.process.PID()), zap.Error(err))
		}
	}
}

// cleanUpReplica removes a stopped replica's cgroup and temporary files. It keeps the log and the home directory.
func (h *Host) cleanUpReplica(key allocator.ReplicaKey, recordedGroup cgroup.Group) error {
	return h.withLaunchSlot(h.ctx, func() error {
		err := h.cgroups.Remove(recordedGroup)
		// A daemon that was killed may have created a cgroup and not recorded it.
		if group := h.expectedCgroup(key); group != recordedGroup {
			err = errors.Join(err, h.cgroups.Remove(group))
		}
		for _, name := range []string{filesDirName, tempDirName, replicaStateFile} {
			err = errors.Join(err, h.trash.discard(h.ctx, filepath.Join(h.dir.replicaDir(key.DeploymentID, key.Index), name)))
		}
		return err
	})
}
