package agent_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/agent"
	"github.com/regent-cp/regent/agent/instance"
	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// dbFamily crash-loops if its FAILURE_MODE has the word broken in it, and is never ready if it has slow.
const dbFamily = `
name: db
options:
  failure_mode: {type: string, default: fine}
  memory: {type: integer, default: 100}
  replicas: {type: integer, default: 1}
secrets: {password: {generate: true}}
workload:
  command: [db]
  env: {FAILURE_MODE: "one ${options.failure_mode}", PASSWORD: "${secrets.password}"}
  ports: {main: 1}
  check: {port: main}
  replicas: ${options.replicas}
  resources: {cpu: 0.1, memory_mb: "${options.memory}"}
  volumes: {data: {class: local, size_mb: 10}}
outputs: {url: "${secrets.password}@${endpoints.main}", password: "${secrets.password}"}
rollout: {deadline: 1h}
`

// fakeDriver runs nothing, so that a test can hold replicas in states that real ones only pass through.
type fakeDriver struct {
	mu           sync.Mutex
	emit         func(driver.Event)
	observations map[string]driver.Observation
	// replacementLimit, unless it is 0, is how many replicas a change reaches.
	replacementLimit int
	paused           atomic.Bool
	// capabilities is what a watch reports.
	capabilities model.Capabilities
	// requiredPassword, unless it is empty, is the only one with which a replica starts.
	requiredPassword string
}

func (e *fakeDriver) Pause(paused bool) { e.paused.Store(paused) }

func (e *fakeDriver) ValidateWorkload(_, _ *model.Workload) error                       { return nil }
func (e *fakeDriver) Purge(context.Context, driver.FencingToken, driver.VolumeID) error { return nil }
func (e *fakeDriver) Logs(context.Context, driver.LogQuery) (io.ReadCloser, error) {
	return nil, driver.ErrNoLogs
}

func (e *fakeDriver) Apply(_ context.Context, f driver.FencingToken, d driver.Deployment) error {
	e.editObservation(d.ID, func(o *driver.Observation) {
		old := o.Replicas
		*o = driver.Observation{Cluster: f.Cluster, DeploymentMetadata: d.DeploymentMetadata}
		for i := range d.Workload.Replicas {
			r := driver.Replica{Index: i, WorkloadVersion: d.WorkloadVersion, Phase: driver.Ready, Endpoints: map[string]string{"main": fmt.Sprint("host:", i)}}
			if i < len(old) && e.replacementLimit != 0 && i >= e.replacementLimit {
				r = old[i]
			} else if strings.Contains(d.Workload.Env["FAILURE_MODE"].String(), "broken") || e.requiredPassword != "" && e.requiredPassword != d.Secrets["password"] {
				r.Phase = driver.Failed
			} else if strings.Contains(d.Workload.Env["FAILURE_MODE"].String(), "slow") {
				r.Phase, r.Endpoints = driver.Starting, nil
			}
			o.Replicas = append(o.Replicas, r)
		}
	})
	return nil
}

func (e *fakeDriver) editObservation(id string, change func(*driver.Observation)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	o := e.observations[id]
	o.Replicas = slices.Clone(o.Replicas)
	change(&o)
	e.observations[id] = o
	e.emit(driver.Event{Type: driver.EventChanged, Observation: &o})
}

func (e *fakeDriver) Remove(_ context.Context, _ driver.FencingToken, id string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.emit(driver.Event{Type: driver.EventDeleted, Observation: new(e.observations[id])})
	delete(e.observations, id)
	return nil
}

