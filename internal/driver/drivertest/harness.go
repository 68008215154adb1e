package drivertest

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// Harness simulates the leader of one cluster: it applies deployments and records what its watch reports. A
// driver's own tests can use it too.
type Harness struct {
	Driver driver.Driver
	Fence  driver.FencingToken
	// Adapt, if set, fits each workload to the engine before it is applied.
	Adapt func(*model.Workload)

	t           testing.TB
	serial      uint64
	applied     map[string]driver.Deployment
	volumes     map[driver.VolumeID]bool
	cancelWatch context.CancelFunc
	watchDone   chan struct{}

	mu             sync.Mutex
	watchErr       error
	synced         bool
	heartbeatCount int
	traits         model.Traits
	capabilities   model.Capabilities
	observations   map[string]*driver.Observation
	history        []*driver.Observation
}

// NewHarness starts a new cluster's watch, and removes all that it applies when the test ends.
func NewHarness(t testing.TB, d driver.Driver) *Harness {
	t.Helper()
	h := &Harness{
		t: t, Driver: d, Fence: driver.FencingToken{Cluster: model.NewID(), Epoch: 1},
		applied: map[string]driver.Deployment{}, volumes: map[driver.VolumeID]bool{},
	}
	t.Cleanup(h.Close)
	h.Watch()
	return h
}

// Close removes all that has been applied, for a test whose engine ends before its cleanup does.
func (h *Harness) Close() {
	defer h.Unwatch()
	if len(h.applied) == 0 {
		return
	}
	defer clear(h.applied)
	h.Watch()
	for id := range h.applied {
		require.NoError(h.t, h.Driver.Remove(context.Background(), h.Fence, id), "remove")
	}
	for id := range h.applied {
		h.AwaitGone(id)
	}
	for v := range h.volumes {
		testserver.WaitUntilNoError(h.t, "the purge", func() error { return h.Driver.Purge(context.Background(), h.Fence, v) })
	}
}

// Watch starts a new watch with h.Driver and h.Fence, and waits for EventSynced.
func (h *Harness) Watch() {
	h.t.Helper()
	testserver.WaitUntilNoError(h.t, "the first listing", func() error {
		h.Unwatch()
		ctx, cancel := context.WithCancel(context.Background())
		ended, synced := make(chan struct{}), make(chan struct{})
		h.cancelWatch, h.watchDone, h.synced, h.observations = cancel, ended, false, map[string]*driver.Observation{}
		d, fence := h.Driver, h.Fence
		go func() {
			defer close(ended)
			err := d.Watch(ctx, fence, func(e driver.Event) {
				if h.recordEvent(e) {
					close(synced)
				}
			})
			h.mu.Lock()
			defer h.mu.Unlock()
			if h.watchErr = err; err == nil {
				h.t.Error("a watch returned no error")
			}
		}()
		select {
		case <-synced:
			return nil
		case <-ended:
			return fmt.Errorf("the watch ended: %w", h.watchErr)
		case <-time.After(time.Minute):
			return errors.New("the watch never synced")
		}
	})
}

// recordEvent reports whether e completes the listing.
func (h *Harness) recordEvent(e driver.Event) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch e.Type {
	case driver.EventChanged:
		h.observations[e.Observation.ID] = e.Observation
		h.history = append(h.history, e.Observation)
	case driver.EventDeleted:
		delete(h.observations, e.Observation.ID)
	case driver.EventHeartbeat:
		h.heartbeatCount++
	case driver.EventSynced:
		if h.synced {
			h.t.Error("a watch synced twice")
			return false
		}
		h.synced, h.traits, h.capabilities = true, e.Traits, e.Capabilities
		return true
	}
	return false
}

// Unwatch ends the watch, if there is one.
func (h *Harness) Unwatch() {
	if h.cancelWatch != nil {
		h.cancelWatch()
		<-h.watchDone
	}
}

// AwaitBreak waits for the watch to end by itself, and returns its error.
func (h *Harness) AwaitBreak() error {
	h.t.Helper()
	select {
	case <-h.watchDone:
	case <-time.After(time.Minute):
		h.t.Fatal("the watch did not end")
	}
	return h.watchErr
}

// Traits returns the traits of the last EventSynced.
func (h *Harness) Traits() model.Traits {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.traits
}

