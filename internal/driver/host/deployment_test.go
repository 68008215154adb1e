//go:build linux

package host

import (
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// withVersion adds a file and a secret whose contents depend on version.
func withVersion(d driver.Deployment, version string) driver.Deployment {
	d.Secrets, d.Workload.Secrets = map[string]string{"key": "secret-" + version}, map[string]string{"key": version}
	d.Workload.Files = map[string]model.Text{"conf": {{Literal: version + " "}, {Ref: model.RefSecret, Name: "key"}}}
	d.Workload.Env[drivertest.EnvFile+"CONF"] = drivertest.Ref(model.RefFile, "conf")
	return d
}

func TestCrashAndRebootDuringUpdateRestoreEachReplicasWorkload(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	d := withVersion(drivertest.Service(2), "v1")
	before := harness.Run(d).Replicas
	reports := []drivertest.ProcessInfo{harness.Report(d.ID, 0), harness.Report(d.ID, 1)}
	expect := func(index int, want string) {
		t.Helper()
		report := harness.Report(d.ID, index, reports...)
		if reports = append(reports, report); report.Files["CONF"] != want {
			t.Fatalf("replica %d has %q, want %q", index, report.Files["CONF"], want)
		}
	}
	d = withVersion(d, "v2")
	d.Workload.Env[drivertest.EnvDelay] = model.Literal("1h") // The update never gets past the first replica.
	harness.Apply(d)
	expect(0, "v2 secret-v2")
	crashReplica(t, harness, d.ID, before[1])
	expect(1, "v1 secret-v1")

	f.restart(harness, func() {
		require.NoError(t, KillAll(f.dir))
		require.NoError(t, os.RemoveAll(f.Host.dir.replicaDir(d.ID, 1)+"/files")) // They are not synced.
	})
	expect(0, "v2 secret-v2")
	expect(1, "v1 secret-v1")
	if after := harness.Seen(d.ID).Replicas[1]; !maps.Equal(after.Endpoints, before[1].Endpoints) || after.Restarts != 1 {
		t.Errorf("after the reboot: %+v", after)
	}

	delete(d.Workload.Env, drivertest.EnvDelay)
	harness.Run(withVersion(d, "v3"))
	if stored, err := os.ReadFile(f.Host.dir.deploymentFile(d.ID)); err != nil || strings.Contains(string(stored), "secret-v1") {
		t.Errorf("a secret that nothing uses is still stored: %v", err)
	}
}

func TestPinnedPorts(t *testing.T) {
	t.Parallel()
	_, harness := newFixtureWithHarness(t)
	port, _ := testserver.ReservePortRange(t, 3)
	d, conflicting := drivertest.Service(2), drivertest.Service(1)
	d.Workload.Ports["http"], conflicting.Workload.Ports["http"] = model.Port{Pinned: port}, model.Port{Pinned: port}
	expect := func(first int) {
		t.Helper()
		for i, r := range harness.Run(d).Replicas {
			if want := fmt.Sprint("127.0.0.1:", first+i); r.Endpoints["http"] != want {
				t.Errorf("replica %d is at %v, not %s", i, r.Endpoints, want)
			}
		}
	}
	expect(port)
	conflicting = harness.Apply(conflicting)
	assertContains(t, waitUntilBlocked(harness, conflicting.ID).Blocked, fmt.Sprintf("port %d belongs to another replica", port))
	d.Workload.Ports["http"] = model.Port{Pinned: port + 1} // The second replica must move first.
	expect(port + 1)
	harness.AwaitSettled(conflicting)
}

func TestReadyReplicaIsKeptWhileUnreadyReplicaWaitsForCapacity(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	port, _ := testserver.ReservePortRange(t, 4)
	d := drivertest.Service(2)
	d.Workload.Ports["http"] = model.Port{Pinned: port}
	d.Workload.Check = &model.Check{Command: drivertest.Args("sh", "-c", `test "$REPLICA" = 1`)}
	harness.Apply(d)
	ready := harness.AwaitReplica(d.ID, "replica 1 is ready", func(r driver.Replica) bool { return r.Phase == driver.Ready })
	unrelated := lo.Must(net.Listen("tcp", fmt.Sprint("127.0.0.1:", port+2)))
	defer unrelated.Close()

	d.Workload.Ports["http"] = model.Port{Pinned: port + 2}
	harness.Apply(d)
	o := f.broadcaster.getObservation(d.ID)
	require.Contains(t, o.Blocked, "in use by another program")
	require.Equal(t, ready, o.Replicas[1])
}

func waitUntilBlocked(harness *drivertest.Harness, id string) *driver.Observation {
	return harness.Await(id, "it is blocked", func(o *driver.Observation) bool { return o.Blocked != "" })
}

func TestDeploymentWaitsForMemoryCapacity(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t, func(f *fixture) { f.cfg.MemoryMB = 600 })
	a, b := drivertest.Service(2), drivertest.Service(1)
	running := harness.Run(a).Replicas[0]
	b = harness.Apply(b)
	f.restart(harness, func() {})
	if o := waitUntilBlocked(harness, b.ID); len(o.Replicas) > 0 || !strings.Contains(o.Blocked, "requests 256 MiB") {
		t.Errorf("got %+v", o)
	}
	a.Workload.Replicas = 1
	harness.Run(a)
	harness.AwaitSettled(b)

	a.Workload.Resources.MemoryMB = 500
	a = harness.Apply(a)
	if now := waitUntilBlocked(harness, a.ID).Replicas[0]; now.PID != running.PID || now.Phase != driver.Ready {
		t.Errorf("an update that does not fit touched the replica: %+v", now)
	}
	harness.Remove(b.ID)
	harness.AwaitSettled(a)
}

func TestStaleApplyFromSameLeaderIsRejected(t *testing.T) {
	t.Parallel()
	_, harness := newFixtureWithHarness(t)
	d := drivertest.Service(1)
	late := harness.Prepare(d)
	d.Incarnation++
	d = harness.Apply(d)
	if err := harness.Driver.Apply(t.Context(), harness.Fence, late); err == nil {
		t.Error("it was accepted")
	}
	harness.AwaitSettled(d)
}

func TestApplyThatCannotBeSavedChangesNothing(t *testing.T) {
	t.Parallel()
	f, harness := newFixtureWithHarness(t)
	d := drivertest.Service(1)
	before := harness.Run(d)
	stored := filepath.Join(f.dir, "deployments")
	require.NoError(t, os.Rename(stored, stored+".away"))
	d.Workload.Replicas, d.Incarnation = 3, 2
	for _, d := range []driver.Deployment{d, drivertest.Service(1)} {
		if err := harness.Driver.Apply(t.Context(), harness.Fence, harness.Prepare(d)); err == nil || model.CodeOf(err) != "" {
			t.Errorf("got %v", err)
		}
	}
	require.NoError(t, os.Rename(stored+".away", stored))
	if harness.Watch(); harness.Seen(d.ID).DeploymentMetadata != before.DeploymentMetadata || harness.Seen(d.ID).Replicas[0].Phase != driver.Ready || f.allocator.SumReserved().MemoryMB != 256 {
		t.Errorf("now %+v, with %+v reserved", harness.Seen(d.ID), f.allocator.SumReserved())
	}
}
