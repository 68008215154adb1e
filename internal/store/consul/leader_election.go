package consul

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/consul/api"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/store"
)

// The reasons for acquiring the lock, which are metric labels.
const (
	reasonFree         = "free"
	reasonLeaderSilent = "leader_silent"
	reasonLeaderDead   = "leader_dead"
)

// heartbeatTimer measures how long a standby has seen no heartbeat. A slow or failed read resets it, because the same
// problem has probably delayed the leader.
type heartbeatTimer struct {
	lease     time.Duration
	session   string
	heartbeat uint64
	// since is when the timer was reset, and last is when the latest read ended.
	since, last time.Time
}

// computeWaitTime returns how long the next read may block.
func (s *heartbeatTimer) computeWaitTime(now time.Time) time.Duration {
	if left := s.since.Add(s.lease).Sub(now); left > 0 {
		return min(s.lease/6, left)
	}
	return s.lease / 6
}

// observe records a read that could block for wait, and reports whether a whole lease has passed without a heartbeat.
func (s *heartbeatTimer) observe(state lockState, wait time.Duration, now time.Time) bool {
	// Consul adds up to a sixteenth to a wait.
	slow := now.Sub(s.last) > wait+wait/16+s.lease/6
	if slow || state.session != s.session || state.heartbeat != s.heartbeat {
		s.session, s.heartbeat, s.since = state.session, state.heartbeat, now
	}
	s.last = now
	return now.Sub(s.since) >= s.lease
}

// Acquire implements store.Lock.
func (l *Lock) Acquire(ctx context.Context) (store.Lease, error) {
	var state lockState
	timer, monitor := &heartbeatTimer{lease: l.lease}, startLivenessClient(ctx, "", member{})
	defer func() { monitor.stop() }()
	for ctx.Err() == nil {
		wait := timer.computeWaitTime(time.Now())
		// The leader's death cancels the read.
		next, err := l.readLock(monitor.ctx, state.index, wait)
		var reason string
		switch {
		case monitor.isLeaderDown():
			reason = reasonLeaderDead
			monitor = startLivenessClient(ctx, "", member{})
		case err != nil:
			l.metrics.errors.Inc()
			timer, state.index = &heartbeatTimer{lease: l.lease}, 0
			clock.Sleep(ctx, retryInterval)
			continue
		default:
			state = next
			reason = l.getTakeoverReason(state, timer.observe(state, wait, time.Now()))
			if state.session != monitor.session {
				monitor.stop()
				monitor = startLivenessClient(ctx, state.session, state.leader)
			}
		}
		if reason == "" {
			continue
		}
		held, err := l.tryAcquire(ctx, state, reason)
		if err == nil {
			return held, nil
		}
		if state.index = 0; !errors.Is(err, store.ErrConflict) && !errors.Is(err, errSessionNotFound) {
			l.metrics.errors.Inc()
			timer = &heartbeatTimer{lease: l.lease}
			clock.Sleep(ctx, retryInterval)
		}
	}
	return nil, ctx.Err()
}

// getTakeoverReason returns why the lock can be acquired, or "" if it cannot.
func (l *Lock) getTakeoverReason(state lockState, timedOut bool) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case state.leader.ID == l.id:
		// The key remains from a release or acquisition whose response was lost, or from a restored snapshot.
		return reasonFree
	case state.session != "":
		l.candidacyDeferredUntil = time.Time{}
		if timedOut {
			return reasonLeaderSilent
		}
	case time.Now().After(l.candidacyDeferredUntil):
		return reasonFree
	}
	return ""
}

// tryAcquire makes one attempt to acquire the lock, which succeeds only if state.session still holds it or it is
// free.
func (l *Lock) tryAcquire(ctx context.Context, state lockState, reason string) (*lease, error) {
	session, err := l.sessions.getOrCreate(ctx)
	if err != nil {
		return nil, err
	}
	heartbeat := l.buildHeartbeatOp(session, 0)
	if reason == reasonLeaderSilent {
		// Unlike a check of its index, a swap of the heartbeat lets only one standby through.
		heartbeat.KV.Verb, heartbeat.KV.Index = api.KVCAS, state.heartbeat
	}
	ops := api.TxnOps{heartbeat}
	if state.session != "" {
		ops = append(ops, l.buildOp(leaderKey, api.KVTxnOp{Verb: api.KVUnlock, Session: state.session}))
	}
	ops = append(ops, l.buildOp(leaderKey, api.KVTxnOp{Verb: api.KVLock, Session: session, Value: l.encodeMember()}))
	start := time.Now()
	call, cancel := context.WithTimeout(ctx, l.lease)
	defer cancel()
	if _, err = runTransaction(call, l.lockClient, ops...); err != nil {
		// The transaction may still commit, and the session would then hold the lock with no leader running.
		if !errors.Is(err, store.ErrConflict) {
			l.sessions.retireSession(session)
		}
		return nil, err
	}
	l.metrics.acquisitions.WithLabelValues(reason).Inc()
	if reason != reasonFree {
		l.log.Warn("took over the leader lock", zap.String("previous_leader", state.leader.Name), zap.String("reason", reason))
	}
	if state.session != session {
		l.sessions.retireSession(state.session)
	}
	return l.startLease(ctx, session, start), nil
}
