package reconcile

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/notify"
)

// Priority orders the keys in a Queue.
type Priority int

// The priorities. A change overtakes a periodic resync.
const (
	PriorityHigh Priority = iota
	PriorityLow
)

// QueueConfig configures a Queue.
type QueueConfig struct {
	// Reconcile processes one key, and returns when to process it again if it
	// is not added before, or the zero time. An error is logged and retried
	// with DefaultBackoff.
	Reconcile func(ctx context.Context, key string) (requeueAt time.Time, err error)
	// GetConcurrency returns how many keys may be processed at once. Nil means one.
	GetConcurrency func() int
	// KeyName is the log field that holds the key, such as "instance".
	KeyName string
	Log     *zap.Logger
}

// Queue is a Runnable work queue. It processes a key once however often it was
// added, never concurrently with itself, and again if it was added meanwhile.
type Queue struct {
	cfg   QueueConfig
	ready notify.Signal

	mu             sync.Mutex
	keysByPriority [PriorityLow + 1][]string
	queued         map[string]Priority
	// processing is true for a key that was added again while it is being processed.
	processing map[string]bool
	timers     map[string]*time.Timer
	backoffs   map[string]Backoff
}

// NewQueue returns an empty Queue. Keys may be added before Run is called.
func NewQueue(cfg QueueConfig) *Queue {
	return &Queue{
		cfg:        cfg,
		ready:      notify.NewSignal(),
		queued:     map[string]Priority{},
		processing: map[string]bool{},
		timers:     map[string]*time.Timer{},
		backoffs:   map[string]Backoff{},
	}
}

// Add queues a key, or raises the priority of a queued one.
func (q *Queue) Add(key string, priority Priority) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, isProcessing := q.processing[key]; isProcessing {
		q.processing[key] = true
	} else if current, isQueued := q.queued[key]; !isQueued || priority < current {
		q.push(key, priority)
	}
}

// Run implements Runnable.
func (q *Queue) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	defer q.stopTimers()
	defer workers.Wait()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-q.ready:
		}
		concurrency := 1
		if q.cfg.GetConcurrency != nil {
			concurrency = q.cfg.GetConcurrency()
		}
		for ctx.Err() == nil {
			key, ok := q.pop(concurrency)
			if !ok {
				break
			}
			workers.Go(func() { q.process(ctx, key) })
		}
	}
}

func (q *Queue) push(key string, priority Priority) {
	q.queued[key] = priority
	q.keysByPriority[priority] = append(q.keysByPriority[priority], key)
	q.ready.Notify()
}

// pop returns the next key, unless there is none or concurrency keys are being processed.
func (q *Queue) pop(concurrency int) (string, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.processing) >= concurrency {
		return "", false
	}
	for priority := range q.keysByPriority {
		for len(q.keysByPriority[priority]) > 0 {
			key := q.keysByPriority[priority][0]
			q.keysByPriority[priority] = q.keysByPriority[priority][1:]
			// A key whose priority was raised has a stale entry in the lower list.
			if _, isQueued := q.queued[key]; isQueued {
				delete(q.queued, key)
				q.processing[key] = false
				return key, true
			}
		}
		q.keysByPriority[priority] = nil
	}
	return "", false
}

func (q *Queue) process(ctx context.Context, key string) {
	requeueAt, err := q.cfg.Reconcile(ctx, key)
	if ctx.Err() != nil {
		return
	}
	if delay := q.recordResult(key, err); err != nil {
		requeueAt = time.Now().Add(delay)
		q.cfg.Log.Warn("reconciliation failed", zap.String(q.cfg.KeyName, key), zap.Duration("retry_in", delay), zap.Error(err))
	}
	q.finish(key, requeueAt)
}

// recordResult updates a key's backoff, and returns the retry delay if err is not nil.
func (q *Queue) recordResult(key string, err error) time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err == nil {
		delete(q.backoffs, key)
		return 0
	}
	backoff := q.backoffs[key]
	delay := backoff.NextDelay(DefaultBackoff)
	q.backoffs[key] = backoff
	return delay
}

func (q *Queue) finish(key string, requeueAt time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if timer := q.timers[key]; timer != nil {
		timer.Stop()
		delete(q.timers, key)
	}
	if q.processing[key] {
		q.push(key, PriorityHigh)
	} else if !requeueAt.IsZero() {
		q.timers[key] = time.AfterFunc(time.Until(requeueAt), func() { q.Add(key, PriorityHigh) })
	}
	delete(q.processing, key)
	q.ready.Notify()
}

func (q *Queue) stopTimers() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, timer := range q.timers {
		timer.Stop()
	}
}
