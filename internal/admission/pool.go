// Package admission limits each tenant's use of the resources that a
// controller shares between tenants: CPU time, memory and the commit queue.
package admission

import (
	"context"
	"math"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Unlimited is the total of a Pool that limits only each key.
const Unlimited = math.MaxInt64

// Pool is a weighted semaphore with a limit for each key and a total limit.
// A caller queues for its key's limit first, so one key never has more than
// that limit ahead of another key in the queue for the total.
type Pool struct {
	keyLimit int64
	total    *semaphore.Weighted

	mu     sync.Mutex
	shares map[string]*share
	// spare is an unused share. Reusing it saves an uncontended request two allocations; see BenchmarkReads in api.
	spare *share
}

// share is the semaphore of one key. It exists while it has holders or waiters.
type share struct {
	*semaphore.Weighted
	referenceCount int
}

// NewPool returns a Pool. A weight above keyLimit counts as keyLimit, which must not exceed totalLimit.
func NewPool(keyLimit, totalLimit int64) *Pool {
	return &Pool{keyLimit: keyLimit, total: semaphore.NewWeighted(totalLimit), shares: map[string]*share{}}
}

// Lease is acquired weight. The zero Lease holds none.
type Lease struct {
	pool   *Pool
	key    string
	share  *share
	weight int64
}

// Release returns the weight to its pool. Further calls have no effect.
func (l *Lease) Release() {
	if l.pool != nil {
		l.pool.total.Release(l.weight)
		l.share.Release(l.weight)
		l.dropShare()
	}
}

// TryAcquire is Acquire without blocking.
func (p *Pool) TryAcquire(key string, weight int64) (Lease, bool) {
	l := p.newLease(key, weight)
	if l.share.TryAcquire(l.weight) {
		if p.total.TryAcquire(l.weight) {
			return l, true
		}
		l.share.Release(l.weight)
	}
	l.dropShare()
	return l, false
}

// Acquire waits, in FIFO order for each key, until weight is available or ctx
// ends. Before it blocks, it releases the Slot of ctx.
func (p *Pool) Acquire(ctx context.Context, key string, weight int64) (Lease, error) {
	if l, ok := p.TryAcquire(key, weight); ok {
		return l, nil
	}
	ReleaseSlot(ctx)
	l := p.newLease(key, weight)
	err := l.share.Acquire(ctx, l.weight)
	if err == nil {
		if err = p.total.Acquire(ctx, l.weight); err == nil {
			return l, nil
		}
		l.share.Release(l.weight)
	}
	l.dropShare()
	return l, err
}

func (p *Pool) newLease(key string, weight int64) Lease {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.shares[key]
	if s == nil {
		if s, p.spare = p.spare, nil; s == nil {
			s = &share{Weighted: semaphore.NewWeighted(p.keyLimit)}
		}
		p.shares[key] = s
	}
	s.referenceCount++
	return Lease{pool: p, key: key, share: s, weight: min(weight, p.keyLimit)}
}

// dropShare undoes newLease, and zeroes l.
func (l *Lease) dropShare() {
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.share.referenceCount--; l.share.referenceCount == 0 {
		delete(p.shares, l.key)
		p.spare = l.share
	}
	*l = Lease{}
}
