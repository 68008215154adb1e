package consul

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/store"
)

const heartbeatsPerLease = 6

var (
	errLeaseExpired = errors.New("the lease expired: no heartbeat reached Consul within 90% of consul.lease")
	errLockLost     = errors.New("this controller's session no longer holds the lock")
	errReleased     = errors.New("the lock was released")
)

// lossReasons maps the cause of a lease's end to its metric label.
var lossReasons = map[error]string{errLeaseExpired: "lapsed", errLockLost: "taken", errReleased: "released", store.ErrSteppedDown: "stepped_down"}

// lease is one acquisition of the lock, by one session.
type lease struct {
	lock    *Lock
	session string
	ctx     context.Context
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup
	release sync.Once

	mu       sync.Mutex
	deadline time.Time
	expiry   *time.Timer
}

// startLease starts the lease of a session that won the lock in a call made at start.
func (l *Lock) startLease(ctx context.Context, session string, start time.Time) *lease {
	h := &lease{lock: l, session: session, deadline: l.computeLeaseDeadline(start)}
	h.ctx, h.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	h.expiry = time.AfterFunc(time.Until(h.deadline), func() { h.Held() })
	h.workers.Go(h.sendHeartbeats)
	h.workers.Go(h.watchLock)
	return h
}

// computeLeaseDeadline counts from when a heartbeat was sent, which is before any standby
// saw it, and leaves a margin for clocks that run at different rates.
func (l *Lock) computeLeaseDeadline(sent time.Time) time.Time { return sent.Add(l.lease - l.lease/10) }

// buildHeartbeatOp's value is new each time, as Consul ignores a write that changes nothing.
func (l *Lock) buildHeartbeatOp(session string, n int) *api.TxnOp {
	return l.buildOp(heartbeatKey, api.KVTxnOp{Verb: api.KVSet, Value: fmt.Appendf(nil, "%s %d", session, n)})
}

func (h *lease) Token() string            { return h.session }
func (h *lease) Context() context.Context { return h.ctx }

func (h *lease) Held() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !time.Now().Before(h.deadline) {
		h.cancel(errLeaseExpired)
	}
	return h.ctx.Err() == nil
}

func (h *lease) extendDeadline(sent time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if deadline := h.lock.computeLeaseDeadline(sent); deadline.After(h.deadline) {
		h.deadline = deadline
		h.expiry.Reset(time.Until(deadline))
	}
}

// sendHeartbeats does not wait for the previous response, so that one stalled connection does not expire the lease.
func (h *lease) sendHeartbeats() {
	l := h.lock
	for n := 1; clock.Sleep(h.ctx, l.lease/heartbeatsPerLease) && h.Held(); n++ {
		h.workers.Go(func() {
			ctx, cancel := context.WithTimeout(h.ctx, l.lease)
			defer cancel()
			sent := time.Now()
			switch _, err := runTransaction(ctx, l.lockClient, l.buildFenceOp(h.session), l.buildHeartbeatOp(h.session, n)); {
			case err == nil:
				h.extendDeadline(sent)
				l.metrics.heartbeatSeconds.Observe(time.Since(sent).Seconds())
			case errors.Is(err, store.ErrNotLeader):
				h.cancel(errLockLost)
			case h.ctx.Err() == nil:
				l.metrics.errors.Inc()
			}
		})
	}
}

// watchLock ends the lease as soon as another session holds the lock, or a step-down is requested.
func (h *lease) watchLock() {
	for index := uint64(0); h.ctx.Err() == nil; {
		state, err := h.lock.readLock(h.ctx, index, waitTime)
		switch index = state.index; {
		case err != nil:
			clock.Sleep(h.ctx, retryInterval)
		case state.session != h.session:
			h.cancel(errLockLost)
		case state.stepDown == h.session:
			h.cancel(store.ErrSteppedDown)
		}
	}
}

// deferCandidacy delays this controller's next acquisition by one lease, if another controller is live.
func (l *Lock) deferCandidacy(all []memberStatus) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.ContainsFunc(all, func(p memberStatus) bool { return p.ID != l.id && !p.Silent }) {
		l.candidacyDeferredUntil = time.Now().Add(l.lease)
	}
}

func (h *lease) Release() {
	h.release.Do(func() {
		l := h.lock
		h.cancel(errReleased)
		l.metrics.losses.WithLabelValues(lossReasons[context.Cause(h.ctx)]).Inc()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(h.ctx), shutdownTimeout)
		defer cancel()
		// If this fails, destroying the session frees the lock.
		pairs, err := runTransaction(ctx, l.lockClient, l.buildFenceOp(h.session), l.buildOp(leaderKey, api.KVTxnOp{Verb: api.KVDelete}),
			l.buildOp(membersPrefix, api.KVTxnOp{Verb: api.KVGetTree}))
		if err == nil && errors.Is(context.Cause(h.ctx), store.ErrSteppedDown) {
			l.deferCandidacy(l.observeMembers(pairs))
		}
		l.sessions.retireSession(h.session)
		h.workers.Wait()
		h.expiry.Stop()
	})
}
