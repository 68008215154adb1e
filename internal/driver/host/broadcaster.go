//go:build linux

package host

import (
	"context"
	"reflect"
	"sync"
	"time"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/notify"
	"github.com/regent-cp/regent/model"
)

// broadcaster holds the latest observation of each deployment and sends changes to
// watchers. A slow watcher gets only the latest event of each deployment.
type broadcaster struct {
	mu       sync.Mutex
	latest   map[string]*driver.Observation
	watchers map[*watcher]struct{}
}

type watcher struct {
	changed notify.Signal
	pending map[string]driver.Event
}

func (b *broadcaster) publish(eventType driver.EventType, o *driver.Observation) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case eventType == driver.EventDeleted:
		delete(b.latest, o.ID)
	case reflect.DeepEqual(b.latest[o.ID], o):
		return
	case b.latest == nil:
		b.latest = map[string]*driver.Observation{o.ID: o}
	default:
		b.latest[o.ID] = o
	}
	for w := range b.watchers {
		w.pending[o.ID] = driver.Event{Type: eventType, Observation: o}
		w.changed.Notify()
	}
}

func (b *broadcaster) getObservation(id string) *driver.Observation {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.latest[id]
}

// subscribe returns a watcher that has a pending event for every deployment.
func (b *broadcaster) subscribe() *watcher {
	b.mu.Lock()
	defer b.mu.Unlock()
	w := &watcher{changed: notify.NewSignal(), pending: make(map[string]driver.Event, len(b.latest))}
	for id, o := range b.latest {
		w.pending[id] = driver.Event{Type: driver.EventChanged, Observation: o}
	}
	if b.watchers == nil {
		b.watchers = map[*watcher]struct{}{}
	}
	b.watchers[w] = struct{}{}
	return w
}

func (b *broadcaster) unsubscribe(w *watcher) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.watchers, w)
}

func (b *broadcaster) emitPending(w *watcher, emit func(driver.Event)) {
	b.mu.Lock()
	pending := w.pending
	w.pending = map[string]driver.Event{}
	b.mu.Unlock()
	for _, e := range pending {
		emit(e)
	}
}

// Watch implements driver.Driver. It raises the cluster's epoch before it
// lists, and returns a FencedError once a later leader has raised it.
func (h *Host) Watch(ctx context.Context, f driver.FencingToken, emit func(driver.Event)) error {
	if err := h.runWrite(ctx, f, func() error { return nil }); err != nil {
		return err
	}
	w := h.broadcaster.subscribe()
	defer h.broadcaster.unsubscribe(w)
	h.broadcaster.emitPending(w, emit)
	emit(driver.Event{
		Type:         driver.EventSynced,
		Traits:       model.Traits{Isolated: h.sandbox != nil, EnforcesLimits: h.cgroups.Root.EnforcesLimits},
		Capabilities: model.Capabilities{model.CapabilitySharedVolumes, model.CapabilityRemotePause},
	})
	heartbeat := time.NewTicker(driver.HeartbeatInterval / 2)
	defer heartbeat.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-h.ctx.Done():
			return errClosed
		case <-w.changed:
			h.broadcaster.emitPending(w, emit)
		case <-heartbeat.C:
			if err := f.CheckEpoch(h.fence.getEpoch(f.Cluster)); err != nil {
				return err
			}
			emit(driver.Event{Type: driver.EventHeartbeat})
		}
	}
}