// Ref makes a text of one reference.
func Ref(ref model.Reference, name string) model.Text { return model.Text{{Ref: ref, Name: name}} }

// Args makes an argument list of literals.
func Args(args ...string) (texts []model.Text) {
	for _, arg := range args {
		texts = append(texts, model.Literal(arg))
	}
	return texts
}

func buildCommand(name string, args ...string) []model.Text {
	self, err := os.Executable()
	if err != nil {
		panic(err)
	}
	return Args(append([]string{self, name}, args...)...)
}

// Service returns a new deployment of the test service, which listens on the port "http".
func Service(replicas int) driver.Deployment {
	id := model.NewID()
	return driver.Deployment{
		ID: id, Storage: model.NewID(), Incarnation: 1,
		Owner: model.Ref{Tenant: model.DefaultTenant, Location: "test", Family: "service", Name: "s" + id[:8]},
		Workload: &model.Workload{
			Image:   "regent.test/service",
			Command: buildCommand(modeService),
			Env: map[string]model.Text{
				"BIND": Ref(model.RefBind, ""), "PORT": Ref(model.RefPort, "http"), "REPLICA": Ref(model.RefReplica, ""),
			},
			Ports:     map[string]model.Port{"http": {Number: 8080}},
			Resources: model.Resources{CPU: 0.5, MemoryMB: 256},
			Replicas:  replicas,
			Check:     &model.Check{Port: "http"},
			Stop:      model.Stop{Signal: "SIGTERM", Timeout: model.Duration(10 * time.Second)},
		},
	}
}

// WithData adds to d a volume named "data" for its journal.
func WithData(d driver.Deployment, class model.VolumeClass) driver.Deployment {
	d.Workload.Volumes = map[string]model.Volume{"data": {Class: class, SizeMB: 16}}
	d.Workload.Env[EnvData] = Ref(model.RefVolume, "data")
	return d
}

// Prepare returns a copy of d as it would be applied: adapted, hashed, and with the next serial.
func (h *Harness) Prepare(d driver.Deployment) (prepared driver.Deployment) {
	h.t.Helper()
	data, err := json.Marshal(d)
	require.NoError(h.t, errors.Join(err, json.Unmarshal(data, &prepared)), "copy the deployment")
	if h.Adapt != nil {
		h.Adapt(prepared.Workload)
	}
	h.serial++
	prepared.Serial, prepared.Hash = h.serial, prepared.Workload.Hash()
	h.applied[d.ID] = prepared
	for name := range d.Workload.Volumes {
		h.volumes[driver.VolumeID{Storage: d.Storage, Name: name}] = true
	}
	return prepared
}

// Apply applies a copy of d, so the caller may go on to change d, and returns that copy.
func (h *Harness) Apply(d driver.Deployment) driver.Deployment {
	h.t.Helper()
	d = h.Prepare(d)
	require.NoError(h.t, h.Driver.ValidateWorkload(d.Workload, nil), "check")
	require.NoError(h.t, h.Driver.Apply(context.Background(), h.Fence, d), "apply")
	return d
}

// Run applies d, and waits until just its replicas run and all are ready.
func (h *Harness) Run(d driver.Deployment) *driver.Observation {
	h.t.Helper()
	return h.AwaitSettled(h.Apply(d))
}

// AwaitSettled waits until exactly the replicas of d, a result of Apply, run and are ready.
func (h *Harness) AwaitSettled(d driver.Deployment) *driver.Observation {
	h.t.Helper()
	return h.Await(d.ID, fmt.Sprintf("%d ready replicas of %v", d.Workload.Replicas, d.WorkloadVersion), func(o *driver.Observation) bool {
		return o.DeploymentMetadata == d.DeploymentMetadata && len(o.Replicas) == d.Workload.Replicas &&
			!slices.ContainsFunc(o.Replicas, func(r driver.Replica) bool { return r.Phase != driver.Ready || r.WorkloadVersion != d.WorkloadVersion })
	})
}

// Seen returns the latest observation of a deployment, or nil.
func (h *Harness) Seen(id string) *driver.Observation {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.observations[id]
}

