package instance

import (
	"context"
	"errors"
	"reflect"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/agent/location"
	"github.com/regent-cp/regent/internal/admission"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// maxEventsPerWrite keeps a write within the store's limit when many replicas crash at once.
const maxEventsPerWrite = 8

// errStaleRead aborts a write that was computed from records that have since changed.
var errStaleRead = errors.New("the instance's records changed during the reconciliation")

// instanceRecords is all that the store holds under one instance key. The store
// shares what it decodes, so two are equal if nothing was written in between.
type instanceRecords struct {
	inst       *record.Instance
	plan       *record.Plan
	status     *record.Status
	storage    *record.Storage
	suspension *record.Suspension
}

func readRecords(v store.View, key string) instanceRecords {
	return instanceRecords{
		inst:       record.Instances.Get(v, key),
		plan:       record.Plans.Get(v, key),
		status:     record.Statuses.Get(v, key),
		storage:    record.Storages.Get(v, key),
		suspension: record.Suspensions.Get(v, key),
	}
}

// reconciliation processes one instance key once: read, plan, store, then call the driver.
type reconciliation struct {
	cfg      *Config
	key      string
	state    *store.State
	settings *model.Settings
	records  instanceRecords
	// observations holds the engine's deployments with this key. syncedAt is zero while they are unknown.
	observations []location.TimedObservation
	syncedAt     time.Time

	previous, next retryState
	// requeueAt is when to reconcile again if no event comes first, or zero.
	requeueAt time.Time
}

func newReconciliation(cfg *Config, key string, previous retryState) *reconciliation {
	r := &reconciliation{cfg: cfg, key: key, previous: previous}
	// The engine is read first. A plan is stored before it is applied, so the
	// store can then never appear to be behind the engine.
	r.observations, r.syncedAt = cfg.Location.Cache().ListByInstance(key)
	r.state = cfg.Store.CachedState()
	r.settings = cfg.GetSettings(r.state)
	r.records = readRecords(r.state, key)
	return r
}

func (r *reconciliation) requeueBy(t time.Time) {
	if !t.IsZero() && (r.requeueAt.IsZero() || t.Before(r.requeueAt)) {
		r.requeueAt = t
	}
}

func (r *reconciliation) isSynced() bool { return !r.syncedAt.IsZero() }

func (r *reconciliation) isPaused() bool { return r.settings.Paused(r.cfg.Location.Name()) }

func (r *reconciliation) canCallDriver() bool { return r.isSynced() && !r.isPaused() }

func (r *reconciliation) run(ctx context.Context) error {
	if err := r.reconcileOrphans(ctx); err != nil {
		return err
	}
	if purged, err := r.purgeMarkedVolumes(ctx); purged {
		return err // The write triggers the next reconciliation.
	}
	switch inst := r.records.inst; {
	case inst == nil:
		return nil
	case inst.Deleting:
		return r.reconcileDeletion(ctx)
	case !r.isSynced():
		return nil // The Synced event triggers a resync.
	case r.records.status == nil && inst.Adopted == 0 && len(r.observations) == 0 && !record.ShouldRun(r.state, inst):
		return nil
	}

	input := r.readObservedInput()
	r.addRenderedInput(input)
	planned := computePlan(input, record.ValueOrZero(r.records.plan))
	r.requeueBy(planned.requeueAt)
	if err := r.save(ctx, planned); err != nil {
		return err
	}
	if plan := r.records.plan; plan != nil && plan.Target != nil && plan.Hold == nil && !input.isBlocked() && !input.isApplied(plan) {
		r.applyPlan(ctx)
	}
	return nil
}

// readObservedInput returns the part of the planner's input that does not depend on the family.
func (r *reconciliation) readObservedInput() *planInput {
	inst := r.records.inst
	input := &planInput{
		now: time.Now().UTC(), storeFormat: r.state.Format(), inst: inst, syncedAt: r.syncedAt, isPaused: r.isPaused(),
		isSuspended: record.IsSuspended(r.state, inst), suspension: record.ValueOrZero(r.records.suspension),
	}
	for _, observation := range r.observations {
		if observation.ID == inst.ID {
			input.observed = r.maskOutput(observation)
		} else if observation.Storage == inst.Storage {
			input.volumeConflict = r.getStorageConflict(observation)
		}
	}
	return input
}

func (r *reconciliation) addRenderedInput(input *planInput) {
	inst, plan := r.records.inst, r.records.plan
	input.policy = record.GetRolloutPolicy(r.state, inst.Family, inst.Pin)
	if r.next.rendered = r.previous.rendered; r.next.rendered.inst != inst {
		revision, err := r.render(inst)
		r.next.rendered = renderResult{inst, revision, err}
	}
	if input.expected, input.renderError = r.next.rendered.revision, r.next.rendered.err; input.renderError == nil {
		if input.volumeConflict.Code == "" {
			input.volumeConflict = r.getPendingPurge(input.expected.Workload)
		}
		input.inherited = r.renderWithPreviousSecrets()
	}
	if plan != nil && !input.isApplied(plan) {
		input.driverError = r.previous.getApplyCall(plan.Serial).err
	}
}

func (r *reconciliation) render(inst *record.Instance) (*record.WorkloadRevision, error) {
	w, err := r.cfg.Render(r.state, inst)
	if err != nil {
		return nil, err
	}
	return &record.WorkloadRevision{Hash: w.Hash(), Workload: w, Secrets: inst.Secrets}, nil
}

// save stores a plan with the status and the events that follow from it, unless nothing has changed.
func (r *reconciliation) save(ctx context.Context, planned *planner) error {
	input, storedPlan, storedStatus := planned.input, record.ValueOrZero(r.records.plan), record.ValueOrZero(r.records.status)
	isPlanChanged := !reflect.DeepEqual(planned.plan, storedPlan)
	if isPlanChanged && planned.plan.Serial == serialUnassigned {
		input.driverError = nil // It belongs to the previous plan.
	}
	status := computeStatus(input, &planned.plan).ToFormat(input.storeFormat)
	if planned.plan.Stopped && input.inst.Engine == model.EngineHost && input.storeFormat >= 2 {
		status.RetainedPorts = storedStatus.ListPorts()
	}
	if status.Settled {
		r.next.rendered = renderResult{}
	}
	events := append(planned.events, computeStatusEvents(input, r.getPreviousStatus(), &status)...)
	events = events[:min(len(events), maxEventsPerWrite)]
	status.EventCount = storedStatus.EventCount + uint64(len(events))
	storage := computeStorageRecord(input, r.records.storage, &planned.plan)
	if storage == r.records.storage {
		if !isPlanChanged && reflect.DeepEqual(status, storedStatus) {
			return nil
		}
		if canDeferStatus(storedPlan, planned.plan, storedStatus, status) && r.deferStatusWrite(status) {
			return nil
		}
	}

	plan := r.records.plan
	size := len(status.Replicas) * replicaStatusSize
	if isPlanChanged {
		size += planned.plan.EstimateSize()
	}
	err := r.write(ctx, size, func(tx *store.Txn) {
		if isPlanChanged {
			plan = assignSerial(tx, planned.plan, input.observed.Observation)
			record.Plans.Put(tx, r.key, plan)
		}
		if storage != r.records.storage {
			record.Storages.Put(tx, r.key, storage)
		}
		record.Statuses.Put(tx, r.key, &status)
		for i, event := range events {
			record.Events.Put(tx, record.EventKey(input.inst.ID, storedStatus.EventCount+uint64(i)), new(event.ToFormat(input.storeFormat)))
		}
	})
	if err != nil {
		return err
	}
	r.records.plan = plan
	for _, event := range events {
		r.cfg.Log.Info(event.Type, zap.String("instance", r.key), zap.String("detail", event.Message))
	}
	return nil
}

// assignSerial gives a changed plan its serial. It also raises the store's
// revision past the engine's serial, so that none is used twice after a restore.
func assignSerial(tx *store.Txn, plan record.Plan, observed *driver.Observation) *record.Plan {
	serial := tx.Revision()
	if observed != nil && observed.Serial >= serial {
		serial = observed.Serial + 1
		tx.AdvanceRevision(serial)
	}
	if plan.Serial == serialUnassigned && plan.Hold == nil {
		plan.Serial = serial
	}
	return &plan
}

// write makes a fenced write, or fails with errStaleRead if the records have changed since they
// were read. size estimates the bytes that it stores, beyond baseWriteSize.
func (r *reconciliation) write(ctx context.Context, size int, change func(*store.Txn)) error {
	admission.ReleaseSlot(ctx)
	lease, err := r.cfg.Limits.queuedBytes.Acquire(ctx, model.RefFromKey(r.key).Tenant, int64(baseWriteSize+size))
	if err != nil {
		return err
	}
	defer lease.Release()
	return r.cfg.Term.Write(ctx, func(tx *store.Txn) error {
		if readRecords(tx, r.key) != r.records {
			return errStaleRead
		}
		change(tx)
		return nil
	})
}
