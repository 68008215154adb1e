// Package manifest reads documents from files and directories.
package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/kind"
	"github.com/regent-cp/regent/model"
)

// Document is a document and the path of its file. Each secret that was given
// as from_file holds that file's content instead.
type Document struct {
	kind.Document
	Path string
}

func (d Document) String() string { return d.Key().String() }

// Position returns the document's position as path:line.
func (d Document) Position() string { return fmt.Sprintf("%s:%d", d.Path, d.Line) }

// NewDuplicateError returns the error for a document with the same key as an earlier one.
func NewDuplicateError(first, second Document) error {
	return fmt.Errorf("%s is defined twice, in %s and in %s", first, first.Position(), second.Position())
}

// Parse decodes the documents in data. A relative from_file path is resolved against dir.
func Parse(name string, data []byte, dir string) ([]Document, error) {
	return parse(name, data, func(path string) ([]byte, error) {
		data, _, err := readRegularFile(resolvePath(dir, path))
		return data, err
	})
}

// resolvePath does not clean the path, since the kernel must resolve ".." after a symlink.
func resolvePath(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return cmp.Or(dir, ".") + string(filepath.Separator) + path
}

func parse(name string, data []byte, read func(path string) ([]byte, error)) ([]Document, error) {
	decoded, err := kind.DecodeAll(name, data)
	if err != nil {
		return nil, err
	}
	docs := make([]Document, len(decoded))
	for i, doc := range decoded {
		docs[i] = Document{Document: doc, Path: name}
		inst, isInstance := doc.Object.(*model.Instance)
		if !isInstance {
			continue
		}
		for secret, input := range inst.Secrets {
			if input.FromFile == "" {
				continue
			}
			content, err := read(input.FromFile)
			if err == nil && !utf8.Valid(content) {
				err = fmt.Errorf("%s is not UTF-8 text", input.FromFile)
			}
			if err != nil {
				return nil, fmt.Errorf("%s: secrets.%s: %w", docs[i].Position(), secret, err)
			}
			inst.Secrets[secret] = model.SecretInput{Value: normalizeSecret(string(content))}
		}
	}
	return docs, nil
}

// normalizeSecret removes what editors add: a byte order mark, and the line ending of a single line.
func normalizeSecret(content string) string {
	content = strings.TrimPrefix(content, "\ufeff")
	if line := strings.TrimRight(content, "\r\n"); !strings.Contains(line, "\n") {
		return line
	}
	return content
}

// Read returns the documents in the files and directories at paths, in dependency
// order. Its error joins the errors of all the files.
func Read(paths ...string) ([]Document, error) {
	var docs []Document
	var errs []error
	seen := map[model.Key]Document{}
	for _, path := range paths {
		files, err := readPath(path)
		errs = append(errs, err)
		for _, file := range files {
			if !errors.Is(file.Err, document.ErrEmpty) {
				errs = append(errs, file.Err)
			}
			for _, doc := range file.Documents {
				if first, isDuplicate := seen[doc.Key()]; isDuplicate {
					errs = append(errs, NewDuplicateError(first, doc))
					continue
				}
				seen[doc.Key()], docs = doc, append(docs, doc)
			}
		}
	}
	err := errors.Join(errs...)
	if err == nil && len(docs) == 0 {
		err = fmt.Errorf("there are no documents in %s", strings.Join(paths, ", "))
	}
	kinds := kind.All()
	slices.SortStableFunc(docs, func(a, b Document) int { return slices.Index(kinds, a.Kind) - slices.Index(kinds, b.Kind) })
	return docs, err
}

func readPath(path string) ([]*File, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		snapshot := Scan(path, nil, nil)
		return snapshot.Files, snapshot.Err
	}
	// A file that is named explicitly may be a pipe.
	data, err := readWithLimit(path)
	if err != nil {
		return nil, err
	}
	docs, err := Parse(path, data, filepath.Dir(path))
	return []*File{{Path: path, Documents: docs, Err: err}}, nil
}
