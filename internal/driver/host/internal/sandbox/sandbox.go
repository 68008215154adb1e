//go:build linux

// Package sandbox builds the mount namespace and passwd entry of a replica whose daemon is root.
//
// Paths are the same inside and outside the namespace. A directory that the
// replica's uid cannot traverse is masked with an empty tmpfs, into which only
// what the replica needs is bind-mounted. Nothing changes outside the namespace.
package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
	"github.com/regent-cp/regent/internal/driver/host/internal/process"
)

// Sandbox holds the settings that all replicas of a host share.
type Sandbox struct {
	// DataDir is the host's data directory. It is always masked, so that replicas cannot list it.
	DataDir string
	// BinDir is the directory in DataDir that every replica can read.
	BinDir string
	// SearchPath is the host's whole program search path, and ConfiguredPath the part of it that the administrator set.
	SearchPath, ConfiguredPath []string
	// EtcDir contains the machine's passwd and group files.
	EtcDir string
	// IsReplicaUID reports whether a uid is allocated to a replica.
	IsReplicaUID func(uid int) bool
	// CanMount is false if CheckMountSupport fails, as in most containers.
	CanMount bool
}

// CheckMountSupport returns an error if the daemon may not create mount namespaces.
func CheckMountSupport() error { return process.RunOnDedicatedThread(unshareMounts) }

func unshareMounts() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
}

// MountSpec lists the paths that one replica must be able to access.
type MountSpec struct {
	// ReplicaDir contains the files that WritePasswd wrote.
	ReplicaDir string
	Volumes    []string
	// Programs are the paths of the programs that the workload names.
	Programs []string
}

// SetUpThread sets no_new_privs on the calling thread and moves it to a new
// mount namespace, both of which the processes that it forks inherit.
func (s *Sandbox) SetUpThread(spec MountSpec) error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if !s.CanMount {
		if dirs := s.listUntraversableParents(spec.ReplicaDir); len(dirs) > 0 {
			return fmt.Errorf("replicas cannot traverse the path to the data directory, and the daemon may not mount: "+
				"run it as an unprivileged user, grant it CAP_SYS_ADMIN, or chmod o+x %s", strings.Join(dirs, " "))
		}
		return nil
	}
	if err := unshareMounts(); err != nil {
		return err
	}
	unix.Umask(0) // After unshare, the umask belongs to this thread alone.
	// All sources are opened before any directory is masked.
	var sources []mountSource
	defer func() {
		for _, source := range sources {
			unix.Close(source.fd)
		}
	}()
	for _, path := range append([]string{spec.ReplicaDir, s.BinDir}, spec.Volumes...) {
		source, err := openMountSource(path)
		if err != nil {
			return err
		}
		sources = append(sources, source)
	}
	requiredCount := len(sources)
	sources = append(sources, s.openPrograms(spec.Programs)...)
	tmpfsDirs := map[string]bool{}
	for i, source := range sources {
		if err := s.bindMount(source, sources, tmpfsDirs); err != nil && i < requiredCount {
			return fmt.Errorf("mount %s: %w", source.path, err)
		}
	}
	if err := s.mountPasswd(spec.ReplicaDir); err != nil {
		return err
	}
	// This hides other users' processes, if the kernel (5.8) and the container allow it.
	_ = unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "hidepid=invisible")
	return nil
}

// mountSource is an open file or directory that must stay accessible.
type mountSource struct {
	path string
	fd   int
	stat unix.Stat_t
}

func openMountSource(path string) (source mountSource, err error) {
	source.path = path
	if source.fd, err = unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
		return source, fmt.Errorf("open %s: %w", path, err)
	}
	if err = unix.Fstat(source.fd, &source.stat); err != nil {
		unix.Close(source.fd)
	}
	return source, err
}

