package instance

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/admission"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/record"
)

const (
	// driverCallTimeout bounds one driver call, so that a hung call frees its worker.
	driverCallTimeout = time.Minute
	// observationTimeout is how long the watch has to show a call's effect before the call is repeated.
	observationTimeout = 2 * time.Second
)

// retryState is what one reconciliation passes to the next. It only saves
// work and paces retries, so a new term starts without it.
type retryState struct {
	// applyCall is the state of applying the plan with applySerial.
	applyCall   driverCallState
	applySerial uint64
	// removeCalls is by deployment id.
	removeCalls    map[string]driverCallState
	purgeCalls     map[driver.VolumeID]driverCallState
	deferredStatus *deferredStatus
	// rendered is kept while the instance has not settled, since each step of a change would render it again.
	rendered renderResult
}

// renderResult is the expected workload of one version of an instance's record.
type renderResult struct {
	inst     *record.Instance
	revision *record.WorkloadRevision
	err      error
}

func (s *retryState) isEmpty() bool {
	return s.applyCall.attemptCount+len(s.removeCalls)+len(s.purgeCalls) == 0 && s.deferredStatus == nil && s.rendered.inst == nil
}

func (s *retryState) getApplyCall(serial uint64) driverCallState {
	if s.applySerial != serial {
		return driverCallState{}
	}
	return s.applyCall
}

// driverCallState is the result and the backoff of one driver call that is being repeated.
type driverCallState struct {
	attemptCount  int
	err           error
	nextAttemptAt time.Time
	backoff       reconcile.Backoff
}

// callDriverWithBackoff makes a call unless its next attempt is not due, and returns the call's latest state.
func (r *reconciliation) callDriverWithBackoff(ctx context.Context, operation string, target zap.Field, state driverCallState,
	call func(context.Context, driver.Driver, driver.FencingToken) error,
) driverCallState {
	if !time.Now().Before(state.nextAttemptAt) {
		admission.ReleaseSlot(ctx)
		callCtx, cancel := context.WithTimeout(ctx, driverCallTimeout)
		defer cancel()
		state.err = r.cfg.Location.CallDriver(callCtx, func(d driver.Driver, token driver.FencingToken) error { return call(callCtx, d, token) })
		state.attemptCount++
		delay := state.backoff.NextDelay(r.settings.Backoff)
		if state.err == nil {
			delay = max(delay, observationTimeout)
		} else if ctx.Err() == nil {
			r.cfg.Log.Warn("driver call failed", zap.String("instance", r.key), zap.String("operation", operation), target,
				zap.Int("attempt", state.attemptCount), zap.Duration("retry_in", delay), zap.Error(state.err))
			r.requeueBy(time.Now()) // The next reconciliation puts the error in the status.
		}
		state.nextAttemptAt = time.Now().Add(delay)
		r.cfg.Metrics.observeDriverCall(r.cfg.Location.Name(), state.err)
	}
	r.requeueBy(state.nextAttemptAt)
	return state
}

// applyPlan sends the stored plan to the driver. The next reconciliation reads the result.
func (r *reconciliation) applyPlan(ctx context.Context) {
	serial := r.records.plan.Serial
	r.next.applySerial = serial
	r.next.applyCall = r.callDriverWithBackoff(ctx, "apply", zap.Uint64("serial", serial), r.previous.getApplyCall(serial),
		func(ctx context.Context, d driver.Driver, token driver.FencingToken) error {
			deployment, err := r.buildDeployment()
			if err != nil {
				return err
			}
			return d.Apply(ctx, token, deployment)
		})
}

func (r *reconciliation) buildDeployment() (driver.Deployment, error) {
	inst, plan := r.records.inst, r.records.plan
	w := *plan.Target.Workload
	w.Replicas = plan.ExpectedReplicaCount()
	// The host may have been replaced by an older release since the workload was saved.
	if err := r.cfg.Location.Cache().GetCapabilities().Check(&w); err != nil && w.Replicas > 0 {
		return driver.Deployment{}, err
	}
	sealed := make(map[string]record.Secret, len(w.Secrets))
	for name := range w.Secrets {
		sealed[name] = plan.Target.Secrets[name]
	}
	secrets, err := r.cfg.Keys.OpenAll(r.state, sealed)
	return driver.Deployment{
		ID: inst.ID, Owner: inst.Ref, Storage: inst.Storage, Serial: plan.Serial, WorkloadVersion: plan.Target.WorkloadVersion,
		Workload: &w, Secrets: secrets, Used: listUsedVolumes(r.records),
	}, err
}

func (r *reconciliation) removeDeployment(ctx context.Context, id string) error {
	state := r.callDriverWithBackoff(ctx, "remove", zap.String("deployment", id), r.previous.removeCalls[id],
		func(ctx context.Context, d driver.Driver, token driver.FencingToken) error {
			return d.Remove(ctx, token, id)
		})
	if r.next.removeCalls == nil {
		r.next.removeCalls = map[string]driverCallState{}
	}
	r.next.removeCalls[id] = state
	return state.err
}

func (r *reconciliation) purgeVolumes(ctx context.Context, names []string) (err error) {
	if r.next.purgeCalls == nil {
		r.next.purgeCalls = map[driver.VolumeID]driverCallState{}
	}
	for _, name := range names {
		id := driver.VolumeID{Storage: r.records.storage.ID, Name: name}
		r.next.purgeCalls[id] = r.callDriverWithBackoff(ctx, "purge", zap.Stringer("volume", id), r.previous.purgeCalls[id],
			func(ctx context.Context, d driver.Driver, token driver.FencingToken) error {
				r.cfg.Log.Info("purging a volume", zap.String("instance", r.key), zap.Stringer("volume", id))
				return d.Purge(ctx, token, id)
			})
		err = errors.Join(err, r.next.purgeCalls[id].err)
	}
	return err
}
