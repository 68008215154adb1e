package registry

import (
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// readSet is everything in the store that a pendingWrite depends on. Records are shared and never
// modified, so equal read sets yield the same pendingWrite. Of the records that the leader
// rewrites often, it has only the fields that validation reads.
type readSet struct {
	old        *record.Instance
	plan       planSummary
	storage    *record.Storage
	suspension *record.Suspension
	orphan     *record.Orphan
	family     *record.Family
	tenant     *model.Tenant
	keys       *record.WrappedKeys
	// isolated and reachable are copied from the record.Location.
	isolated, reachable bool
	// newPin is the pin of a new instance. It is the latest unless isRolloutHalted.
	newPin          record.Pin
	isRolloutHalted bool
}

// planSummary is the part of a plan that validation reads. It does not change as replicas start and stop.
type planSummary struct {
	targetHash, rejectedHash string
	held                     bool
	heldRevision             uint64
}

func summarizePlan(v store.View, key string) (summary planSummary) {
	plan := record.Plans.Get(v, key)
	if plan == nil {
		return summary
	}
	if plan.Target != nil {
		summary.targetHash = plan.Target.Hash
	}
	if plan.Rejected != nil {
		summary.rejectedHash = plan.Rejected.Hash
	}
	if plan.Hold != nil {
		summary.held, summary.heldRevision = true, plan.Hold.Revision
	}
	return summary
}

func loadReadSet(v store.View, ref model.Ref) readSet {
	key := ref.Key()
	b := readSet{
		old:        record.Instances.Get(v, key),
		plan:       summarizePlan(v, key),
		storage:    record.Storages.Get(v, key),
		suspension: record.Suspensions.Get(v, key),
		family:     record.Families.Get(v, ref.Family),
		tenant:     getTenant(v, ref.Tenant),
		keys:       record.DataKeys.Get(v, ""),
	}
	if location := record.Locations.Get(v, ref.Location); location != nil {
		b.isolated, b.reachable = location.Isolated, location.Reachable
	}
	if b.old == nil {
		b.orphan = findOrphan(v, ref)
	}
	if b.family != nil {
		b.newPin = record.GetPinForNewInstance(v, b.family)
		b.isRolloutHalted = record.GetRolloutStatus(v, b.family).State == model.RolloutHalted
	}
	return b
}
