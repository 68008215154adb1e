//go:build linux

// Package filesystem creates files with exact modes and owners, independent of the umask, and
// measures and removes trees of any depth. A uid of 0 means the daemon's user.
package filesystem

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

const (
	// ModeTraverseOnly lets other users traverse a directory but not list it.
	ModeTraverseOnly = 0o711
	// ModeOwnerOnly denies other users all access to a directory.
	ModeOwnerOnly = 0o700
)

// IgnoreNotExist returns nil if err is fs.ErrNotExist, and otherwise err.
func IgnoreNotExist(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Owner returns the uid that owns a file.
func Owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// CreateDirectory creates one directory with exactly that mode, unless it exists.
func CreateDirectory(path string, mode fs.FileMode) error {
	err := os.Mkdir(path, mode)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return os.Chmod(path, mode)
}

// SyncDirectory makes the directory's entries durable.
func SyncDirectory(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// WriteFile replaces path with a new file that has exactly that mode and is owned by uid.
func WriteFile(path, content string, mode fs.FileMode, uid int) error {
	if err := IgnoreNotExist(os.Remove(path)); err != nil {
		return err
	}
	if mode&0o100 != 0 { // execve fails with ETXTBSY while a concurrently forked child has the file open.
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(content)
	if err == nil && uid != 0 {
		err = f.Chown(uid, uid)
	}
	return errors.Join(err, f.Chmod(mode), f.Close())
}
