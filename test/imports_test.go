// Package test holds the tests that concern the whole of Regent.
package test

import (
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/regent-cp/regent/"

const hostInternal = "internal/driver/host/internal/"

// layers orders the packages. Each may import only those in the rows above its
// own. So a driver cannot import the store, nor a leader's controller the registry.
var layers = [][]string{
	{"model", "configs", "api/console", "internal/clock", "internal/notify", "internal/admission", "internal/httpserver"},
	{"internal/document", "internal/driver", "api/client", hostInternal + "filesystem"},
	{"internal/driver/rollingupdate", "internal/driver/probe", "internal/driver/host/validation", hostInternal + "*"},
	{hostInternal + "process", hostInternal + "volume"},
	{hostInternal + "sandbox"},
	{"internal/driver/*", "internal/store/internal/*"},
	{"internal/store"},
	{"internal/store/*", "internal/family", "internal/record", "internal/reconcile", "internal/validation"},
	{"internal/secret", "internal/endpoints", "internal/quota", "agent/location"},
	{"internal/auth", "internal/render", "internal/metering", "internal/discovery", "agent/*", "monitoring"},
	{"agent", "internal/registry"},
	{"internal/kind", "api/watch", "app/config"},
	{"api", "internal/source/manifest", "cmd/regent/cli/*"},
	{"internal/source", "cmd/regent/cli/prompt", "cmd/regent/cli/wait"},
	{"app", "cmd/regent/cli"},
	{"cmd/regent"},
}

// findLayer returns a package's row, preferring its own name to a pattern, or -1.
func findLayer(pkg string) int {
	for _, name := range []string{pkg, path.Dir(pkg) + "/*"} {
		if i := slices.IndexFunc(layers, func(row []string) bool { return slices.Contains(row, name) }); i >= 0 {
			return i
		}
	}
	return -1
}

// findBackEnd returns the store back end or the driver that a package belongs to, or "".
func findBackEnd(pkg string) string {
	for _, backEnd := range []string{
		"internal/store/bolt", "internal/store/consul",
		"internal/driver/host", "internal/driver/remote", "internal/driver/nomad", "internal/driver/kubernetes",
	} {
		// The remote driver shares the host's validation.
		if strings.HasPrefix(pkg+"/", backEnd+"/") && pkg != "internal/driver/host/validation" {
			return backEnd
		}
	}
	return ""
}

func supportsTests(pkg string) bool {
	return strings.HasSuffix(pkg, "test") || strings.HasPrefix(pkg, "test/") || pkg == "internal/testserver"
}

func TestImportsPointOneWay(t *testing.T) {
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		imports := strings.Fields(line)
		pkg := strings.TrimPrefix(imports[0], module)
		if supportsTests(pkg) {
			continue
		}
		if findLayer(pkg) < 0 {
			t.Errorf("%s is missing from layers", pkg)
		}
		for _, imported := range imports[1:] {
			imported, ours := strings.CutPrefix(imported, module)
			switch {
			case !ours:
			case supportsTests(imported):
				t.Errorf("%s imports %s, which is for tests", pkg, imported)
			case findLayer(imported) >= findLayer(pkg):
				t.Errorf("%s imports %s, which is not in a layer before its own", pkg, imported)
			case findBackEnd(imported) != "" && findBackEnd(imported) != findBackEnd(pkg) && !strings.HasPrefix(pkg+"/", "app/") && !strings.HasPrefix(pkg, "cmd/"):
				t.Errorf("%s imports %s, but only app and cmd may know the back ends and drivers", pkg, imported)
			}
		}
	}
}
