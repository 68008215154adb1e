package manifest

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// Snapshot is the content of a directory at one scan. It is immutable.
type Snapshot struct {
	Path string
	// Err is set if the directory itself cannot be read. An unreadable subdirectory is a File with an Err.
	Err   error
	Files []*File
	// Digest is equal for copies with the same files, at any path. It is empty if there are no files.
	Digest string
	// Directories lists the directories that were walked, and Linked the other files
	// that were read, by their absolute paths with symlinks resolved.
	Directories []string
	Linked      []string
}

// Scan reads the manifests in a directory and its subdirectories. With a previous
// snapshot it rereads only the files whose metadata changed, or for which touched
// returns true (BenchmarkRescanOf5000Files). It calls touched concurrently.
func Scan(path string, previous *Snapshot, touched func(path string) bool) *Snapshot {
	s := &scanner{Path: path, previousFiles: map[string]*File{}, walked: map[string]bool{}, touched: touched}
	if previous != nil {
		for _, file := range previous.Files {
			s.previousFiles[file.Path] = file
		}
	}
	// A symlink is resolved once, so that a swap during the walk cannot mix two copies.
	root, err := filepath.Abs(path)
	if s.Err = err; err == nil {
		s.Err = s.walk(filepath.Clean(path), resolveSymlinks(root), ignoreScope{})
	}
	s.readFiles()
	if len(s.Files) == 0 {
		return &s.Snapshot
	}
	slices.SortFunc(s.Files, func(a, b *File) int { return strings.Compare(a.Path, b.Path) })
	digest, prefix := sha256.New(), filepath.Clean(path)
	for _, file := range s.Files {
		digest.Write([]byte(strings.TrimPrefix(file.Path, prefix)))
		digest.Write(file.sum[:])
		for _, in := range file.inputs {
			if !s.walked[filepath.Dir(in.target)] || !isManifest(filepath.Base(in.target)) {
				s.Linked = append(s.Linked, in.target)
			}
		}
	}
	s.Digest = hex.EncodeToString(digest.Sum(nil)[:16])
	return &s.Snapshot
}

type scanner struct {
	Snapshot
	previousFiles map[string]*File
	walked        map[string]bool
	touched       func(path string) bool
	discovered    []discoveredFile
}

// discoveredFile is a manifest at location, which resolves to target. Messages name it as path.
type discoveredFile struct{ path, location, target string }

// readFiles reads the discovered files in parallel, and appends them to s.Files.
func (s *scanner) readFiles() {
	files := make([]*File, len(s.discovered))
	var readers sync.WaitGroup
	for first, step := 0, runtime.GOMAXPROCS(0); first < min(step, len(files)); first++ {
		readers.Go(func() {
			for i := first; i < len(files); i += step {
				f := s.discovered[i]
				if files[i] = s.previousFiles[f.path]; files[i] == nil || !files[i].isUnchanged(f.location, s.touched) {
					files[i] = readFile(f.path, f.location, f.target, files[i])
				}
			}
		})
	}
	readers.Wait()
	s.Files = append(s.Files, files...)
}

// walk discovers the manifests in the directory at location. Messages name it as path.
func (s *scanner) walk(path, location string, scope ignoreScope) error {
	if s.walked[location] {
		return nil
	}
	entries, err := os.ReadDir(location)
	if err != nil {
		return err
	}
	s.walked[location], s.Directories = true, append(s.Directories, location)
	if scope, err = scope.addIgnoreFile(location, entries); err != nil {
		return err
	}
	// Symlinks are visited first, so that a directory beside a symlink to it keeps the symlink's name across swaps.
	for _, links := range []bool{true, false} {
		for _, entry := range entries {
			if isLink := entry.Type()&fs.ModeSymlink != 0; isLink == links && !isIgnored(entry.Name()) {
				s.visitEntry(filepath.Join(path, entry.Name()), filepath.Join(location, entry.Name()), entry, scope.join(entry.Name()))
			}
		}
	}
	return nil
}

func (s *scanner) visitEntry(path, location string, entry fs.DirEntry, scope ignoreScope) {
	isDir, target := entry.IsDir(), location
	if entry.Type()&fs.ModeSymlink != 0 {
		info, err := os.Stat(location)
		if err != nil {
			// Its target may have been a directory of manifests.
			if !scope.isExcluded(true) {
				s.Files = append(s.Files, &File{Path: path, Err: fmt.Errorf("%s is a broken link", path)})
			}
			return
		}
		isDir, target = info.IsDir(), resolveSymlinks(location)
	}
	switch {
	case scope.isExcluded(isDir):
	case isDir:
		if err := s.walk(path, target, scope); err != nil {
			s.Files = append(s.Files, &File{Path: path, Err: err})
		}
	case isManifest(entry.Name()):
		s.discovered = append(s.discovered, discoveredFile{path, location, target})
	}
}

// isIgnored matches hidden files, and editors' backup and lock files.
func isIgnored(name string) bool {
	return strings.ContainsAny(name[:1], ".#~") || strings.HasSuffix(name, "~") || name == "lost+found"
}

// isManifest reports whether a file of this name is read.
func isManifest(name string) bool {
	ext := strings.ToLower(filepath.Ext(name))
	return (ext == ".yaml" || ext == ".yml" || ext == ".json") && !isIgnored(name)
}
