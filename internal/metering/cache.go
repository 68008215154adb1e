package metering

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"
)

const (
	// fetchWaitTimeout is the longest that a request waits for an engine.
	fetchWaitTimeout = time.Second
	// fetchIntervalFactor times the duration of a fetch is the minimum interval until
	// the next, which limits fetching to 5% of the time.
	fetchIntervalFactor = 20
)

// cacheEntry is the last successfully fetched value, and the result of the last fetch.
type cacheEntry[T any] struct {
	value T
	// fetchedAt is zero until a fetch has succeeded.
	fetchedAt time.Time
	// interval is the time between the last two successful fetches.
	interval time.Duration
	fetchResult
}

type fetchResult struct {
	endedAt  time.Time
	duration time.Duration
	failed   bool
}

// cache holds one type of measurement from one engine. At most one fetch is in flight.
type cache[T any] struct {
	// fetch returns a value that is never modified afterwards.
	fetch func(ctx context.Context, last cacheEntry[T]) (T, error)
	// timeout limits a fetch, and also the interval after a slow one.
	timeout time.Duration
	log     *zap.Logger

	mu        sync.Mutex
	last      cacheEntry[T]
	startedAt time.Time
	// done is nil unless a fetch is in flight.
	done chan struct{}
}

func (c *cache[T]) getCached() cacheEntry[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last
}

// tryStartRefresh returns true if the last fetch ended at least maxAge ago and
// none is in flight. The caller must then call refresh.
func (c *cache[T]) tryStartRefresh(maxAge time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.last.failed {
		maxAge = max(maxAge, min(c.last.duration*fetchIntervalFactor, c.timeout))
	}
	if c.done != nil || time.Since(c.last.endedAt) < maxAge {
		return false
	}
	c.startedAt, c.done = time.Now(), make(chan struct{})
	return true
}

func (c *cache[T]) refresh(ctx context.Context) {
	fetchCtx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	value, err := c.fetch(fetchCtx, c.getCached())

	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.done)
	c.done = nil
	if err != nil && ctx.Err() != nil {
		return // The term ended, which is not a failure of the engine.
	}
	if err != nil && !c.last.failed {
		cacheAge := zap.Skip()
		if !c.last.fetchedAt.IsZero() {
			cacheAge = zap.Duration("cache_age", time.Since(c.last.fetchedAt))
		}
		c.log.Warn("usage collection failed; serving cached values", cacheAge, zap.Duration("timeout", c.timeout), zap.Error(err))
	}
	c.last.fetchResult = fetchResult{endedAt: time.Now(), duration: time.Since(c.startedAt), failed: err != nil}
	if err == nil {
		c.last.value, c.last.fetchedAt, c.last.interval = value, c.last.endedAt, c.last.endedAt.Sub(c.last.fetchedAt)
	}
}

// getOrRefresh starts a fetch if the entry is older than maxAge. It returns the old entry once
// the fetch has run for fetchWaitTimeout, or immediately if the previous fetch failed.
func (c *cache[T]) getOrRefresh(ctx context.Context, maxAge time.Duration) cacheEntry[T] {
	if c.tryStartRefresh(maxAge) {
		go c.refresh(context.WithoutCancel(ctx))
	}
	c.mu.Lock()
	done, wait, failed := c.done, fetchWaitTimeout-time.Since(c.startedAt), c.last.failed
	c.mu.Unlock()
	if done != nil && !failed {
		select {
		case <-done:
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return c.getCached()
}
