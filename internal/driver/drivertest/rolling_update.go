package drivertest

import (
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/rollingupdate"
	"github.com/regent-cp/regent/model"
)

// These tests assert the policy of package rollingupdate on a real engine.

func countReady(o *driver.Observation) (n int) {
	for _, r := range o.Replicas {
		if r.Phase == driver.Ready {
			n++
		}
	}
	return n
}

// expectAvailable fails if any observation in history has fewer than minReady ready replicas.
func expectAvailable(t *testing.T, history []*driver.Observation, minReady int) {
	t.Helper()
	for _, o := range history {
		require.GreaterOrEqual(t, countReady(o), minReady, "ready replicas in %+v", o.Replicas)
	}
}

func (h *Harness) waitForPhase(id string, index int, version driver.WorkloadVersion, phase driver.Phase) {
	h.t.Helper()
	h.AwaitReplica(id, "replica "+strconv.Itoa(index)+" is "+string(phase), func(r driver.Replica) bool {
		return r.Index == index && r.WorkloadVersion == version && r.Phase == phase
	})
}

func testRollingChange(t *testing.T, _ SuiteConfig, h *Harness) {
	d := Service(3)
	h.Run(d)
	old := []ProcessInfo{h.Report(d.ID, 0), h.Report(d.ID, 1), h.Report(d.ID, 2)}
	h.History(d.ID)
	d.Workload.Env[EnvDelay] = model.Literal("300ms")
	version := h.Run(d).WorkloadVersion
	history := h.History(d.ID)
	expectAvailable(t, history, 2)
	var order []int
	for _, o := range history {
		for _, r := range o.Replicas {
			if r.WorkloadVersion == version && !slices.Contains(order, r.Index) {
				order = append(order, r.Index)
			}
		}
	}
	assert.Equal(t, []int{0, 1, 2}, order, "order of replacement")
	for i := range old {
		assert.Equal(t, "300ms", h.Report(d.ID, i, old...).Env[EnvDelay], "%s of replica %d", EnvDelay, i)
	}
}

func testRevert(t *testing.T, _ SuiteConfig, h *Harness) {
	d := Service(2)
	h.Run(d)
	untouched := h.Report(d.ID, 1)
	h.History(d.ID)

	d.Workload.Env[EnvCrash] = model.Literal("on purpose")
	d.Incarnation++
	bad := h.Apply(d)
	failed := h.AwaitReplica(d.ID, "a failed replica with its status and output", func(r driver.Replica) bool {
		return r.Phase == driver.Failed && strings.Contains(r.Reason, "3") && strings.Contains(r.Output, "crashing: on purpose\n")
	})
	assert.Equal(t, bad.WorkloadVersion, failed.WorkloadVersion, "version of the failed replica")

	delete(d.Workload.Env, EnvCrash)
	d.Incarnation--
	h.Run(d)
	expectAvailable(t, h.History(d.ID), 1)
	h.expectSameProcess(d.ID, 1, untouched)
}

func testUnreadyReplicas(t *testing.T, cfg SuiteConfig, h *Harness) {
	d := Service(3)
	d.Workload.Env[EnvDelay], d.Workload.Env[envDelayReplica] = model.Literal("1h"), model.Literal("2")
	original := h.Apply(d)
	h.waitForPhase(d.ID, 0, original.WorkloadVersion, driver.Ready)
	h.waitForPhase(d.ID, 1, original.WorkloadVersion, driver.Ready)
	old := []ProcessInfo{h.Report(d.ID, 0), h.Report(d.ID, 1), h.Report(d.ID, 2)}

	// Replica 2 was unready before the update, so it is replaced first. No replica of the update becomes ready.
	delete(d.Workload.Env, envDelayReplica)
	update := h.Apply(d)
	h.waitForPhase(d.ID, 2, update.WorkloadVersion, driver.Starting)
	h.Report(d.ID, 2, old...)

	// Replica 1 becomes unready during the update, so it keeps its workload.
	address := h.Seen(d.ID).Replicas[1].Endpoints["http"]
	if !cfg.Dial { // The engine's endpoints are not routable, but its processes listen on loopback.
		address = net.JoinHostPort(old[1].Env["BIND"], old[1].Env["PORT"])
	}
	httpGet(t, address, "/close")
	h.waitForPhase(d.ID, 1, original.WorkloadVersion, driver.Starting)
	h.AwaitAlive()
	for _, r := range h.Seen(d.ID).Replicas[:2] {
		require.True(t, r.WorkloadVersion == original.WorkloadVersion && r.Phase != driver.Stopping, "an unproven update reached %+v", r)
	}

	// The revert does not wait for replica 1, which stays unready.
	h.Apply(original)
	h.waitForPhase(d.ID, 2, original.WorkloadVersion, driver.Starting)
	h.expectSameProcess(d.ID, 0, old[0])
	h.expectSameProcess(d.ID, 1, old[1])
}

