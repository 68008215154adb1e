package manifest

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/regent-cp/regent/internal/document"
)

// File is one parsed manifest file. It is immutable.
type File struct {
	Path      string
	Documents []Document
	// Err is set, and there are no documents, if the file is broken or empty.
	Err error

	// sum is the checksum of the file and of the files that its secrets come from.
	sum [sha256.Size]byte
	// inputs holds the file itself, then the files of its secrets.
	inputs []inputFile
}

// inputFile is a file that was read. Its info is nil if that failed.
type inputFile struct {
	path string
	// target is path with symlinks resolved, which is the path in file system events.
	target string
	info   fs.FileInfo
}

// readFile reads the file at location. Documents and errors name it as path.
func readFile(path, location, target string, previous *File) *File {
	data, info, err := readRegularFile(location)
	f := &File{Path: path, Err: err, inputs: []inputFile{{location, target, info}}}
	if err != nil {
		return f
	}
	if f.sum = sha256.Sum256(data); previous != nil && previous.sum == f.sum && len(previous.inputs) == 1 {
		f.Documents, f.Err = previous.Documents, previous.Err
		return f
	}
	secrets := map[string][]byte{}
	f.Documents, f.Err = parse(path, data, func(name string) ([]byte, error) {
		location := resolvePath(filepath.Dir(location), name)
		content, info, err := readRegularFile(location)
		secrets[name], f.inputs = content, append(f.inputs, inputFile{location, resolveSymlinks(location), info})
		return content, err
	})
	for _, name := range slices.Sorted(maps.Keys(secrets)) {
		f.sum = sha256.Sum256(slices.Concat(f.sum[:], secrets[name]))
	}
	if f.Err == nil && len(f.Documents) == 0 {
		f.Err = fmt.Errorf("%s: %w", path, document.ErrEmpty)
	}
	f.Err = addIgnoreHint(f.Err)
	return f
}

// isUnchanged reports whether every input has the same inode, size and modification time, and no event.
func (f *File) isUnchanged(location string, touched func(path string) bool) bool {
	if len(f.inputs) == 0 || f.inputs[0].path != location {
		return false
	}
	for _, in := range f.inputs {
		if in.info == nil || touched(in.target) {
			return false
		}
		now, err := os.Stat(in.path)
		if err != nil || !os.SameFile(now, in.info) || now.Size() != in.info.Size() || !now.ModTime().Equal(in.info.ModTime()) {
			return false
		}
	}
	return true
}

// resolveSymlinks returns the cleaned path if it cannot be resolved.
func resolveSymlinks(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return filepath.Clean(path)
}

// readRegularFile rejects other file types, since opening a pipe could block indefinitely.
func readRegularFile(path string) ([]byte, fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, nil, fmt.Errorf("%s is not a regular file", path)
	}
	data, err := readWithLimit(path)
	if err != nil {
		return nil, nil, err
	}
	return data, info, nil
}

func readWithLimit(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, document.MaxSize+1))
	if len(data) > document.MaxSize {
		return nil, fmt.Errorf("%s has more than %d bytes", path, document.MaxSize)
	}
	return data, err
}
