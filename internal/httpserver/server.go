// Package httpserver is the HTTP server of every listener. It closes requests
// that stall, and limits the descriptors and memory that connections use.
package httpserver

import (
	"context"
	"crypto/tls"
	"log"
	"net"
	"net/http"
	"time"

	"golang.org/x/time/rate"
)

const (
	// headerTimeout also limits a TLS handshake.
	headerTimeout = 10 * time.Second
	// readTimeout limits a whole request. It does not limit a handler that has read the body.
	readTimeout = 30 * time.Second
	// writeTimeout limits each write of up to writeChunkSize bytes, and not the whole response.
	writeTimeout   = 30 * time.Second
	writeChunkSize = 256 << 10
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
	// http2StreamBuffer is how much of a body an HTTP/2 client may send before the handler reads it.
	http2StreamBuffer = 64 << 10
)

// Config holds the handler and the limits of a server.
type Config struct {
	Handler http.Handler
	// TLS is nil for plain HTTP.
	TLS *tls.Config
	// MaxConnections is the limit above which connections are evicted.
	MaxConnections int
	// AnonymousLimiter, if not nil, delays the end of each request that does not call SetOwner.
	// Pipelined requests never block, and would otherwise keep every core busy.
	AnonymousLimiter *rate.Limiter
	// ShutdownTimeout is how long requests in flight may run after the context ends.
	ShutdownTimeout time.Duration
	ErrorLog        *log.Logger
}

// Serve serves listener until ctx ends, and then returns nil.
func Serve(ctx context.Context, listener net.Listener, cfg Config) error {
	table := newConnectionTable(cfg.MaxConnections)
	server := &http.Server{
		Handler:           wrapHandler(cfg.Handler, cfg.AnonymousLimiter),
		TLSConfig:         cfg.TLS,
		ErrorLog:          cfg.ErrorLog,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       readTimeout,
		WriteTimeout:      writeTimeout, // For the responses of net/http itself. timeoutWriter extends it.
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		HTTP2:             &http.HTTP2Config{MaxReadFrameSize: costUnit, MaxReceiveBufferPerStream: http2StreamBuffer, WriteByteTimeout: writeTimeout},
		ConnState:         func(c net.Conn, state http.ConnState) { unwrapConnection(c).setState(state) },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connectionKey{}, unwrapConnection(c))
		},
	}
	defer server.Close()
	serveErr := make(chan error, 1)
	go func() {
		if limited := (limitedListener{listener, table}); cfg.TLS == nil {
			serveErr <- server.Serve(limited)
		} else {
			serveErr <- server.ServeTLS(limited, "", "")
		}
	}()
	select {
	case err := <-serveErr:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.Background(), cfg.ShutdownTimeout)
	defer cancel()
	_ = server.Shutdown(ctx) // Close ends the remaining requests.
	return nil
}

func wrapHandler(next http.Handler, anonymousLimiter *rate.Limiter) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c, isHTTP2 := getConnection(r.Context()), r.ProtoMajor == 2
		writer := &timeoutWriter{ResponseWriter: w, control: http.NewResponseController(w), isHTTP2: isHTTP2}
		if isHTTP2 {
			cost := computeStreamCost(r)
			c.addCost(cost)
			defer c.addCost(-cost)
			writer.stopTimeout()
		}
		authenticatedCount := c.authenticatedCount.Load()
		next.ServeHTTP(writer, r)
		_ = writer.control.SetWriteDeadline(time.Now().Add(writeTimeout))
		if isHTTP2 {
			// The stream keeps its cost until the client has accepted the response.
			_ = writer.control.Flush()
		}
		if anonymousLimiter != nil && c.authenticatedCount.Load() == authenticatedCount {
			_ = anonymousLimiter.Wait(r.Context()) // It fails only if the client has disconnected.
		}
	})
}

// computeStreamCost counts the decompressed headers and the body buffer of an HTTP/2 request.
func computeStreamCost(r *http.Request) int {
	size := len(r.RequestURI) + int(min(uint64(r.ContentLength), http2StreamBuffer)) // An unknown length is -1.
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return 1 + size/costUnit
}
