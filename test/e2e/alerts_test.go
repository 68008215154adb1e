package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/test/harness"
)

func waitForSeries(t *testing.T, c *harness.Controller, series string) {
	t.Helper()
	testserver.WaitUntil(t, "the controller exports "+series, func() bool { return strings.Contains(c.Metrics(), "\n"+series+"\n") })
}

func TestReadyReplicasAreExportedForActiveInstances(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	c.Must(http.MethodPut, "/v1/instances/local/hello/stopped", "active: false")
	c.Must(http.MethodPut, "/v1/instances/local/service/unready", "options: {command: sleep 600, check: tcp}")
	c.RunInstance("local/hello/web", "{}")
	waitForSeries(t, c, `regent_instance_ready_replicas{family="hello",location="local",name="web",tenant="default"} 1`)
	waitForSeries(t, c, `regent_instance_ready_replicas{family="service",location="local",name="unready",tenant="default"} 0`)
	require.NotContains(t, c.Metrics(), `regent_instance_ready_replicas{family="hello",location="local",name="stopped"`)
}

func TestStatusAndMetricsReportThatNoStandbyIsLeft(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, testserver.StartConsul(t, testserver.ConsulOptions{}))
	leader, standby := cluster.NewController("a"), cluster.NewController("b")
	leader.Start()
	leader.AwaitHealthy()
	standby.Start()
	waitForSeries(t, leader, `regent_standbys{store="consul"} 1`)
	require.NotContains(t, leader.CLI("status"), "no standby")

	standby.Kill()
	waitForSeries(t, leader, `regent_standbys{store="consul"} 0`)
	require.Contains(t, leader.CLI("status"), "Warning: no standby is left, so no controller can take over from a")
}