// openPrograms opens the programs and search path directories that a replica could
// not otherwise access. Only the search path, which the administrator sets, exposes
// whole directories. A workload can expose only single files that every user may execute.
func (s *Sandbox) openPrograms(programs []string) (sources []mountSource) {
	var dirs, files []string
	for _, dir := range s.ConfiguredPath {
		dirs = append(dirs, s.listInstallationPaths(dir)...)
	}
	for _, program := range programs {
		target, err := filepath.EvalSymlinks(program)
		// A symlink that a replica created must not determine what is mounted.
		if err != nil || strings.HasPrefix(target, s.DataDir+"/") || !s.isTrusted(program) {
			continue
		}
		if slices.Contains(s.SearchPath, filepath.Dir(program)) && target != program {
			dirs = append(dirs, s.listInstallationPaths(filepath.Dir(target))...)
		}
		files = append(files, target, program)
	}
	for i, path := range append(dirs, files...) {
		if s.isAccessible(path) || !s.isTrusted(path) {
			continue
		}
		source, err := openMountSource(path)
		if err != nil {
			continue
		}
		isExecutable := source.stat.Mode&unix.S_IFMT == unix.S_IFREG && source.stat.Mode&unix.S_IXOTH != 0
		if i >= len(dirs) && !isExecutable {
			unix.Close(source.fd)
			continue
		}
		sources = append(sources, source)
	}
	return sources
}

// isTrusted reports whether no replica can change what path resolves to. Root
// must not mount or create anything at a path that a replica can redirect.
func (s *Sandbox) isTrusted(path string) bool {
	for _, prefix := range append(listParents(path), path) {
		info, err := os.Lstat(prefix)
		if err != nil || s.IsReplicaUID(filesystem.Owner(info)) || info.IsDir() && info.Mode()&(0o002|os.ModeSticky) == 0o002 {
			return false
		}
	}
	return true
}

// listInstallationPaths returns a directory of programs and the siblings from
// which they load libraries, or nil if replicas can already access it.
func (s *Sandbox) listInstallationPaths(dir string) (paths []string) {
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil || s.isAccessible(dir) && s.isAccessible(resolved) {
		return nil
	}
	for _, dir := range slices.Compact([]string{resolved, dir}) {
		paths = append(paths, dir)
		if name := filepath.Base(dir); name == "bin" || name == "sbin" {
			for _, sibling := range []string{"bin", "lib", "lib64", "libexec", "share", "pyvenv.cfg"} {
				paths = append(paths, filepath.Join(dir, "..", sibling))
			}
		}
	}
	return paths
}

func (s *Sandbox) isAccessible(path string) bool { return len(s.listUntraversableParents(path)) == 0 }

// listUntraversableParents returns the ancestors of path that replicas cannot traverse.
func (s *Sandbox) listUntraversableParents(path string) []string {
	return slices.DeleteFunc(listParents(path), func(dir string) bool {
		info, err := os.Stat(dir)
		return err != nil || !s.isUntraversable(dir, info)
	})
}

func (s *Sandbox) isUntraversable(dir string, info os.FileInfo) bool {
	return info.Mode()&0o001 == 0 || s.CanMount && dir == s.DataDir
}

// bindMount makes source accessible at its own path. It creates mount points only in
// tmpfsDirs, which holds each masking tmpfs and the directories created in one.
func (s *Sandbox) bindMount(source mountSource, allSources []mountSource, tmpfsDirs map[string]bool) error {
	for _, dir := range listParents(source.path) {
		if tmpfsDirs[dir] {
			continue
		}
		info, err := os.Stat(dir)
		switch {
		case err != nil && tmpfsDirs[filepath.Dir(dir)]:
			err = unix.Mkdir(dir, 0o755)
		case err == nil && s.isUntraversable(dir, info):
			err = maskDirectory(dir, allSources)
		case err == nil:
			continue
		}
		if err != nil {
			return err
		}
		tmpfsDirs[dir] = true
	}
	if tmpfsDirs[source.path] || !tmpfsDirs[filepath.Dir(source.path)] {
		return nil
	}
	var err error
	if source.stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		err = unix.Mkdir(source.path, 0o755)
	} else {
		err = unix.Mknod(source.path, unix.S_IFREG|0o644, 0)
	}
	if os.IsExist(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return unix.Mount("/proc/self/fd/"+strconv.Itoa(source.fd), source.path, "", unix.MS_BIND|unix.MS_REC, "")
}

// listParents returns the ancestors of a clean, absolute path, outermost first and without "/".
func listParents(path string) (dirs []string) {
	for i := 1; i < len(path); i++ {
		if path[i] == '/' {
			dirs = append(dirs, path[:i])
		}
	}
	return dirs
}
