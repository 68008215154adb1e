//go:build linux

package host

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/regent-cp/regent/model"
)

var systemPath = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// searchPath lists the directories in which programs are looked up.
type searchPath []string

// makeAbsolute omits a relative path if the working directory is unknown.
func makeAbsolute(dirs []string) (absolute []string) {
	for _, dir := range dirs {
		if dir, err := filepath.Abs(dir); err == nil {
			absolute = append(absolute, dir)
		}
	}
	return absolute
}

// withPrefix returns the directories of a workload's PATH, followed by the others of p.
func (p searchPath) withPrefix(workloadPath string) searchPath {
	path := filepath.SplitList(workloadPath)
	for _, dir := range p {
		if !slices.Contains(path, dir) {
			path = append(path, dir)
		}
	}
	return path
}

func (p searchPath) String() string { return strings.Join(p, ":") }

// findProgram returns the absolute path of a program, or "". It resolves relative paths against home.
func (p searchPath) findProgram(program, home string) string {
	dirs := p
	if strings.Contains(program, "/") {
		dirs = searchPath{""}
	}
	for _, dir := range dirs {
		path := filepath.Join(dir, program)
		if !filepath.IsAbs(path) {
			path = filepath.Join(home, path)
		}
		if isExecutable(path) {
			return path
		}
	}
	return ""
}

func isExecutable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// findRequiredProgram is findProgram for a requirement, whose absolute path may be a glob pattern.
func (p searchPath) findRequiredProgram(r model.Requirement, home string) string {
	candidates := []string{r.Program}
	if filepath.IsAbs(r.Program) {
		candidates, _ = filepath.Glob(r.Program) // An invalid pattern matches nothing.
	}
	for _, program := range candidates {
		if path := p.findProgram(program, home); path != "" {
			return path
		}
	}
	return ""
}

func newProgramNotFoundError(program, hint, nodeName string) error {
	hint = cmp.Or(hint, "Install it, or add its directory to the host's path setting.")
	return fmt.Errorf("program %q was not found on host %s. %s", program, nodeName, hint)
}
