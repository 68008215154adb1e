package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

func TestManifestsAcrossFailover(t *testing.T) {
	t.Parallel()
	s := harness.NewCluster(t, testserver.StartConsul(t, testserver.ConsulOptions{}))
	s.NewHost("edge").Start()
	const page = "kind: Instance\nlocation: edge\nfamily: hello\nname: page\n"
	const extra = "---\nkind: Instance\nlocation: edge\nfamily: hello\nname: extra\nactive: false\n"
	write := func(c *harness.Controller, content string) { s.WriteFile(c.Config.Name+"/team/all.yaml", content) }
	start := func(name string) *harness.Controller {
		c := s.NewController(name)
		c.Config.Extra = "manifests: [" + name + "]"
		write(c, page)
		c.Start()
		return c
	}
	awaitSource := func(c *harness.Controller, ready int) {
		t.Helper()
		want := fmt.Sprintf("regent_source_ready{source=%q} %d", filepath.Join(s.Dir, c.Config.Name), ready)
		testserver.WaitUntil(t, want, func() bool { return strings.Contains(c.Metrics(), want) })
	}
	first := start("first")
	first.AwaitState("edge/hello/page", model.StateRunning)
	second := start("second")
	expectError(t, second.Do(http.MethodDelete, "/v1/instances/edge/hello/page", ""), http.StatusConflict, "first/team/all.yaml")

	write(first, page+"options: {message: newer}\n"+extra)
	running := first.AwaitInstance("edge/hello/page", "runs the edit", func(i model.Instance) bool { return i.Options != nil && i.Status.Settled })
	first.AwaitState("edge/hello/extra", model.StateStopped)
	first.Kill()
	awaitSource(second, 0)
	if status := harness.Run(t, second.Command("status")); !strings.Contains(fmt.Sprint(status), "may be older") {
		t.Errorf("the status does not say why the directory is held: %v", status)
	}
	if got := second.Instance("edge/hello/page").Revision; got != running.Revision {
		t.Errorf("the older copy made revision %d", got)
	}

	write(second, page+"options: {message: newer}\n"+extra)
	awaitSource(second, 1)
	write(second, page+"options: {message: newer}\n")
	second.AwaitGone("edge/hello/extra")
	second.RequireNotRestarted(running)

	second.Stop()
	first.Start()
	awaitSource(first, 0)
	first.CLI("sources", "accept")
	first.AwaitState("edge/hello/extra", model.StateStopped)
	first.RequireNotRestarted(running)
}
