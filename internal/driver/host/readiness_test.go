//go:build linux

package host

import (
	"net"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/model"
)

func TestReplicaIsNotReadyWhileAnotherProgramListensOnItsPort(t *testing.T) {
	t.Parallel()
	for name, check := range map[string]*model.Check{"Port": {Port: "http"}, "None": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, harness := newFixtureWithHarness(t)
			d := newScriptDeployment("exec sleep 600")
			d.Workload.Check = check
			started := harness.AwaitReplica(harness.Apply(d).ID, "a process", func(r driver.Replica) bool { return r.PID != 0 })
			defer lo.Must(net.Listen("tcp", started.Endpoints["http"])).Close()
			r := harness.AwaitReplica(d.ID, "the port conflict", func(r driver.Replica) bool { return strings.Contains(r.Reason, "in use by another program") })
			require.Equal(t, driver.Starting, r.Phase)
			for _, o := range harness.History(d.ID) {
				require.False(t, check != nil && len(o.Replicas) > 0 && o.Replicas[0].Phase == driver.Ready, "the replica was ready")
			}
		})
	}
}

func TestCheckPassesOnTheSocketOfADescendant(t *testing.T) {
	t.Parallel()
	runWithEachTrackingMode(t, func(t *testing.T, _ *fixture, harness *drivertest.Harness) {
		d := drivertest.Service(1)
		d.Workload.Command = append(drivertest.Args("sh", "-c", `"$@" & wait`, "sh", "regent"), d.Workload.Command[1:]...)
		require.Empty(t, harness.Run(d).Replicas[0].Reason)
	})
}