// History returns the observations of a deployment since the previous call, and clears those of all deployments.
func (h *Harness) History(id string) []*driver.Observation {
	h.mu.Lock()
	defer h.mu.Unlock()
	history := h.history
	h.history = nil
	return slices.DeleteFunc(history, func(o *driver.Observation) bool { return o.ID != id })
}

// Await waits for an observation for which ok returns true.
func (h *Harness) Await(id, what string, ok func(*driver.Observation) bool) (o *driver.Observation) {
	h.t.Helper()
	testserver.WaitUntilNoError(h.t, what, func() error {
		if o = h.Seen(id); o == nil || !ok(o) {
			return fmt.Errorf("the watch shows %+v", o)
		}
		return nil
	})
	return o
}

// AwaitReplica waits for a replica for which ok returns true.
func (h *Harness) AwaitReplica(id, what string, ok func(driver.Replica) bool) driver.Replica {
	h.t.Helper()
	o := h.Await(id, what, func(o *driver.Observation) bool { return slices.ContainsFunc(o.Replicas, ok) })
	return o.Replicas[slices.IndexFunc(o.Replicas, ok)]
}

// AwaitFailed waits for a replica to fail.
func (h *Harness) AwaitFailed(id string) driver.Replica {
	h.t.Helper()
	return h.AwaitReplica(id, "a failed replica", func(r driver.Replica) bool { return r.Phase == driver.Failed })
}

// Remove removes a deployment, and waits until it is gone.
func (h *Harness) Remove(id string) {
	h.t.Helper()
	require.NoError(h.t, h.Driver.Remove(context.Background(), h.Fence, id), "remove")
	h.AwaitGone(id)
}

// AwaitGone waits until the watch knows no such deployment.
func (h *Harness) AwaitGone(id string) {
	h.t.Helper()
	testserver.WaitUntilNoError(h.t, "the deployment is deleted", func() error {
		if o := h.Seen(id); o != nil {
			return fmt.Errorf("the watch shows %+v", o)
		}
		return nil
	})
}

// AwaitAlive waits for the next two heartbeats, which is long enough for an unexpected restart to be observed.
func (h *Harness) AwaitAlive() {
	h.t.Helper()
	count := func() int {
		h.mu.Lock()
		defer h.mu.Unlock()
		return h.heartbeatCount
	}
	before := count()
	testserver.WaitUntil(h.t, "two heartbeats", func() bool { return count() >= before+2 })
}

// Logs returns a replica's last lines, or all if tail is negative.
func (h *Harness) Logs(id string, replica, tail int) (string, error) {
	logs, err := h.Driver.Logs(context.Background(), driver.LogQuery{Cluster: h.Fence.Cluster, ID: id, Replica: replica, Tail: tail})
	if err != nil {
		return "", err
	}
	defer logs.Close()
	data, err := io.ReadAll(logs)
	return string(data), err
}

// Report returns the last report in a replica's log, leaving out those of the earlier processes given.
func (h *Harness) Report(id string, replica int, earlier ...ProcessInfo) (report ProcessInfo) {
	h.t.Helper()
	testserver.WaitUntilNoError(h.t, "the service's report", func() error {
		logs, err := h.Logs(id, replica, -1)
		at := strings.LastIndex("\n"+logs, "\n"+reportPrefix)
		if err != nil || at < 0 {
			return fmt.Errorf("none in %q: %w", logs, err)
		}
		report = ProcessInfo{}
		if err := json.NewDecoder(strings.NewReader(logs[at+len(reportPrefix):])).Decode(&report); err != nil {
			return err
		}
		if slices.ContainsFunc(earlier, func(r ProcessInfo) bool { return r.Nonce == report.Nonce }) {
			return errors.New("it is still that of an earlier process")
		}
		return nil
	})
	return report
}

// expectSameProcess fails if a replica is no longer the process that gave the report.
func (h *Harness) expectSameProcess(id string, replica int, before ProcessInfo) {
	h.t.Helper()
	if now := h.Report(id, replica); now.Nonce != before.Nonce {
		h.t.Fatalf("replica %d was restarted", replica)
	}
}

// readUntilLine reads until a line holds text.
func (h *Harness) readUntilLine(lines *bufio.Reader, text string) {
	h.t.Helper()
	for {
		line, err := lines.ReadString('\n')
		if strings.Contains(line, text) {
			return
		}
		require.NoError(h.t, err, "read until "+text)
	}
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
