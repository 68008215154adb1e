package store

import (
	"context"
	"sync/atomic"
	"time"
)

// readBarrier is one consistent read of the head, like etcd's ReadIndex. All readers that arrived before it started
// share it.
type readBarrier struct {
	done        chan struct{}
	err         error
	readerCount atomic.Int32
}

func newReadBarrier() *readBarrier { return &readBarrier{done: make(chan struct{})} }

// ReadLinearizable returns a state that includes every write that any controller acknowledged before the call.
func (s *Store) ReadLinearizable(ctx context.Context) (*State, error) {
	if err := s.checkCircuitBreaker(); err != nil {
		return nil, err
	}
	r := s.nextBarrier.Load()
	r.readerCount.Add(1)
	s.barrierRequested.Notify()
	select {
	case <-r.done:
	case <-s.stopped:
		return nil, newUnavailableError(errStopped)
	case <-ctx.Done():
		return nil, newUnavailableError(ctx.Err())
	}
	if r.err != nil {
		return nil, r.err
	}
	return s.CachedState(), nil
}

func (s *Store) runReadBarriers(ctx context.Context) {
	var window batchWindow
	countWaiting := func() int { return int(s.nextBarrier.Load().readerCount.Load()) }
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.barrierRequested:
		}
		for arriving := true; arriving; {
			_, arriving = waitForRequest(window, countWaiting(), s.barrierRequested)
		}
		r, start := s.nextBarrier.Swap(newReadBarrier()), time.Now()
		// Retry once, because the first failure is often a connection that the back end had closed.
		for range 2 {
			if r.err = s.checkCircuitBreaker(); r.err != nil {
				break
			}
			err := s.syncToHead(ctx, s.readHead)
			if err == nil {
				break
			}
			r.err = newUnavailableError(err)
		}
		window = newBatchWindow(int(r.readerCount.Load())+countWaiting(), readDelayPerCaller)
		close(r.done)
		s.metrics.barrierSeconds.Observe(time.Since(start).Seconds())
	}
}
