package faults

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/regent-cp/regent/internal/testserver"
)

// proxiedRequest is one request on a proxy.
type proxiedRequest struct {
	*http.Request
	body []byte
}

// sender carries a call on towards the server.
type sender func(*proxiedRequest) (*http.Response, error)

// rule stands between a call and the server.
type rule func(c *proxiedRequest, next sender) (*http.Response, error)

// faultProxy is the network between one controller and Consul or a host. Like a real
// network it may deliver a write long after its sender has given up or died.
type faultProxy struct {
	addr string
	t    testing.TB
	// targets are tried in order, as a Consul agent does with its servers.
	targets   []string
	transport *http.Transport

	mu    sync.Mutex
	rules []*rule
	// healed is nil unless packets are being dropped.
	healed chan struct{}
}

// newFaultProxy starts a proxy. watch, which may be nil, sees what reaches the server.
func newFaultProxy(t testing.TB, watch rule, targets ...string) *faultProxy {
	l := &faultProxy{t: t, targets: targets, transport: &http.Transport{MaxIdleConnsPerHost: 32, DisableCompression: true}}
	if watch != nil {
		l.addRule(watch)
	}
	server := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:       func(*httputil.ProxyRequest) {},
		Transport:     l,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		ErrorHandler:  func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	})
	t.Cleanup(func() {
		server.Close()
		l.transport.CloseIdleConnections()
	})
	l.addr = server.Listener.Addr().String()
	return l
}

// addRule puts a rule ahead of the others, until remove is called.
func (l *faultProxy) addRule(r rule) (remove func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rules = append(slices.Clone(l.rules), &r)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.rules = slices.DeleteFunc(slices.Clone(l.rules), func(other *rule) bool { return other == &r })
	}
}

// dropTraffic silently stops all traffic, both ways. What was sent arrives after heal.
func (l *faultProxy) dropTraffic() (heal func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	healed := make(chan struct{})
	l.healed = healed
	return func() { close(healed) }
}

func (l *faultProxy) awaitHealed() {
	l.mu.Lock()
	healed := l.healed
	l.mu.Unlock()
	if healed != nil {
		l.await(healed)
	}
}

func (l *faultProxy) await(c <-chan struct{}) {
	select {
	case <-c:
	case <-l.t.Context().Done():
	}
}

func (l *faultProxy) RoundTrip(r *http.Request) (*http.Response, error) {
	c := &proxiedRequest{Request: r}
	if r.Body != nil {
		var err error
		if c.body, err = io.ReadAll(r.Body); err != nil {
			return nil, err
		}
	}
	l.awaitHealed()
	send := l.deliver
	l.mu.Lock()
	for _, r := range l.rules {
		next := send
		send = func(c *proxiedRequest) (*http.Response, error) { return (*r)(c, next) }
	}
	l.mu.Unlock()
	resp, err := send(c)
	l.awaitHealed()
	if err == nil {
		resp.Body = stallableBody{resp.Body, l}
	}
	return resp, err
}

func (l *faultProxy) deliver(c *proxiedRequest) (resp *http.Response, err error) {
	ctx := l.t.Context()
	if c.Method == http.MethodGet {
		ctx = c.Context()
	}
	for _, target := range l.targets {
		r := c.Clone(ctx)
		r.URL.Scheme, r.URL.Host = "http", target
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(c.body)), int64(len(c.body))
		if len(c.body) == 0 {
			r.Body = nil
		}
		if resp, err = l.transport.RoundTrip(r); !errors.Is(err, syscall.ECONNREFUSED) {
			break
		}
	}
	return resp, err
}

// stallableBody is a response whose stream stalls while its proxy drops packets.
type stallableBody struct {
	io.ReadCloser
	link *faultProxy
}

func (d stallableBody) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	d.link.awaitHealed()
	return n, err
}

// delayRule holds back the calls that match.
type delayRule struct {
	t        testing.TB
	arrived  chan struct{}
	statuses chan int
	// stop holds no more calls, and release also lets the held ones go on.
	stop, release func()
}

func (l *faultProxy) delay(matches func(*proxiedRequest) bool) *delayRule {
	d := &delayRule{t: l.t, arrived: make(chan struct{}), statuses: make(chan int, 1)}
	released, first := make(chan struct{}), sync.OnceFunc(func() { close(d.arrived) })
	d.stop = l.addRule(func(c *proxiedRequest, next sender) (*http.Response, error) {
		if !matches(c) {
			return next(c)
		}
		first()
		l.await(released)
		resp, err := next(c)
		if err == nil {
			select {
			case d.statuses <- resp.StatusCode:
			default:
			}
		}
		return resp, err
	})
	d.release = sync.OnceFunc(func() {
		d.stop()
		close(released)
	})
	return d
}

// receiveWithTimeout returns the next value from c, or false if none comes in time.
func receiveWithTimeout[T any](d time.Duration, c <-chan T) (value T, ok bool) {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	select {
	case value = <-c:
		return value, true
	case <-ctx.Done():
		return value, false
	}
}

func (d *delayRule) awaitArrival(what string) {
	d.t.Helper()
	if _, ok := receiveWithTimeout(testserver.DefaultTimeout, d.arrived); !ok {
		d.t.Fatalf("%s was never sent", what)
	}
}

// deliver releases the calls, and returns the server's response to the first.
func (d *delayRule) deliver() (status int) {
	d.t.Helper()
	d.release()
	status, ok := receiveWithTimeout(testserver.DefaultTimeout, d.statuses)
	if !ok {
		d.t.Fatal("a delayed call got no answer")
	}
	return status
}
