package api

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/regent-cp/regent/api/watch"
	"github.com/regent-cp/regent/internal/admission"
	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/model"
)

const (
	// defaultWriteTimeout is how long a write to a stream may block before the client is disconnected.
	defaultWriteTimeout = 30 * time.Second
	// storeCheckInterval is how often a long-running request checks that the store is available.
	storeCheckInterval = 5 * time.Second
	// closeTimeout limits a write that is in progress when a stream ends.
	closeTimeout = time.Second
)

var errStopping = model.Errorf(model.CodeUnavailable, "this controller is stopping")

// startLongRunning returns the context of a wait or a stream. It is cancelled when the server stops, when the
// token is revoked or expires, and when the store is unavailable, since a revocation would then go undetected.
func (c *requestContext) startLongRunning() (ctx context.Context, done func()) {
	c.isLongRunning = true
	admission.ReleaseSlot(c)
	c.leases.body.Release()
	ctx, cancel := context.WithCancelCause(c.Context)
	var monitor sync.WaitGroup
	monitor.Go(func() { cancel(c.monitorAuthorization(ctx)) })
	return ctx, func() {
		cancel(nil)
		monitor.Wait()
	}
}

func (c *requestContext) monitorAuthorization(ctx context.Context) error {
	tokensChanged, unsubscribe := c.server.notifier.Subscribe(watch.TokensTopic())
	defer unsubscribe()
	storeCheck := time.NewTicker(storeCheckInterval)
	defer storeCheck.Stop()
	var expired <-chan time.Time
	if !c.principal.Expires.IsZero() {
		expired = time.After(time.Until(c.principal.Expires))
	}
	for {
		if err := c.revalidateToken(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-c.server.runContext.Done():
			return errStopping
		case <-tokensChanged:
		case <-expired:
		case <-storeCheck.C:
			// Logs do not come from the store, and the admin token cannot be revoked.
			if c.stale || c.route.hasFlag(returnsSecrets) && c.principal.Method == auth.MethodAdminToken {
				continue
			}
			if _, err := c.server.cfg.Store.ReadLinearizable(ctx); err != nil {
				return err
			}
		}
	}
}

// openStream is startLongRunning for a request that counts against the tenant's maxStreams.
func (c *requestContext) openStream() (ctx context.Context, done func(), err error) {
	lease, ok := c.server.pools.streams.TryAcquire(c.leases.slot.Tenant, 1)
	if !ok {
		return nil, nil, model.Errorf(model.CodeBusy, "a tenant may have %d watches and logs open on one controller: close some", maxStreams)
	}
	c.leases.request.Release()
	ctx, stopMonitor := c.startLongRunning()
	return ctx, func() {
		stopMonitor()
		lease.Release()
	}, nil
}

// streamWriter flushes each write of a streamed response.
type streamWriter struct {
	ctx          context.Context
	w            http.ResponseWriter
	control      *http.ResponseController
	writeTimeout time.Duration
}

// startStream sends the response header. The stream lasts until ctx is cancelled or a write times out.
func (c *requestContext) startStream(ctx context.Context, mediaType string) (s *streamWriter, done func()) {
	s = &streamWriter{ctx: ctx, w: c.w, control: http.NewResponseController(c.w), writeTimeout: c.server.writeTimeout}
	c.status = http.StatusOK
	c.w.Header().Set("X-Accel-Buffering", "no")
	writeHeader(c.w, c.status, mediaType)
	c.writeAuditEntry()
	c.server.metrics.streams.Inc()
	closeTimeoutSet := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		s.setWriteTimeout(closeTimeout)
		close(closeTimeoutSet)
	})
	return s, func() {
		if !stop() {
			<-closeTimeoutSet
		}
		s.setWriteTimeout(s.writeTimeout)
		c.server.metrics.streams.Dec()
	}
}

func (s *streamWriter) setWriteTimeout(d time.Duration) {
	_ = s.control.SetWriteDeadline(time.Now().Add(d))
}

// Write sends and flushes p. The caller holds the request's CPU slot afterwards.
func (s *streamWriter) Write(p []byte) (int, error) { return runBlocking(s.ctx, s.writeAndFlush, p) }

func (s *streamWriter) writeAndFlush(p []byte) (int, error) {
	s.setWriteTimeout(s.writeTimeout)
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := s.w.Write(p)
	if err == nil {
		err = s.control.Flush()
	}
	if err == nil {
		// An HTTP/2 stream is reset when a deadline passes, even while it is idle.
		err = s.control.SetWriteDeadline(time.Time{})
	}
	return n, err
}