func (e *fakeDriver) Watch(ctx context.Context, _ driver.FencingToken, emit func(driver.Event)) error {
	e.mu.Lock()
	e.emit = emit
	for _, o := range e.observations {
		emit(driver.Event{Type: driver.EventChanged, Observation: &o})
	}
	emit(driver.Event{Type: driver.EventSynced, Capabilities: e.capabilities})
	e.mu.Unlock()
	for clock.Sleep(ctx, driver.HeartbeatInterval) {
		e.mu.Lock()
		emit(driver.Event{Type: driver.EventHeartbeat})
		e.mu.Unlock()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.emit = func(driver.Event) {}
	return ctx.Err()
}

// fixture is a store, a registry and a leader, with the family db in the location edge.
type fixture struct {
	*testing.T
	store  *store.Store
	lock   store.Lock
	keys   *secret.Keyring
	reg    *registry.Registry
	driver *fakeDriver
	// stepDown ends the term.
	stepDown func()
}

var (
	admin     = auth.Principal{Name: "root", Role: model.RoleAdmin}
	noOptions = registry.Options{}
)

func decode[T any](text string) *T {
	doc := new(T)
	return lo.Must(doc, document.Decode("", []byte(text), doc))
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	s := &fixture{T: t, keys: lo.Must(secret.NewKeyring(strings.Repeat("k", 32))), driver: &fakeDriver{observations: map[string]driver.Observation{}}}
	s.store, s.lock = storetest.Open(t, s.keys.Wrap)
	s.reg = registry.New(registry.Config{Store: s.store, Keys: s.keys})
	s.reg.SetLocations([]registry.Location{{Name: "edge", Engine: model.EngineHost, Driver: s.driver}})
	s.putFamily()
	s.startTerm()
	return s
}

func (s *fixture) startTerm() {
	term := storetest.AcquireTerm(s, s.store, s.lock)
	manager := agent.NewManager(agent.Config{
		Store: s.store, Term: term, GetSettings: s.reg.Settings, Render: s.reg.Render, Repinner: s.reg, Keys: s.keys,
		GetDrivers: func() (map[string]driver.Driver, <-chan struct{}) {
			return map[string]driver.Driver{"edge": s.driver}, nil
		},
		Log: zap.NewNop(), Metrics: instance.NewMetrics(prometheus.NewRegistry()),
	})
	var tasks sync.WaitGroup
	tasks.Go(func() { assert.NoError(s, manager.Run(term.Context())) })
	s.stepDown = func() { term.End(); tasks.Wait() }
	s.Cleanup(s.stepDown)
}

// restoreEarlierStoreAfter makes the store go back to what it was before do.
func (s *fixture) restoreEarlierStoreAfter(do func()) {
	var backup bytes.Buffer
	lo.Must0(s.store.Backup(s.Context(), &backup))
	do()
	s.stepDown()
	lo.Must0(s.store.Restore(s.Context(), &backup, true))
	s.startTerm()
}

// putFamily stores the family db, with pairs of old and new text replaced.
func (s *fixture) putFamily(pairs ...string) {
	lo.Must(s.reg.PutFamily(s.Context(), admin, decode[model.Family](strings.NewReplacer(pairs...).Replace(dbFamily)), noOptions))
}

func ref(name string) model.Ref {
	return model.Ref{Tenant: model.DefaultTenant, Location: "edge", Family: "db", Name: name}
}

// putInstance writes an instance and waits until that has had its effect.
func (s *fixture) putInstance(name, spec string) *model.Instance {
	s.Helper()
	doc := decode[model.Instance]("{location: edge, family: db, name: " + name + ", " + spec + "}")
	lo.Must(s.reg.PutInstance(s.Context(), admin, doc, noOptions))
	return s.awaitStatus(name, func(status *model.InstanceStatus) bool { return status.Settled })
}

func (s *fixture) getInstance(name string) *model.Instance {
	return lo.Must(s.reg.Instance(s.store.CachedState(), admin, ref(name)))
}

func (s *fixture) awaitStatus(name string, holds func(*model.InstanceStatus) bool) (inst *model.Instance) {
	s.Helper()
	testserver.WaitUntilNoError(s, "the status of "+name, func() error {
		if inst = s.getInstance(name); !holds(inst.Status) {
			return fmt.Errorf("%+v", inst.Status)
		}
		return nil
	})
	return inst
}

func (s *fixture) deleteInstance(name string) {
	lo.Must(s.reg.DeleteInstance(s.Context(), admin, ref(name), false, noOptions))
	testserver.WaitUntil(s, name+" has gone", func() bool { return record.Instances.Get(s.store.CachedState(), ref(name).Key()) == nil })
}

// awaitRollout waits for a state and the counts, such as "done updated=2 skipped=0 failed=0".
func (s *fixture) awaitRollout(want string) {
	s.Helper()
	testserver.WaitUntilNoError(s, "the rollout is "+want, func() error {
		r := lo.Must(s.reg.Family(s.store.CachedState(), admin, "db")).Status.Rollout
		if fmt.Sprintf("%s updated=%d skipped=%d failed=%d", r.State, r.Updated, r.Skipped, r.Failed) != want {
			return fmt.Errorf("%+v", r)
		}
		return nil
	})
}

// expectIncarnations checks how often each instance has been started, in the order of their names.
func (s *fixture) expectIncarnations(want ...uint64) {
	s.Helper()
	var got []uint64
	for _, inst := range record.Instances.Scan(s.store.CachedState(), "") {
		got = append(got, s.getInstance(inst.Name).Status.Incarnation)
	}
	if !slices.Equal(got, want) {
		s.Errorf("the incarnations are %v, want %v", got, want)
	}
}
