//go:build linux

// Package statefile reads and atomically replaces a host's JSON state files.
package statefile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
)

// fsyncSemaphore limits concurrent durable writes. Each blocks an OS thread,
// and the Go runtime never releases a thread.
var fsyncSemaphore = make(chan struct{}, 16)

// WriteDurable replaces a file atomically. The new content survives a power loss.
func WriteDurable[T any](path string, value *T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	fsyncSemaphore <- struct{}{}
	defer func() { <-fsyncSemaphore }()
	if err := renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(dir)); err != nil {
		return err
	}
	return filesystem.SyncDirectory(dir)
}

// WriteNoSync replaces a file without fsync. The write is atomic if the daemon is
// killed, but a power loss may tear it. That suffices for the state of processes,
// which do not survive a power loss either.
func WriteNoSync[T any](path string, value *T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if overwriteInPlace(path, data) {
		return nil
	}
	tempPath := path + ".next"
	if err := os.WriteFile(tempPath, data, 0o600); err != nil {
		return err
	}
	return os.Rename(tempPath, path)
}

// overwriteInPlace replaces JSON if that takes a single write within one page,
// which SIGKILL cannot interrupt. It avoids the flush that ext4 starts on a rename
// over an existing file; see BenchmarkWriteNoSync.
func overwriteInPlace(path string, data []byte) bool {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || max(int64(len(data)), info.Size()) > int64(os.Getpagesize()) {
		return false
	}
	padding := bytes.Repeat([]byte{' '}, max(int(info.Size())-len(data), 0))
	_, err = f.Write(slices.Concat(data, padding))
	return err == nil
}

// ErrCorrupt is wrapped by the error for a file whose content cannot be decoded.
var ErrCorrupt = errors.New("corrupt")

// Read decodes a file into value. Its error never quotes the file's content.
func Read[T any](path string, value *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	err = json.Unmarshal(data, value)
	if e, ok := errors.AsType[*json.SyntaxError](err); ok { // Its message could quote a secret.
		return fmt.Errorf("state file %s is %w: invalid JSON after %d bytes", path, ErrCorrupt, e.Offset)
	}
	if err != nil {
		return fmt.Errorf("state file %s is %w: %w", path, ErrCorrupt, err)
	}
	return nil
}

// tempFilePattern matches the names of WriteDurable's temporary files.
var tempFilePattern = regexp.MustCompile(`^\..+\.json\d+$`)

// ReadAll decodes each NAME.json in dir and returns the values by NAME. The value of a corrupt
// file is the zero value. ReadAll removes the temporary files of interrupted writes.
func ReadAll[T any](dir string) (map[string]*T, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	values := make(map[string]*T, len(entries))
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		if name, ok := strings.CutSuffix(e.Name(), ".json"); ok {
			values[name] = new(T)
			if err = Read(path, values[name]); errors.Is(err, ErrCorrupt) {
				values[name], err = new(T), nil
			}
		} else if tempFilePattern.MatchString(name) {
			err = os.Remove(path)
		}
		if err != nil {
			return nil, err
		}
	}
	return values, nil
}

// RemoveDurable removes a file, if it exists. The removal survives a power loss.
func RemoveDurable(path string) error {
	if err := os.Remove(path); err != nil {
		return filesystem.IgnoreNotExist(err)
	}
	return filesystem.SyncDirectory(filepath.Dir(path))
}
