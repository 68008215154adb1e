package idle

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/model"
)

const (
	idleTimeout = time.Minute
	instanceKey = "default/edge/notebook/a"
)

// startReplica starts a server for idle probes. It lives outside the simulated clock, so its
// own is decades ahead of the leader's.
func startReplica(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/status" && r.Header.Get("Authorization") != "token running" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func reportIdleFor(d time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"activity": {"last": %q}}`, time.Now().Add(-d).Format(time.RFC3339Nano))
	}
}

func respondWith(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }
}

type fixture struct {
	*testing.T
	store *store.Store
	lock  store.Lock
	// beforeProbe, if set, is called before each probe is sent.
	beforeProbe func()
}

// runWithFakeClock runs a test in a synctest bubble.
func runWithFakeClock(t *testing.T, test func(f *fixture)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t}
		f.store, f.lock = storetest.Open(t, nil)
		test(f)
	})
}

// RoundTrip implements http.RoundTripper.
func (f *fixture) RoundTrip(r *http.Request) (*http.Response, error) {
	if f.beforeProbe != nil {
		f.beforeProbe()
	}
	return newProbeClient().Transport.RoundTrip(r)
}

func openPlainSecrets(_ store.View, layers ...map[string]record.Secret) (map[string]string, error) {
	values := map[string]string{}
	for _, secrets := range layers {
		for name, secret := range secrets {
			values[name] = string(secret.Sealed)
		}
	}
	return values, nil
}

// startTerm runs a Controller in a new term, and returns a function that ends it.
func (f *fixture) startTerm() (endTerm func()) {
	term := storetest.AcquireTerm(f.T, f.store, f.lock)
	c := NewController(Config{
		Store: f.store, Term: term, OpenSecrets: openPlainSecrets, Log: zap.NewNop(),
		GetSettings: func(v store.View) *model.Settings {
			return new(record.ValueOrZero(record.LiveSettings.Get(v, "")).Settings)
		},
	})
	c.client.Transport = f
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(f, c.Run(term.Context())) })
	endTerm = func() { term.End(); running.Wait() }
	f.Cleanup(endTerm)
	synctest.Wait()
	return endTerm
}

func (f *fixture) write(change func(tx *store.Txn)) {
	f.Helper()
	require.NoError(f, f.store.Write(f.Context(), func(tx *store.Txn) error { change(tx); return nil }))
	synctest.Wait()
}

// putRunningInstance stores an instance with a replica at each endpoint, and a pending rotation of its token.
func (f *fixture) putRunningInstance(endpoints ...string) {
	f.write(func(tx *store.Txn) {
		record.Instances.Put(tx, instanceKey, &record.Instance{
			Ref: model.RefFromKey(instanceKey), Revision: 1, UpdatedAt: time.Now(), Spec: model.InstanceSpec{IdleTimeout: model.Duration(idleTimeout)},
			Secrets: map[string]record.Secret{"token": {Sealed: []byte("pending")}},
		})
		record.Statuses.Put(tx, instanceKey, &record.Status{
			State: model.StateRunning, Settled: true, ObservedRevision: 1, Endpoints: map[string][]string{"http": endpoints},
		})
		record.Plans.Put(tx, instanceKey, &record.Plan{Target: &record.WorkloadRevision{
			Secrets: map[string]record.Secret{"token": {Sealed: []byte("running")}},
			Workload: &model.Workload{Replicas: len(endpoints), Idle: &model.IdleProbe{
				Port: "http", Path: "/status", Field: "activity.last",
				Headers: map[string]model.Text{"Authorization": {{Literal: "token "}, {Ref: model.RefSecret, Name: "token"}}},
			}},
		}})
	})
}

// expectSuspended also checks that the instance's revision has not changed.
func (f *fixture) expectSuspended(when string, expected bool) {
	f.Helper()
	inst := record.Instances.Get(f.store.CachedState(), instanceKey)
	require.Equal(f, expected, record.IsSuspended(f.store.CachedState(), inst), when)
	require.EqualValues(f, 1, inst.Revision)
}

