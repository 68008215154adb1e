package bolt

import (
	"context"
	"crypto/rand"
	"net/http"
	"sync"
	"time"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Lock is the store.Lock of a single controller. The file lock already excludes other processes, so this one only
// serializes terms.
type Lock struct {
	http.Handler
	backend *Backend
	// free is a semaphore that contains a value while no lease is held.
	free chan struct{}

	mu      sync.Mutex
	self    model.Controller
	current *lease
	// acquired is closed, and replaced, when a lease begins.
	acquired chan struct{}
}

// NewLock makes the lock of the controller that has opened b.
func NewLock(b *Backend, self model.Controller) *Lock {
	l := &Lock{Handler: http.NotFoundHandler(), backend: b, self: self, free: make(chan struct{}, 1), acquired: make(chan struct{})}
	l.free <- struct{}{}
	return l
}

// Run implements store.Lock. A single controller needs no registration.
func (*Lock) Run(ctx context.Context) { <-ctx.Done() }

// Acquire implements store.Lock.
func (l *Lock) Acquire(ctx context.Context) (store.Lease, error) {
	select {
	case <-l.free:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	held := &lease{lock: l, token: rand.Text(), since: time.Now().UTC()}
	held.ctx, held.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	l.backend.setToken(held.token)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current = held
	close(l.acquired)
	l.acquired = make(chan struct{})
	return held, nil
}

// StepDown implements store.Lock.
func (l *Lock) StepDown(ctx context.Context) error {
	l.mu.Lock()
	held, acquired := l.current, l.acquired
	l.mu.Unlock()
	if held == nil || !held.Held() {
		return store.ErrNoLeader
	}
	held.cancel(store.ErrSteppedDown)
	select {
	case <-acquired:
		return nil
	case <-time.After(store.StepDownTimeout):
	case <-ctx.Done():
	}
	return store.ErrNoSuccessor
}

// Announce implements store.Lock.
func (l *Lock) Announce(self model.Controller) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.self = self
}

// Cluster implements store.Lock.
func (l *Lock) Cluster(context.Context) (*model.Cluster, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := &model.Cluster{Store: "embedded", Controllers: []model.Controller{l.self}, Problems: store.ListProblems(l.self)}
	if l.current != nil && l.current.Held() {
		c.Leader, c.LeaderSince, c.Controllers[0].Leader = l.self.Name, l.current.since, true
	}
	return c, nil
}

func (b *Backend) setToken(token string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.token = token
}

type lease struct {
	lock    *Lock
	token   string
	since   time.Time
	ctx     context.Context
	cancel  context.CancelCauseFunc
	release sync.Once
}

func (l *lease) Token() string            { return l.token }
func (l *lease) Context() context.Context { return l.ctx }
func (l *lease) Held() bool               { return l.ctx.Err() == nil }

func (l *lease) Release() {
	l.release.Do(func() {
		l.cancel(store.ErrNotLeader)
		l.lock.backend.setToken("")
		l.lock.free <- struct{}{}
	})
}
