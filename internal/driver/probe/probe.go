// Package probe runs TCP and HTTP readiness probes against a replica.
//
// Each probe opens one connection, uses no proxy, and has no timeout but that of
// its context. Its error is fit for a replica's Reason: it never quotes the
// response, which may hold a secret, and its text is the same for each failure
// of one kind. It wraps the system's error number, such as syscall.ECONNREFUSED,
// or the context's error.
package probe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
)

var (
	dialer = &net.Dialer{KeepAlive: -1}
	// transport is used without an http.Client, so it follows no redirect.
	transport = &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10}
)

// Run runs the HTTP probe, or the TCP probe if path is empty, as a model.Check specifies.
func Run(ctx context.Context, address, path string) error {
	if path == "" {
		return TCP(ctx, address)
	}
	return HTTP(ctx, address, path)
}

// TCP returns nil if address, a host:port, accepts a connection.
func TCP(ctx context.Context, address string) error {
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("connect to %s: %w", address, sanitizeError(ctx, err, "address is not reachable"))
	}
	conn.Close()
	return nil
}

// HTTP returns nil if a GET of path at address, a host:port, has a status below
// 400. A redirect passes and is not followed. The leading slash of path is optional.
func HTTP(ctx context.Context, address, path string) error {
	// Without the slash, path could name another host.
	url := "http://" + address + "/" + strings.TrimPrefix(path, "/")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return fmt.Errorf("check path %q is not valid: %w", path, err)
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("GET %s: %w", url, sanitizeError(ctx, err, "no valid HTTP response"))
	}
	response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("GET %s: status %d", url, response.StatusCode)
	}
	return nil
}

// sanitizeError returns the cause of err without the local port and the response
// bytes that package net and net/http put in their messages. An unknown cause becomes fallback.
func sanitizeError(ctx context.Context, err error, fallback string) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return context.DeadlineExceeded // A dial can time out just before ctx reports it.
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, io.EOF):
		return errors.New("connection closed before the response")
	}
	return errors.New(fallback)
}
