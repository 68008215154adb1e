package location

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/reconcile"
)

// watchIdleTimeout is how long a driver watch may emit nothing before it is cancelled.
const watchIdleTimeout = 5 * driver.HeartbeatInterval

var errWatchIdle = fmt.Errorf("the driver watch had no event or heartbeat for %s", watchIdleTimeout)

// DriverHealth records when a driver's watch last emitted an event. Its zero value has had none.
type DriverHealth struct {
	mu          sync.Mutex
	lastEventAt time.Time
	err         error
}

// GetLastEvent returns the time of the last event, and the watch's error since then.
func (h *DriverHealth) GetLastEvent() (time.Time, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lastEventAt, h.err
}

func (h *DriverHealth) recordResult(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err = err; err == nil {
		h.lastEventAt = time.Now()
	}
}

// watchDriver keeps a watch open on the driver until ctx is cancelled.
func (c *Controller) watchDriver(ctx context.Context) error {
	var outage error
	var backoff reconcile.Backoff
	for failureCount := 0; ; {
		synced, err := c.watchOnce(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if synced {
			failureCount, outage, backoff = 0, nil, reconcile.Backoff{}
		}
		failureCount++
		// A watch that reconnects at the first attempt is no outage. The first
		// error is kept, or each retry's different text would be a store write.
		if outage == nil && (failureCount > 1 || errors.Is(err, errWatchIdle)) {
			outage = err
			c.cfg.Log.Warn("driver watch failed; the location is unreachable", zap.Int("attempt", failureCount), zap.Error(err))
		}
		if outage != nil {
			c.cfg.Health.recordResult(err)
		}
		c.cache.reset(outage)
		c.requestStatusUpdate()
		if !clock.Sleep(ctx, backoff.NextDelay(reconcile.DefaultBackoff)) {
			return nil
		}
	}
}

// watchOnce fills the cache until the watch fails or exceeds watchIdleTimeout.
func (c *Controller) watchOnce(ctx context.Context) (synced bool, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	idleTimer := time.AfterFunc(watchIdleTimeout, func() { cancel(errWatchIdle) })
	defer idleTimer.Stop()

	handleEvent := func(e driver.Event) {
		idleTimer.Reset(watchIdleTimeout)
		switch e.Type {
		case driver.EventSynced:
			synced = true
			c.cache.markSynced(e)
			c.cfg.Log.Info("driver watch synced")
			c.requestStatusUpdate()
			c.handler.OnSynced()
		case driver.EventChanged, driver.EventDeleted:
			key := c.cache.applyEvent(e)
			if synced && key != "" {
				c.handler.OnChanged(key)
			}
			if key == "" || e.Type == driver.EventDeleted {
				c.requestStatusUpdate()
			}
		}
		if synced {
			c.cfg.Health.recordResult(nil)
		}
	}
	err = c.CallDriver(ctx, func(d driver.Driver, token driver.FencingToken) error { return d.Watch(ctx, token, handleEvent) })
	return synced, cmp.Or(context.Cause(ctx), err, errors.New("the driver watch returned without an error"))
}
