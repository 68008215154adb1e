//go:build linux

package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/gofrs/flock"

	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
)

// dataDirectory is the absolute, symlink-free path of a host's data directory:
//
//	host.json             the format version, and each cluster's epoch
//	paused.json           the clusters whose updates are paused, if any
//	deployments/ID.json   the expected and current workloads, with their secrets
//	storage/STORAGE.json  the volumes that have been created
//	replicas/ID/INDEX/    a replica's run.json, log, files, home and tmp
//	volumes/, shared/     the volumes' data
//	trash/                the replicas' directories that are being deleted
//	bin/regent            a copy of the daemon, which replicas can run
type dataDirectory string

// lockTimeout covers the time for which a killed daemon's child can hold the lock, between fork and exec.
const lockTimeout = 2 * time.Second

func (d dataDirectory) join(elem ...string) string {
	return filepath.Join(string(d), filepath.Join(elem...))
}

func (d dataDirectory) hostFile() string                { return d.join("host.json") }
func (d dataDirectory) pauseFile() string               { return d.join("paused.json") }
func (d dataDirectory) deploymentFile(id string) string { return d.join("deployments", id+".json") }
func (d dataDirectory) binDir() string                  { return d.join("bin") }
func (d dataDirectory) binaryFile() string              { return d.join("bin", "regent") }

func (d dataDirectory) replicaDir(id string, index int) string {
	return d.join("replicas", id, strconv.Itoa(index))
}

func (d dataDirectory) logFile(id string, index int) string {
	return filepath.Join(d.replicaDir(id, index), "log")
}

func createDataDirectory(dir string) (dataDirectory, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, filesystem.ModeTraverseOnly); err != nil {
		return "", err
	}
	dir, err = filepath.EvalSymlinks(dir)
	return dataDirectory(dir), err
}

func (d dataDirectory) createLayout() error {
	for name, mode := range map[string]fs.FileMode{
		"deployments": filesystem.ModeOwnerOnly, "storage": filesystem.ModeOwnerOnly, "trash": filesystem.ModeOwnerOnly, "bin": 0o755,
		"replicas": filesystem.ModeTraverseOnly, "volumes": filesystem.ModeTraverseOnly, "shared": filesystem.ModeTraverseOnly,
	} {
		if err := filesystem.CreateDirectory(d.join(name), mode); err != nil {
			return err
		}
	}
	return nil
}

// acquireLock excludes other daemons until the result is closed.
func (d dataDirectory) acquireLock() (*flock.Flock, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lockTimeout)
	defer cancel()
	lock := flock.New(d.join("host.lock"), flock.SetFlag(os.O_CREATE|os.O_RDWR))
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("another Regent is using it: %s is still locked after %s", lock.Path(), lockTimeout)
	} else if err != nil {
		return nil, fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	return lock, nil
}

// installBinary copies the running binary to binaryFile. Replicas can then run
// it after the original has been upgraded, or removed by `go run`.
func (d dataDirectory) installBinary(bootID string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	info, err := self.Stat()
	if err != nil {
		return err
	}
	// The copy is not synced, so it is valid only until the next boot.
	versionFile, version := d.join("bin", ".stamp"), fmt.Sprint(bootID, info.Size(), info.ModTime().UnixNano())
	if installed, _ := os.ReadFile(versionFile); string(installed) == version && isExecutable(d.binaryFile()) {
		return nil
	}
	if err := filesystem.IgnoreNotExist(os.Remove(versionFile)); err != nil {
		return err
	}
	temp, err := os.OpenFile(d.join("bin", ".next"), os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer temp.Close()
	if _, err := io.Copy(temp, self); err != nil {
		return err
	}
	if err := temp.Chmod(0o755); err != nil {
		return err
	}
	if err := os.Rename(temp.Name(), d.binaryFile()); err != nil {
		return err
	}
	return os.WriteFile(versionFile, []byte(version), 0o600)
}
