// Package watch distributes the store's changes to the API's requests, and
// encodes each changed instance once for all of them.
package watch

import (
	"context"
	"sync"

	"github.com/regent-cp/regent/internal/notify"
	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
)

// Topic is a set of store keys to which a request can subscribe.
type Topic struct {
	kind topicKind
	name string
}

type topicKind int

const (
	kindInstance topicKind = iota
	kindLocation
	kindTokens
)

// InstanceTopic covers the spec, status, suspension and volumes of the instance with the given key.
func InstanceTopic(key string) Topic { return Topic{kindInstance, key} }

// LocationTopic covers the record of the named location.
func LocationTopic(name string) Topic { return Topic{kindLocation, name} }

// TokensTopic covers every stored token.
func TokensTopic() Topic { return Topic{kind: kindTokens} }

func parseTopic(storeKey string) (Topic, bool) {
	if key, ok := record.Instances.Match(storeKey); ok {
		return InstanceTopic(key), true
	}
	if key, ok := record.Statuses.Match(storeKey); ok {
		return InstanceTopic(key), true
	}
	if key, ok := record.Suspensions.Match(storeKey); ok {
		return InstanceTopic(key), true
	}
	if key, ok := record.Storages.Match(storeKey); ok {
		return InstanceTopic(key), true
	}
	if name, ok := record.Locations.Match(storeKey); ok {
		return LocationTopic(name), true
	}
	_, ok := record.Tokens.Match(storeKey)
	return TokensTopic(), ok
}

// Notifier wakes only the subscribers of the topics that a commit changes, so
// the cost of a commit does not grow with the number of unrelated waits.
type Notifier struct {
	store *store.Store

	mu          sync.Mutex
	subscribers map[Topic]map[notify.Signal]bool
}

// NewNotifier returns a Notifier, which sends notifications while Run runs.
func NewNotifier(s *store.Store) *Notifier {
	return &Notifier{store: s, subscribers: map[Topic]map[notify.Signal]bool{}}
}

// Run implements reconcile.Runnable.
func (n *Notifier) Run(ctx context.Context) error {
	return reconcile.Watch(ctx, n.store, nil, func(change reconcile.Change) error {
		n.notifySubscribers(change.Keys)
		return nil
	})
}

// Subscribe returns a channel on which the notifications for topics coalesce.
func (n *Notifier) Subscribe(topics ...Topic) (changed <-chan struct{}, unsubscribe func()) {
	signal := notify.NewSignal()
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, topic := range topics {
		if n.subscribers[topic] == nil {
			n.subscribers[topic] = map[notify.Signal]bool{}
		}
		n.subscribers[topic][signal] = true
	}
	return signal, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		for _, topic := range topics {
			if delete(n.subscribers[topic], signal); len(n.subscribers[topic]) == 0 {
				delete(n.subscribers, topic)
			}
		}
	}
}

func (n *Notifier) notifySubscribers(storeKeys []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, key := range storeKeys {
		if topic, ok := parseTopic(key); ok {
			for signal := range n.subscribers[topic] {
				signal.Notify()
			}
		}
	}
}
