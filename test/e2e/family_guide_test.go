package e2e

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/test/harness"
)

// The guide's YAML blocks are files, named by their first line. Each line of
// its sh blocks must succeed, and print what its comment says.
func TestFamilyGuideWorksAsWritten(t *testing.T) {
	t.Parallel()
	testserver.RequireProgram(t, "python3")
	testserver.RequireProgram(t, "curl")
	guide := readCheckout(t, "docs/families.md")
	c := harness.StartStandalone(t)
	commands := 0
	for _, block := range regexp.MustCompile("(?s)```(yaml|sh)\n(.*?)```").FindAllStringSubmatch(guide, -1) {
		if block[1] == "yaml" {
			name, _, _ := strings.Cut(strings.TrimPrefix(block[2], "# "), "\n")
			c.Cluster.WriteFile(name, block[2])
			continue
		}
		for line := range strings.Lines(block[2]) {
			_, want, _ := strings.Cut(strings.TrimSpace(line), "# prints: ")
			regent := c.Command()
			shell := exec.Command("sh", "-c", `regent() { "$0" "$@"; }; `+line, regent.Path)
			shell.Dir, shell.Env = regent.Dir, regent.Env
			if output, err := shell.CombinedOutput(); err != nil || !strings.Contains(string(output), want) {
				t.Fatalf("%sgave %v:\n%s", line, err, output)
			}
			commands++
		}
	}
	if commands == 0 {
		t.Fatal("found no command")
	}
}

// These documents use the names that users' files depend on, so they must never need an edit.
func TestOneDocumentOfEachKindApplies(t *testing.T) {
	t.Parallel()
	testserver.RequireProgram(t, "redis-cli")
	site := harness.NewCluster(t, nil)
	c := site.NewController("solo")
	c.Config.Locations = append(c.Config.Locations, fmt.Sprintf("{name: edge, host: {port_range: %s}}", harness.PortRange(t, 1)))
	c.Start()
	c.CLI("apply", "-f", site.WriteFile("documents.yaml", readCheckout(t, "test/e2e/testdata/documents.yaml")))

	// redis-cli takes a URL's empty user for a name.
	url := strings.Replace(getOutputs(c.API, "local/redis/cache")["url"], "//:", "//default:", 1)
	expectResponse(t, shippedServers["redis"], outputs{"url": url}, "config get maxmemory", fmt.Sprint(256<<20))
}
