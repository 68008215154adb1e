package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/rollingupdate"
	"github.com/regent-cp/regent/model"
)

const (
	// workerCount keeps a slow log or deletion from delaying other deployments.
	workerCount = 8
	// pingTimeout is how long the API server may take to respond before the watch ends.
	pingTimeout = 10 * time.Second
	// driftGracePeriod is how long objects may disagree before that is drift. After a write, each informer has its own lag.
	driftGracePeriod = 2 * time.Second
	// requeueDelay is the polling interval for state that changes without an event.
	requeueDelay = 500 * time.Millisecond
)

// watch is one call of Watch.
type watch struct {
	*Driver
	token driver.FencingToken
	cache *informers
	queue workqueue.TypedRateLimitingInterface[string]

	mu     sync.Mutex
	emit   func(driver.Event)
	states map[string]*watchState
}

// watchState is a watch's state for one StatefulSet. Only one worker accesses it at a time.
type watchState struct {
	reported        *driver.Observation
	incompleteSince time.Time
	output          map[containerAttempt]string
	crashes         map[types.UID]*rollingupdate.CrashCounter
	update          rollingupdate.Tracker
}

// Watch implements driver.Driver. It also carries out rolling changes.
func (d *Driver) Watch(ctx context.Context, f driver.FencingToken, emit func(driver.Event)) error {
	if err := d.ping(ctx, f); err != nil {
		return err
	}
	w := &watch{
		Driver: d, token: f, emit: emit, states: map[string]*watchState{},
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](100*time.Millisecond, 30*time.Second)),
	}
	ctx, fail := context.WithCancelCause(logr.NewContext(ctx, d.newClientLogger()))
	var running sync.WaitGroup
	defer running.Wait()
	defer w.queue.ShutDown()
	defer fail(nil)

	w.cache = newInformers(d.api, w.queue.Add, fail)
	var listed []cache.DoneChecker
	for _, informer := range w.cache.all {
		running.Go(func() { informer.RunWithContext(ctx) })
		listed = append(listed, informer.HasSyncedChecker())
	}
	running.Go(func() {
		if !cache.WaitFor(ctx, "", listed...) {
			return
		}
		for _, name := range w.cache.sets.index.ListIndexFuncValues(bySet) {
			w.publishObservation(ctx, name, false)
		}
		w.send(driver.Event{Type: driver.EventSynced, Traits: model.Traits{Isolated: true, EnforcesLimits: true}, Capabilities: w.config.capabilities()})
		for range workerCount {
			running.Go(func() { w.runWorker(ctx) })
		}
	})

	// Informers retry an unreachable server without reporting it, so ping detects that.
	for tick := time.Tick(driver.HeartbeatInterval / 2); ; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-tick:
		}
		if err := d.ping(ctx, f); err != nil {
			fail(err)
		} else {
			w.send(driver.Event{Type: driver.EventHeartbeat})
		}
	}
}

func (d *Driver) ping(ctx context.Context, f driver.FencingToken) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	err := d.checkEpoch(ctx, f)
	if _, fenced := errors.AsType[*driver.FencedError](err); err == nil || fenced {
		return err
	}
	return fmt.Errorf("check the epoch in the Kubernetes API: %w", err)
}

func (w *watch) send(e driver.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.emit(e)
}

func (w *watch) runWorker(ctx context.Context) {
	for {
		name, closed := w.queue.Get()
		if closed || ctx.Err() != nil {
			return
		}
		if s, replicas := w.publishObservation(ctx, name, true); s != nil {
			switch requeue, err := w.advanceUpdate(ctx, w.token, s, replicas); {
			case err != nil && ctx.Err() == nil:
				w.log.Warn("rolling update step failed", zap.String("statefulset", name), zap.Stringer("instance", s.record.Label.Owner), zap.Error(err))
				w.queue.AddRateLimited(name)
			case requeue:
				w.queue.AddAfter(name, requeueDelay)
			default:
				w.queue.Forget(name)
			}
		}
		w.queue.Done(name)
	}
}

// publishObservation emits the StatefulSet's observation if it has changed. It returns the arguments of
// advanceUpdate, or nil if there is no such StatefulSet.
func (w *watch) publishObservation(ctx context.Context, name string, withOutput bool) (*observedObjects, []rollingupdate.Replica) {
	s := w.cache.collectObjects(name)
	t := w.getOrCreateState(name, s)
	if s == nil {
		return nil, nil
	}
	crashes := make(map[types.UID]*rollingupdate.CrashCounter, len(s.pods))
	for _, pod := range s.pods {
		crashes[pod.UID] = cmp.Or(t.crashes[pod.UID], &rollingupdate.CrashCounter{})
	}
	t.crashes = crashes
	now := time.Now()
	o := s.observe(crashes, now)
	switch {
	case o.Removing || !s.isIncomplete():
		t.incompleteSince = time.Time{}
	case t.incompleteSince.IsZero() || w.writes.has(o.ID):
		t.incompleteSince = now
		w.queue.AddAfter(name, driftGracePeriod)
	case now.Sub(t.incompleteSince) < driftGracePeriod:
		w.queue.AddAfter(name, driftGracePeriod-now.Sub(t.incompleteSince))
	default:
		o.Drifted = true
	}
	o.Drifted = o.Drifted || s.isEdited() && !o.Removing
	for _, r := range o.Replicas {
		// Neither the end of the minimum ready time nor that of a crash loop causes an event.
		switch pod := s.findPod(r.Index); {
		case pod == nil || findActiveContainer(pod).State.Running == nil:
		case r.Phase == driver.Failed:
			w.queue.AddAfter(name, 2*requeueDelay)
		case r.Phase == driver.Starting && timeUntilMinReady(pod, now) > 0:
			w.queue.AddAfter(name, timeUntilMinReady(pod, now))
		}
	}
	if withOutput && o.Cluster == w.token.Cluster {
		t.output = w.addOutput(ctx, s, o, t.output)
	}
	if !reflect.DeepEqual(o, t.reported) {
		t.reported = o
		w.send(driver.Event{Type: driver.EventChanged, Observation: o})
	}
	replicas := s.describeUpdate(o)
	t.update.Observe(o.WorkloadVersion, replicas)
	return s, replicas
}

// getOrCreateState returns the state for s, or nil if s is nil. It first emits EventDeleted for an earlier
// deployment of that name.
func (w *watch) getOrCreateState(name string, s *observedObjects) *watchState {
	w.mu.Lock()
	defer w.mu.Unlock()
	if t := w.states[name]; t != nil {
		last := t.reported
		if s != nil && s.record.Cluster == last.Cluster && s.record.Label.ID == last.ID {
			return t
		}
		delete(w.states, name)
		w.emit(driver.Event{Type: driver.EventDeleted, Observation: &driver.Observation{Cluster: last.Cluster, ID: last.ID}})
	}
	if s != nil {
		w.states[name] = &watchState{}
	}
	return w.states[name]
}