// wakeInstance writes what the registry does for a start request.
func wakeInstance(tx *store.Txn) {
	record.Suspensions.Put(tx, instanceKey, &record.Suspension{Serial: tx.Revision(), At: time.Now()})
}

func TestIdlenessCountsFromTheLatestStart(t *testing.T) {
	endpoints := []string{startReplica(t, reportIdleFor(time.Hour)), startReplica(t, respondWith(`{"activity": {"last": 1000000000.5}}`))}
	runWithFakeClock(t, func(f *fixture) {
		endTerm := f.startTerm()
		f.putRunningInstance(endpoints...)
		for round := range 3 {
			synctest.Sleep(idleTimeout / 2)
			if round == 2 {
				endTerm()
				f.startTerm()
			}
			synctest.Sleep(idleTimeout/2 - time.Second)
			f.expectSuspended("before the timeout", false)
			synctest.Sleep(2 * time.Second)
			f.expectSuspended("after the timeout", true)
			f.write(wakeInstance)
		}
	})
}

func TestOnlyAnIdleResponseFromEveryReplicaSuspends(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"in use":        reportIdleFor(idleTimeout / 2),
		"in the future": reportIdleFor(-time.Hour),
		"not JSON":      respondWith("idle"),
		"no field":      respondWith("{}"),
		"null":          respondWith(`{"activity": {"last": null}}`),
		"zero":          respondWith(`{"activity": {"last": 0}}`),
		"zero time":     respondWith(`{"activity": {"last": "0001-01-01T00:00:00Z"}}`),
		"hangs up":      func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"an error": func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusBadGateway)
			reportIdleFor(time.Hour)(w, r)
		},
		"a redirect": func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/status" {
				http.Redirect(w, r, "/elsewhere", http.StatusFound)
			} else {
				reportIdleFor(time.Hour)(w, r)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			var probeCount atomic.Int32
			counted := func(w http.ResponseWriter, r *http.Request) { probeCount.Add(1); handler(w, r) }
			endpoints := []string{startReplica(t, reportIdleFor(time.Hour)), startReplica(t, counted)}
			runWithFakeClock(t, func(f *fixture) {
				f.startTerm()
				f.putRunningInstance(endpoints...)
				synctest.Sleep(3 * idleTimeout)
				if f.expectSuspended("after three timeouts", false); probeCount.Load() < 2 {
					f.Errorf("it was probed %d times", probeCount.Load())
				}
			})
		})
	}
}

func TestAStartDuringTheProbeWins(t *testing.T) {
	endpoint := startReplica(t, reportIdleFor(time.Hour))
	runWithFakeClock(t, func(f *fixture) {
		started := make(chan error, 1)
		f.beforeProbe = func() {
			started <- f.store.Write(f.Context(), func(tx *store.Txn) error { wakeInstance(tx); return nil })
		}
		f.startTerm()
		f.putRunningInstance(endpoint)
		require.NoError(f, <-started)
		synctest.Sleep(idleTimeout / 2)
		f.expectSuspended("after the start", false)
	})
}

func TestAPausedLocationSuspendsNothing(t *testing.T) {
	endpoint := startReplica(t, reportIdleFor(time.Hour))
	runWithFakeClock(t, func(f *fixture) {
		paused := model.Settings{Locations: map[string]model.LocationSettings{"edge": {Paused: new(true)}}}
		f.write(func(tx *store.Txn) { record.LiveSettings.Put(tx, "", &record.Settings{Settings: paused}) })
		f.startTerm()
		f.putRunningInstance(endpoint)
		synctest.Sleep(2 * idleTimeout)
		f.expectSuspended("while paused", false)
		f.write(func(tx *store.Txn) { record.LiveSettings.Delete(tx, "") })
		synctest.Sleep(3 * time.Second)
		f.expectSuspended("once resumed", true)
	})
}