func testMinReadyTime(t *testing.T, _ SuiteConfig, h *Harness) {
	d := Service(1)
	d.Workload.Check = nil
	d = h.Prepare(d)
	start := time.Now()
	require.NoError(t, h.Driver.Apply(t.Context(), h.Fence, d))
	h.AwaitSettled(d)
	assert.GreaterOrEqual(t, time.Since(start), rollingupdate.MinReadyTime, "time from Apply to ready")
}

func testCrashLoop(t *testing.T, _ SuiteConfig, h *Harness) {
	applyCrashing := func(crashCount int) driver.Deployment {
		d := Service(1)
		d.Workload.Env[envCrashCount] = model.Literal(strconv.Itoa(crashCount))
		return h.Apply(d)
	}
	start := time.Now()
	below, looping := applyCrashing(rollingupdate.CrashLoopThreshold-1), applyCrashing(rollingupdate.CrashLoopThreshold)
	h.AwaitFailed(looping.ID)
	assert.Equal(t, rollingupdate.CrashLoopThreshold, h.AwaitSettled(looping).Replicas[0].Restarts, "restarts")
	assert.GreaterOrEqual(t, time.Since(start), rollingupdate.CrashResetTime, "time from Apply to the end of the crash loop")

	assert.Equal(t, rollingupdate.CrashLoopThreshold-1, h.AwaitSettled(below).Replicas[0].Restarts, "restarts")
	for _, o := range h.History(below.ID) {
		for _, r := range o.Replicas {
			require.NotEqual(t, driver.Failed, r.Phase, "below the threshold: %+v", r)
		}
	}
}

func testPause(t *testing.T, _ SuiteConfig, h *Harness) { Pausing(t, h) }

// Pausing tests that the driver is a driver.Pauser, and replaces no replica while paused.
func Pausing(t *testing.T, h *Harness) {
	require.Implements(t, (*driver.Pauser)(nil), h.Driver)
	pauser := h.Driver.(driver.Pauser)
	defer pauser.Pause(false)
	// A driver may replace a single replica within Apply, so that case is tested too.
	deployments := []driver.Deployment{h.Apply(Service(1)), h.Apply(Service(2))}
	for _, d := range deployments {
		h.AwaitSettled(d)
	}
	pauser.Pause(true)
	var updates []driver.Deployment
	for _, d := range deployments {
		d.Incarnation++
		update := h.Apply(d)
		h.Await(d.ID, "the update is accepted", func(o *driver.Observation) bool { return o.DeploymentMetadata == update.DeploymentMetadata })
		updates = append(updates, update)
	}
	h.AwaitAlive()
	for _, d := range deployments {
		for _, r := range h.Seen(d.ID).Replicas {
			assert.True(t, r.WorkloadVersion == d.WorkloadVersion && r.Phase == driver.Ready, "while paused, a replica became %+v", r)
		}
	}
	pauser.Pause(false)
	for _, update := range updates {
		h.AwaitSettled(update)
	}
}
