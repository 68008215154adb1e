package quota

import (
	"sync"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Tracker caches each tenant's total usage. The totals are derived and never stored, so they cannot drift
// from the records. An update takes time linear in the number of changed keys. It is safe for concurrent use.
type Tracker struct {
	store *store.Store

	mu sync.Mutex
	// totals holds the usage in state, by tenant.
	state  *store.State
	totals map[string]Usage
}

// NewTracker returns a Tracker of the instances and volumes in s.
func NewTracker(s *store.Store) *Tracker { return &Tracker{store: s} }

// Check fails with CodeForbidden if delta takes a tenant past a limit. A tenant
// that is over a limit may still decrease its usage. The check is exact if v is a Txn.
func (t *Tracker) Check(v store.View, tenantName string, delta Usage) error {
	tenant := record.Tenants.Get(v, tenantName)
	if tenant == nil || tenant.Quota == (model.Quota{}) || delta.DropDecreases() == (Usage{}) {
		return nil
	}
	return checkLimits(tenant, t.GetUsage(v, tenantName), delta)
}

// GetUsage returns a tenant's total. It is exact if v is a Txn. For a State, it is that of v or of a later state.
func (t *Tracker) GetUsage(v store.View, tenant string) Usage {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refreshLocked()
	total := t.totals[tenant]
	if _, isTxn := v.(*store.Txn); isTxn {
		for key := range record.ListChangedInstances(v, t.state, tenant) {
			total = total.Add(computeStoredUsage(v, key)).subtract(computeStoredUsage(t.state, key))
		}
	}
	return total
}

// Refresh updates the totals to the store's cached state. Call it before a
// transaction, so that Check and GetUsage do not delay other writes with that work.
func (t *Tracker) Refresh() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refreshLocked()
}

func (t *Tracker) refreshLocked() {
	current := t.store.CachedState()
	switch {
	case current == t.state:
	case t.state == nil:
		t.totals = map[string]Usage{}
		for key, inst := range record.Instances.Scan(current, "") {
			t.totals[inst.Tenant] = t.totals[inst.Tenant].Add(computeStoredUsage(current, key))
		}
		for key, storage := range record.Storages.Scan(current, "") {
			if record.Instances.Get(current, key) == nil {
				t.totals[storage.Tenant] = t.totals[storage.Tenant].Add(computeStoredUsage(current, key))
			}
		}
	default:
		for key := range record.ListChangedInstances(current, t.state, "") {
			tenant := model.RefFromKey(key).Tenant
			t.totals[tenant] = t.totals[tenant].Add(computeStoredUsage(current, key)).subtract(computeStoredUsage(t.state, key))
		}
	}
	t.state = current
}
