package consul

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// The lock's keys, which are outside the store's journal.
const (
	lockPrefix = "lock/"
	// leaderKey is held by the leader's session, and describes the leader.
	leaderKey = lockPrefix + "leader"
	// heartbeatKey is changed by the leader several times a lease.
	heartbeatKey = lockPrefix + "heartbeat"
	// stepDownKey names the session that was last asked to give up the lock.
	stepDownKey = lockPrefix + "step-down"
	// membersPrefix has one key for each controller, held by its session.
	membersPrefix = "controllers/"
)

const (
	callTimeout = 3 * time.Second
	// shutdownTimeout bounds the calls that a shutdown waits for.
	shutdownTimeout = time.Second
	retryInterval   = 100 * time.Millisecond
)

// Lock is a store.Lock on Consul. Each of the leader's writes is fenced with its session, so safety does not depend
// on the timeouts, which can be short.
type Lock struct {
	*Backend
	// id is unique to this process, even if controllers share a name.
	id       string
	log      *zap.Logger
	metrics  *metrics
	sessions *sessionManager
	liveness *livenessServer

	mu   sync.Mutex
	self model.Controller
	// lastSeen has, by controller id, the time at which its member key last changed.
	lastSeen map[string]versionTimestamp
	// candidacyDeferredUntil is when a controller that has stepped down may acquire a free lock again.
	candidacyDeferredUntil time.Time
}

// NewLock makes a controller's lock. It does not contact Consul. r may be nil.
func NewLock(b *Backend, self model.Controller, log *zap.Logger, r prometheus.Registerer) *Lock {
	id := strings.ToLower(rand.Text()[:16])
	live := newLivenessServer(id)
	return &Lock{
		Backend: b, id: id, log: log, metrics: newMetrics(r, live), self: self,
		sessions: newSessionManager(b.lockClient, "regent "+self.Name), liveness: live,
	}
}

// member is the value of the leader's key and of each member key.
type member struct {
	model.Controller
	ID string `json:"id"`
	// At is when the value was written, by the writer's clock.
	At time.Time `json:"at"`
}

func (l *Lock) encodeMember() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	data, _ := json.Marshal(member{l.self, l.id, time.Now().UTC()}) // Strings and a current time always encode.
	return data
}

// parseMember ignores decoding errors, because only a key's session affects the election.
func parseMember(value []byte) (m member) {
	_ = json.Unmarshal(value, &m)
	return m
}

// lockState is the result of one read of the lock's keys.
type lockState struct {
	// session is empty while nobody holds the lock.
	session string
	leader  member
	// heartbeat is the version of the heartbeat's key.
	heartbeat uint64
	stepDown  string
	index     uint64
}

func (l *Lock) parseLock(pairs []*api.KVPair) (s lockState) {
	for _, p := range pairs {
		switch strings.TrimPrefix(p.Key, l.prefix) {
		case leaderKey:
			if s.session = p.Session; s.session != "" {
				s.leader = parseMember(p.Value)
			}
		case heartbeatKey:
			s.heartbeat = p.ModifyIndex
		case stepDownKey:
			s.stepDown = string(p.Value)
		}
	}
	return s
}

// readLock waits up to wait for the lock's keys to change from index, and reads them.
func (l *Lock) readLock(ctx context.Context, index uint64, wait time.Duration) (lockState, error) {
	ctx, cancel := context.WithTimeout(ctx, wait+callTimeout)
	defer cancel()
	q := &api.QueryOptions{RequireConsistent: true, WaitIndex: index, WaitTime: max(wait, time.Millisecond)}
	pairs, meta, err := l.lockClient.KV().List(l.prefix+lockPrefix, q.WithContext(ctx))
	if err != nil {
		return lockState{}, fmt.Errorf("read the lock from Consul: %w", err)
	}
	s := l.parseLock(pairs)
	s.index = max(meta.LastIndex, 1)
	return s, nil
}

// StepDown implements store.Lock. The leader itself releases the lock, so two controllers never act as leader at
// once; a paused one loses it when its lease expires.
func (l *Lock) StepDown(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, store.StepDownTimeout)
	defer cancel()
	asked, err := l.readLock(ctx, 0, 0)
	if err == nil && asked.session == "" {
		return store.ErrNoLeader
	}
	if err == nil {
		_, err = runTransaction(ctx, l.lockClient, l.buildOp(stepDownKey, api.KVTxnOp{Verb: api.KVSet, Value: []byte(asked.session)}))
	}
	if err != nil {
		return model.Errorf(model.CodeUnavailable, "ask the leader to step down: %v", err)
	}
	for now := asked; now.session == "" || now.session == asked.session; {
		if now, err = l.readLock(ctx, now.index, waitTime); err != nil && !clock.Sleep(ctx, retryInterval) {
			return store.ErrNoSuccessor
		}
	}
	return nil
}
