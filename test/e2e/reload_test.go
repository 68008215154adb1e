package e2e

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

func TestLocationsReloadOnSIGHUPAndStopNothing(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	local := c.RunInstance("local/hello/web", "{}")
	inProcess := c.Config.Locations[0]

	h := c.Cluster.NewHost("edge")
	h.Start()
	edge := strings.Replace(harness.HostLocation("edge", h.Addr), "host:", "aliases: [e], host:", 1)
	c.Config.Locations = []string{inProcess, edge}
	c.Reload()
	c.AwaitOutput("reloaded")
	remote := c.RunInstance("e/hello/web", "{}")
	if err := c.Probe("/is_healthy/e"); err != nil || remote.Location != "edge" {
		t.Errorf("the alias gives %q and %v", remote.Location, err)
	}

	c.Config.Locations = []string{`{name: broken, host: {address: "http://` + h.Addr + `", token_file: missing}}`}
	c.Reload()
	c.AwaitOutput("the reload was refused")
	awaitWarning(t, c, "reload", "missing")
	c.Must(http.MethodGet, "/v1/locations/edge", "")

	c.Config.Locations, c.Config.Extra = []string{inProcess, edge}, "settings: {locations: {edge: {paused: true}}}"
	c.Reload()
	awaitWarning(t, c, "reload", "settings.locations.edge")

	c.Config.Locations, c.Config.Extra = nil, ""
	c.Reload()
	testserver.WaitUntil(t, "both instances are unknown", func() bool {
		return len(harness.Get[struct{ Items []model.Instance }](c.API, "/v1/instances?state=unknown").Items) == 2
	})
	for _, inst := range []model.Instance{local, remote} {
		if err := harness.Dial(inst.Status.Endpoints["http"][0]); err != nil {
			t.Error(err)
		}
	}

	c.Config.Locations = []string{inProcess, edge}
	c.Reload()
	c.RequireNotRestarted(local)
	c.RequireNotRestarted(remote)
	awaitWarning(t, c)
}

func TestTheLogLevelIsLiveAndOutlastsConsul(t *testing.T) {
	t.Parallel()
	s := harness.StartCluster(t, 1)
	leader := s.WaitForLeader()
	standby, fixed := s.NewController("standby"), s.NewController("fixed")
	fixed.Config.Extra = "live_settings: false"
	standby.Start()
	fixed.Start()
	// The settings in force are logged at debug, at the start and at each change.
	const debug = `"level":"debug"`
	awaitCheckpoint := func(level string) {
		t.Helper()
		testserver.WaitUntilNoError(t, "the settings are on disk", func() error {
			data, err := os.ReadFile(filepath.Join(standby.DataDir, "settings.json"))
			if err == nil && strings.Contains(string(data), "debug") != (level == "debug") {
				err = errors.New(string(data))
			}
			return err
		})
	}

	fixed.Must(http.MethodPut, "/v1/settings", "log_level: debug")
	leader.AwaitOutput(debug)
	standby.AwaitOutput(debug)
	awaitCheckpoint("debug")

	s.Consul.Kill()
	standby.Stop()
	standby.Launch()
	standby.AwaitOutput(debug)
	standby.Await("it is alive", func() error { return standby.Probe("/livez") })
	if standby.Probe("/readyz") == nil || standby.Probe("/is_leader") == nil {
		t.Error("it is ready or leads without Consul")
	}

	s.Consul.Start()
	standby.AwaitReady()
	standby.Must(http.MethodDelete, "/v1/settings", "")
	awaitCheckpoint("")
	before := len(standby.Output())
	standby.Must(http.MethodPut, "/v1/settings", "concurrency: 3")
	standby.Stop()
	if strings.Contains(standby.Output()[before:], debug) {
		t.Error("removing the level did not restore the default")
	}
	if strings.Contains(fixed.Output(), debug) {
		t.Error("the overlay was applied although the config turns it off")
	}
}
