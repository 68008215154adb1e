//go:build linux

package sandbox

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
	"github.com/regent-cp/regent/internal/driver/host/internal/process"
)

// UserName is the user and group name of a replica that has its own uid.
const UserName = "regent"

// passwdFiles are the files in /etc of which a replica has its own version.
var passwdFiles = [...]string{"passwd", "group"}

// WritePasswd writes passwd and group files with an entry for uid to replicaDir.
func WritePasswd(replicaDir string, uid int, home string) error {
	for file, content := range map[string]string{
		"passwd": fmt.Sprintf("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n%s:x:%d:%[2]d::%s:/bin/sh\n", UserName, uid, home),
		"group":  fmt.Sprintf("root:x:0:\nnogroup:x:65534:\n%s:x:%d:\n", UserName, uid),
	} {
		path := filepath.Join(replicaDir, file)
		if isUpToDate(path, content, 0o644) { // The slot's previous replica wrote it.
			continue
		}
		if err := filesystem.WriteFile(path, content, 0o644, 0); err != nil {
			return err
		}
	}
	return nil
}

func isUpToDate(path, content string, mode fs.FileMode) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode() != mode {
		return false
	}
	data, err := os.ReadFile(path)
	return err == nil && string(data) == content
}

// mountPasswd bind-mounts a replica's passwdFiles over the machine's, unless they are
// already mounted. The calling thread must be in the replica's mount namespace.
func (s *Sandbox) mountPasswd(replicaDir string) error {
	for _, name := range passwdFiles {
		source, target := filepath.Join(replicaDir, name), filepath.Join(s.EtcDir, name)
		if readFileVersion(source) == readFileVersion(target) {
			continue
		}
		if err := filesystem.IgnoreNotExist(unix.Mount(source, target, "", unix.MS_BIND, "")); err != nil {
			return fmt.Errorf("mount %s: %w", target, err)
		}
	}
	return nil
}

// fileVersion changes when a file is replaced, even if its inode number is reused.
type fileVersion struct {
	device, inode uint64
	ctime         unix.Timespec
}

// readFileVersion returns the zero value for a missing file.
func readFileVersion(path string) fileVersion {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat)
	return fileVersion{stat.Dev, stat.Ino, stat.Ctim}
}

// PasswdVersions changes when the machine's passwd or group file is replaced, as by
// useradd. Linux then removes the mounts on that file from every namespace.
type PasswdVersions [len(passwdFiles)]fileVersion

// ReadPasswdVersions returns the current versions of the machine's files.
func (s *Sandbox) ReadPasswdVersions() (versions PasswdVersions) {
	for i, name := range passwdFiles {
		versions[i] = readFileVersion(filepath.Join(s.EtcDir, name))
	}
	return versions
}

// RemountPasswd mounts the replica's files again in the namespace that the daemon created for p.
func (s *Sandbox) RemountPasswd(p *process.Handle, replicaDir string) error {
	return runInMountNamespace(p, func() error { return s.mountPasswd(replicaDir) })
}
