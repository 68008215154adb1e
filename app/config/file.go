package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/model"
)

// configFile is the source of a config, for positions in errors. Its path is empty if there is no file.
type configFile struct {
	path string
	tree yaml.Node
}

func readConfigFile[C any](path string, into *C) (*configFile, error) {
	f := &configFile{path: path}
	if path == "" {
		return f, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the config: %w", err)
	}
	if err := document.Decode(path, data, into); err != nil {
		return nil, err
	}
	// If the first YAML document is empty, tree has no content and errors have no line number.
	_ = yaml.Unmarshal(data, &f.tree)
	return f, nil
}

// resolvePaths makes each relative path absolute, relative to the config file's directory.
func (f *configFile) resolvePaths(paths ...*string) {
	for _, p := range paths {
		if *p != "" && !filepath.IsAbs(*p) {
			*p = ToAbsolutePath(filepath.Join(filepath.Dir(f.path), *p))
		}
	}
}

// ToAbsolutePath resolves path against the working directory. An empty path stays empty.
func ToAbsolutePath(path string) string {
	if abs, err := filepath.Abs(path); err == nil && path != "" {
		return abs
	}
	return path
}

// withPosition prefixes err with the file's path and the line of the first invalid field.
func (f *configFile) withPosition(err error) error {
	fieldErr, ok := errors.AsType[*model.Error](err)
	if f.path == "" || !ok || len(fieldErr.Fields) == 0 {
		return err
	}
	if line, _ := f.findFieldLine(fieldErr.Fields[0].Field); line > 0 {
		return fmt.Errorf("%s:%d: %w", f.path, line, err)
	}
	return fmt.Errorf("%s: %w", f.path, err)
}

func (f *configFile) hasField(field string) bool {
	_, found := f.findFieldLine(field)
	return found
}

// findFieldLine returns the line of a dotted field path or, if it is absent, that of the nearest enclosing section.
func (f *configFile) findFieldLine(field string) (line int, found bool) {
	if len(f.tree.Content) == 0 {
		return 0, false
	}
	n := f.tree.Content[0]
	for segment := range strings.SplitSeq(field, ".") {
		key, value := findChildNode(n, segment)
		if key == nil {
			return line, false
		}
		line, n = key.Line, value
	}
	return line, true
}

func findChildNode(n *yaml.Node, segment string) (key, value *yaml.Node) {
	for i, c := range n.Content {
		if n.Kind == yaml.SequenceNode && strconv.Itoa(i) == segment {
			return c, c
		}
		if n.Kind == yaml.MappingNode && i%2 == 0 && c.Value == segment {
			return c, n.Content[i+1]
		}
	}
	return nil, nil
}

// prefixField prefixes the field path in err with section. An error with no field becomes an error of the section.
func prefixField(section string, err error) error {
	if err == nil {
		return nil
	}
	if fieldErr, ok := errors.AsType[*model.Error](err); ok && len(fieldErr.Fields) > 0 {
		first := fieldErr.Fields[0]
		return model.Invalid(strings.TrimSuffix(section+"."+first.Field, "."), "%s", first.Message)
	}
	return model.Invalid(section, "%v", err)
}
