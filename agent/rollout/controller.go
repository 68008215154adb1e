package rollout

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// revalidationInterval is how often an instance that failed validation is
// validated again. No single record signals that its tenant's quota has capacity.
const revalidationInterval = 3 * time.Second

// keySet is a set of instance keys.
type keySet map[string]struct{}

// changeSet is what has changed in the store since a controller's last step.
type changeSet struct {
	keys keySet
	// all is true if the change may affect every outdated instance.
	all bool
}

// controller runs one family's rollout.
type controller struct {
	cfg    *Config
	family string
	log    *zap.Logger
	// pending is guarded by Manager.mu. The other fields belong to reconcile.
	pending changeSet

	// uncommitted holds the changed keys of a step that failed.
	uncommitted keySet
	target      record.Pin
	members     keySet
	// outdated holds the instances that are not on target.
	outdated map[string]*pinUpdate
	// sortedKeys holds the keys of outdated, and of some that have left it. It is nil when it must be rebuilt.
	sortedKeys []string
	// batchSize is how many pins one write updates.
	batchSize int
	// revalidateAt is when to validate every outdated instance again, or zero.
	revalidateAt time.Time
}

func newController(cfg *Config, family string) *controller {
	return &controller{
		cfg: cfg, family: family, log: cfg.Log.With(zap.String("family", family)),
		pending: changeSet{keys: keySet{}}, members: keySet{}, outdated: map[string]*pinUpdate{},
	}
}

// reconcile computes and commits the rollout's next step.
func (c *controller) reconcile(ctx context.Context, state *store.State, changes changeSet) (requeueAt time.Time, err error) {
	maps.Copy(changes.keys, c.uncommitted)
	if !c.revalidateAt.IsZero() && !time.Now().Before(c.revalidateAt) {
		changes.all, c.revalidateAt = true, time.Time{}
	}
	family := record.Families.Get(state, c.family)
	c.updateIndex(state, record.GetLatestPin(state, family), changes)

	existing := record.Rollouts.Get(state, c.family)
	stored := record.ValueOrZero(existing)
	if existing == nil {
		stored.LastGoodPin = c.findOldestPin()
	}
	policy := record.GetRolloutPolicy(state, c.family, c.target)
	step := computeNextStep(stepInput{
		target:            c.target,
		resumed:           family.Resumed,
		policy:            policy,
		hasLongerDeadline: policy.EffectiveDeadline() > record.GetRolloutPolicy(state, c.family, stored.Target).EffectiveDeadline(),
		instanceCount:     len(c.members),
		candidates:        c.listCandidates(state, stored.InFlight, changes.keys),
		batchSize:         c.batchSize,
	}, stored)

	c.uncommitted = nil
	if err = c.commitStep(ctx, state, step); err != nil {
		c.uncommitted = changes.keys
	}
	switch {
	case errors.Is(err, errStaleRead):
		// The write conflicted with a newer commit, which the store watch should have delivered after 1 ms.
		return time.Now().Add(time.Millisecond), nil
	case errors.Is(err, errRepinFailed), model.CodeOf(err) == model.CodeTooLarge:
		// Updates that are valid one by one may exceed a quota or the size of a write together.
		c.batchSize, c.revalidateAt = max(c.batchSize/2, 1), time.Now()
		for _, update := range c.outdated {
			update.isValid = false
		}
	}
	return c.revalidateAt, err
}

// updateIndex updates members and outdated, at a cost proportional to the changes.
func (c *controller) updateIndex(v store.View, target record.Pin, changes changeSet) {
	dirty := changes.keys
	if target != c.target {
		c.target, c.batchSize = target, store.MaxKeys-1
		maps.Copy(dirty, c.members)
		clear(c.outdated)
	}
	if changes.all {
		for key := range c.outdated {
			dirty[key] = struct{}{}
		}
	}
	settings := c.cfg.GetSettings(v)
	for key := range dirty {
		inst := record.Instances.Get(v, key)
		if inst == nil {
			delete(c.members, key)
		} else {
			c.members[key] = struct{}{}
		}
		if inst == nil || inst.Pin == target {
			delete(c.outdated, key)
			continue
		}
		update := c.outdated[key]
		if update == nil {
			c.sortedKeys = nil
		}
		if update == nil || update.from != inst || !update.isValid {
			update = c.revalidate(v, inst, update)
			c.outdated[key] = update
		}
		update.class = classifyOutdated(v, settings, update)
	}
}

// revalidate plans an instance's pin update anew. previous may be nil.
func (c *controller) revalidate(v store.View, inst *record.Instance, previous *pinUpdate) *pinUpdate {
	update, err := planPinUpdate(c.cfg, v, inst, c.target)
	if err == nil {
		return update
	}
	if c.revalidateAt.IsZero() {
		c.revalidateAt = time.Now().Add(revalidationInterval)
	}
	if update.isErrorLogged = true; previous == nil || !previous.isErrorLogged {
		c.log.Warn("rollout skipped instance: validation failed", zap.String("instance", inst.Key()), zap.Uint64("family_revision", c.target.Family), zap.Error(err))
	}
	return update
}

// findOldestPin returns the substitute for the last good pin of a family with no rollout record.
func (c *controller) findOldestPin() record.Pin {
	oldest := c.target
	for _, update := range c.outdated {
		if update.from.Pin.Family <= oldest.Family {
			oldest = update.from.Pin
		}
	}
	return oldest
}

func (c *controller) listCandidates(v store.View, inFlight []string, dirty keySet) []candidate {
	if c.sortedKeys == nil || len(c.sortedKeys) > 2*len(c.outdated) {
		c.sortedKeys = slices.Sorted(maps.Keys(c.outdated))
	}
	candidates := make([]candidate, 0, len(c.outdated)+len(inFlight))
	for _, key := range c.sortedKeys {
		if update := c.outdated[key]; update != nil {
			candidates = append(candidates, candidate{key: key, class: update.class})
		}
	}

	monitored := slices.Clone(inFlight)
	for key := range dirty {
		if inst := record.Instances.Get(v, key); inst != nil && isLastChangedByRollout(inst) && !slices.Contains(inFlight, key) {
			monitored = append(monitored, key)
		}
	}
	settings := c.cfg.GetSettings(v)
	for _, key := range monitored {
		if inst := record.Instances.Get(v, key); inst != nil && inst.Pin == c.target {
			class, reason := classifyUpdated(v, settings, inst, slices.Contains(inFlight, key))
			candidates = append(candidates, candidate{key, class, reason})
		}
	}
	return candidates
}
