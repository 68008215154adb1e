package watch

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Commits coalesce during a delay after each transition. The delay grows with
// the number of watchers, which bounds their total rate of wake-ups.
const (
	delayPerWatcher = 2 * time.Millisecond
	minDelay        = 20 * time.Millisecond
	maxDelay        = time.Second
)

// Broadcaster moves all watchers through the same states of the store, so that
// each change is computed and encoded once (BenchmarkWatchers in package api).
// It keeps only the latest transition: a watcher that falls behind holds an old
// state, and computes its own transition from it.
type Broadcaster struct {
	store        *store.Store
	cache        *EncodingCache
	watcherCount atomic.Int64

	mu     sync.Mutex
	latest *Transition
}

// Transition leads from one state of the store to a later one.
type Transition struct {
	Previous, Current *store.State
	// ListChanges returns the changes in key order. The caller must not modify them.
	ListChanges func() []InstanceChange
	// Superseded is closed once there is a later transition.
	Superseded chan struct{}
}

// InstanceChange is an instance whose document may differ between two states.
type InstanceChange struct {
	// Previous and Current are nil if the instance does not exist in that state.
	Previous, Current *record.Instance

	encodeWithOutput, encodeWithoutOutput func() ([]byte, error)
}

// Encode is EncodingCache.Encode for Current, which must not be nil.
func (c InstanceChange) Encode(withOutput bool) ([]byte, error) {
	if withOutput {
		return c.encodeWithOutput()
	}
	return c.encodeWithoutOutput()
}

// NewBroadcaster returns a Broadcaster, which publishes transitions while Run runs.
func NewBroadcaster(s *store.Store, cache *EncodingCache) *Broadcaster {
	return &Broadcaster{store: s, cache: cache, latest: &Transition{Superseded: make(chan struct{})}}
}

// Run implements reconcile.Runnable.
func (b *Broadcaster) Run(ctx context.Context) error {
	return reconcile.Watch(ctx, b.store, nil, func(reconcile.Change) error {
		if b.publishTransition() {
			clock.Sleep(ctx, min(max(time.Duration(b.watcherCount.Load())*delayPerWatcher, minDelay), maxDelay))
		}
		return nil
	})
}

// publishTransition advances to the store's cached state, and returns false if
// that is already published. It reads the state under b.mu, as Subscribe does,
// so that no transition ends in a state older than a watcher's initial one.
func (b *Broadcaster) publishTransition() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	previous, current := b.latest.Current, b.store.CachedState()
	if current == previous {
		return false
	}
	close(b.latest.Superseded)
	b.latest = &Transition{
		Previous: previous, Current: current, Superseded: make(chan struct{}),
		ListChanges: sync.OnceValue(func() []InstanceChange { return b.computeChanges(previous, current) }),
	}
	return true
}

// Subscribe registers a watcher until Unsubscribe. It returns the watcher's initial
// state, and a channel that is closed once GetTransition ends in that state or a later one.
func (b *Broadcaster) Subscribe() (initial *store.State, superseded <-chan struct{}) {
	b.watcherCount.Add(1)
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.store.CachedState(), b.latest.Superseded
}

// Unsubscribe undoes one call of Subscribe.
func (b *Broadcaster) Unsubscribe() { b.watcherCount.Add(-1) }

// GetTransition returns the transition from since to the latest published state.
func (b *Broadcaster) GetTransition(since *store.State) *Transition {
	b.mu.Lock()
	latest := b.latest
	b.mu.Unlock()
	if latest.Previous == since {
		return latest
	}
	return &Transition{
		Previous: since, Current: latest.Current, Superseded: latest.Superseded,
		ListChanges: func() []InstanceChange { return b.computeChanges(since, latest.Current) },
	}
}

func (b *Broadcaster) computeChanges(previous, current *store.State) []InstanceChange {
	keys := listChangedInstanceKeys(previous, current)
	changes := make([]InstanceChange, len(keys))
	for i, key := range keys {
		inst := record.Instances.Get(current, key)
		encodeOnce := func(withOutput bool) func() ([]byte, error) {
			return sync.OnceValues(func() ([]byte, error) { return b.cache.Encode(current, key, inst, withOutput) })
		}
		changes[i] = InstanceChange{record.Instances.Get(previous, key), inst, encodeOnce(true), encodeOnce(false)}
	}
	return changes
}

// listChangedInstanceKeys returns the sorted keys of the instances whose documents may differ.
func listChangedInstanceKeys(previous, current *store.State) (keys []string) {
	for _, storeKey := range store.ListChangedKeys(current, previous) {
		switch topic, ok := parseTopic(storeKey); {
		case ok && topic.kind == kindInstance:
			keys = append(keys, topic.name)
		case ok && topic.kind == kindLocation && getOutage(previous, topic.name) != getOutage(current, topic.name):
			for key := range record.Instances.Keys(current, "") {
				if model.RefFromKey(key).Location == topic.name {
					keys = append(keys, key)
				}
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// outage is the part of a location's record that appears in its instances' status.
type outage struct {
	isUnreachable bool
	reason        string
}

func getOutage(v store.View, location string) outage {
	if l := record.Locations.Get(v, location); l != nil && !l.Reachable {
		return outage{isUnreachable: true, reason: l.Reason}
	}
	return outage{}
}
