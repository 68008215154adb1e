package manifest

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"

	"github.com/regent-cp/regent/model"
)

// ignoreFileName is the file whose gitignore patterns exclude paths under its directory from a scan.
const ignoreFileName = ".regentignore"

// ignoreScope is a path below the scanned directory, and the patterns of the ignore files above it.
type ignoreScope struct {
	segments []string
	patterns []gitignore.Pattern
}

func (s ignoreScope) join(name string) ignoreScope {
	return ignoreScope{append(slices.Clip(s.segments), name), s.patterns}
}

func (s ignoreScope) isExcluded(isDir bool) bool {
	return gitignore.NewMatcher(s.patterns).Match(s.segments, isDir)
}

// addIgnoreFile returns s with the patterns of the ignore file in directory, whose entries are given.
func (s ignoreScope) addIgnoreFile(directory string, entries []fs.DirEntry) (ignoreScope, error) {
	if !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == ignoreFileName }) {
		return s, nil
	}
	data, _, err := readRegularFile(filepath.Join(directory, ignoreFileName))
	s.patterns = slices.Clip(s.patterns)
	for line := range strings.Lines(strings.TrimPrefix(string(data), "\ufeff")) {
		if line = strings.TrimRight(line, "\r\n"); strings.TrimSpace(line) != "" && line[0] != '#' {
			s.patterns = append(s.patterns, gitignore.ParsePattern(line, s.segments))
		}
	}
	return s, err
}

// addIgnoreHint names the ignore file in a decoding error, unless the error is in a field of a known kind of document.
func addIgnoreHint(err error) error {
	isInDocument := func(f model.FieldError) bool { return f.Field != "" && f.Field != "kind" }
	if e, ok := errors.AsType[*model.Error](err); !ok || slices.ContainsFunc(e.Fields, isInDocument) {
		return err
	}
	return fmt.Errorf("%w (if the file is not a manifest, list it in %s)", err, ignoreFileName)
}
