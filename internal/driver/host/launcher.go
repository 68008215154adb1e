//go:build linux

package host

import (
	"os/user"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/host/internal/process"
	"github.com/regent-cp/regent/internal/driver/host/internal/sandbox"
	"github.com/regent-cp/regent/internal/driver/host/internal/volume"
	"github.com/regent-cp/regent/model"
)

// The subdirectories of a replica's directory.
const (
	homeDirName  = "home"
	tempDirName  = "tmp"
	filesDirName = "files"
)

var lookUpDaemonUser = sync.OnceValue(func() string {
	if u, err := user.Current(); err == nil {
		return u.Username
	}
	return sandbox.UserName
})

// launcher starts every process of a replica (its command, its setup and its check commands)
// with the replica's user, environment, files, volumes and limits. It is immutable and
// shares no mutable state with the supervisor, so any goroutine may use it.
type launcher struct {
	host      *hostInfo
	spec      *driver.Deployment
	index     int
	dir       string
	volumes   *volume.Set
	ports     map[string]int
	bind      string
	processes process.Set
}

// launchRequest holds what differs between the processes of one replica.
type launchRequest struct {
	args  []model.Text
	stdio process.Stdio
	// recordMainPID is set only for the main process, which starts when the replica has no
	// other. It is called before the program runs. If it fails, the program never runs.
	recordMainPID func(pid int) error
}

// launch starts a process. The caller must hold a launch slot, and reap or release the handle.
func (l launcher) launch(request launchRequest) (*process.Handle, error) {
	w := l.spec.Workload
	env, path := l.buildEnv()
	c := process.Command{
		Env: env, Dir: filepath.Join(l.dir, homeDirName), Stdio: request.stdio, UID: l.volumes.UID(), Set: l.processes,
		SetIsEmpty: request.recordMainPID != nil, RecordPID: request.recordMainPID, ShimPath: l.host.dir.binaryFile(),
	}
	mounts := sandbox.MountSpec{ReplicaDir: l.dir, Volumes: l.volumes.ListReplicaPaths(w, l.index)}
	for _, requirement := range w.Requires {
		program := path.findRequiredProgram(requirement, c.Dir)
		if program == "" {
			return nil, newProgramNotFoundError(requirement.Program, requirement.Hint, l.host.nodeName)
		}
		mounts.Programs = append(mounts.Programs, program)
	}
	for _, arg := range request.args {
		c.Args = append(c.Args, l.expandText(arg))
	}
	program := path.findProgram(c.Args[0], c.Dir)
	if program == "" {
		return nil, newProgramNotFoundError(c.Args[0], "", l.host.nodeName)
	}
	c.Args[0], mounts.Programs = program, append(mounts.Programs, program)
	if l.host.sandbox != nil {
		c.PrepareThread = func() error { return l.host.sandbox.SetUpThread(mounts) }
	}
	return c.Start()
}

// buildEnv returns the replica's environment variables, and the directories in their PATH.
func (l launcher) buildEnv() (map[string]string, searchPath) {
	env := map[string]string{
		"HOME": filepath.Join(l.dir, homeDirName), "TMPDIR": filepath.Join(l.dir, tempDirName), "USER": sandbox.UserName, "LANG": "C.UTF-8",
	}
	if l.volumes.UID() == 0 {
		env["USER"] = lookUpDaemonUser()
	}
	for name, text := range l.spec.Workload.Env {
		env[name] = l.expandText(text)
	}
	path := l.host.searchPath.withPrefix(env["PATH"])
	env["PATH"] = path.String()
	return env, path
}

func (l launcher) expandText(text model.Text) string { return text.Expand(l.resolveReference) }

func (l launcher) resolveReference(p model.Part) string {
	switch p.Ref {
	case model.RefPort:
		return strconv.Itoa(l.ports[p.Name])
	case model.RefVolume:
		return l.volumes.ReplicaPath(p.Name, l.spec.Workload.Volumes[p.Name].Class, l.index)
	case model.RefFile:
		return filepath.Join(l.dir, filesDirName, p.Name)
	case model.RefSecret:
		return l.spec.Secrets[p.Name]
	case model.RefBind:
		return l.bind
	case model.RefReplica:
		return strconv.Itoa(l.index)
	}
	return "" // The other references occur only in outputs.
}
