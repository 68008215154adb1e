package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

func TestCLIMarksTheValuesOfAnUnreachableLocationAsStale(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, nil)
	host := cluster.NewHost("edge")
	host.Start()
	c := cluster.NewController("solo")
	c.Start()
	c.AwaitHealthy()
	const ref = "edge/hello/web"
	address := c.RunInstance(ref, "{}").Status.Endpoints["http"][0]
	require.Empty(t, harness.Run(t, c.Command("connect", ref, "url")).Stderr)
	require.NotContains(t, c.CLI("list")+c.CLI("get", ref), "stale")

	host.Kill()
	c.AwaitState(ref, model.StateUnknown)
	result := harness.Run(t, c.Command("connect", ref, "url"))
	require.Zero(t, result.ExitCode)
	require.Contains(t, result.Stdout, address)
	require.Contains(t, result.Stderr, "may be stale: the location cannot be reached")
	require.Regexp(t, `unknown +\?/1 +0 +`+address+` \(stale\)`, c.CLI("list"))
	details := c.CLI("get", ref)
	require.Contains(t, details, address+" (stale)")
	require.Contains(t, details, "ready (stale)")
}
