package location

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/model"
)

// TimedObservation is an observation and the time at which it arrived.
type TimedObservation struct {
	*driver.Observation
	ObservedAt time.Time
}

// ObservationCache holds the latest driver.Observation of each deployment. It
// is invalid until the Synced event, because a deployment that is not listed
// yet would appear deleted.
type ObservationCache struct {
	cluster, location string

	mu sync.Mutex
	// syncedAt is zero while the cache is invalid.
	syncedAt     time.Time
	outage       error
	traits       model.Traits
	capabilities model.Capabilities
	byInstance   map[string][]TimedObservation
	// instanceKeys is by deployment id.
	instanceKeys map[string]string
	foreign      map[string]struct{}
}

func newObservationCache(cluster, location string) *ObservationCache {
	c := &ObservationCache{cluster: cluster, location: location}
	c.reset(nil)
	return c
}

// reset empties and invalidates the cache. A non-nil outage makes the location unreachable.
func (c *ObservationCache) reset(outage error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.syncedAt, c.outage = time.Time{}, outage
	c.byInstance, c.instanceKeys, c.foreign = map[string][]TimedObservation{}, map[string]string{}, map[string]struct{}{}
}

func (c *ObservationCache) markSynced(e driver.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.syncedAt, c.outage, c.traits, c.capabilities = time.Now(), nil, e.Traits, e.Capabilities
}

// applyEvent applies a change or a deletion. It returns the deployment's
// instance key, or "" if it belongs to another cluster or location.
func (c *ObservationCache) applyEvent(e driver.Event) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	o := e.Observation
	if o.Cluster != c.cluster {
		if e.Type == driver.EventDeleted {
			delete(c.foreign, o.Cluster+o.ID)
		} else {
			c.foreign[o.Cluster+o.ID] = struct{}{}
		}
		return ""
	}
	key := c.instanceKeys[o.ID]
	// The slice is copied because callers of ListByInstance keep it.
	c.byInstance[key] = slices.DeleteFunc(slices.Clone(c.byInstance[key]), func(old TimedObservation) bool { return old.ID == o.ID })
	if len(c.byInstance[key]) == 0 {
		delete(c.byInstance, key)
	}
	delete(c.instanceKeys, o.ID)
	// Two locations may share an engine. Each ignores the other's deployments.
	if e.Type == driver.EventChanged && o.Owner.Location == c.location {
		key = o.Owner.Key()
		c.instanceKeys[o.ID] = key
		c.byInstance[key] = append(slices.Clip(c.byInstance[key]), TimedObservation{o, time.Now()})
	}
	return key
}

// ListByInstance returns the deployments that have an instance key, and when
// the cache became valid. The time is zero while it is invalid.
func (c *ObservationCache) ListByInstance(key string) (observations []TimedObservation, syncedAt time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.syncedAt.IsZero() {
		return nil, c.syncedAt
	}
	return c.byInstance[key], c.syncedAt
}

// GetInstanceKey returns the instance key of a deployment id, or "".
func (c *ObservationCache) GetInstanceKey(id string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.instanceKeys[id]
}

// ListInstanceKeys returns the instance key of every deployment.
func (c *ObservationCache) ListInstanceKeys() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.byInstance))
}

// GetCapabilities returns what the driver reported with its latest listing.
func (c *ObservationCache) GetCapabilities() model.Capabilities {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.capabilities
}

// isAbsent reports whether a deployment is known not to exist.
func (c *ObservationCache) isAbsent(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.syncedAt.IsZero() && c.instanceKeys[id] == ""
}

// computeLocationStatus returns the location's record. During the first listing that is stored, unchanged.
func (c *ObservationCache) computeLocationStatus(stored record.Location) record.Location {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !c.syncedAt.IsZero():
		return record.Location{Reachable: true, Traits: c.traits, Foreign: len(c.foreign), Capabilities: c.capabilities}
	case c.outage != nil:
		stored.Reachable, stored.Reason = false, "the location cannot be reached: "+c.outage.Error()
	}
	return stored
}
