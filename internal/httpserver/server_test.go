package httpserver

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// pipeListener is an in-memory listener, on which synctest's clock can advance.
type pipeListener struct {
	net.Listener
	accepted chan net.Conn
	closed   chan struct{}
	once     sync.Once
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case c := <-l.accepted:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

// serverConn records when the server closes it.
type serverConn struct {
	net.Conn
	closed chan struct{}
	once   sync.Once
}

func (c *serverConn) Close() error {
	c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

type clientConn struct {
	net.Conn
	closedByServer <-chan struct{}
}

func (c clientConn) isOpen() bool {
	synctest.Wait()
	select {
	case <-c.closedByServer:
		return false
	default:
		return true
	}
}

// dial connects, sends text, and waits until the server has processed it.
func (l *pipeListener) dial(t *testing.T, text string) clientConn {
	client, server := net.Pipe()
	t.Cleanup(func() { _ = client.Close() })
	accepted := &serverConn{Conn: server, closed: make(chan struct{})}
	l.accepted <- accepted
	if text != "" {
		go func() { _, _ = io.WriteString(client, text) }()
	}
	synctest.Wait()
	return clientConn{client, accepted.closed}
}

const handlerDelay = 10 * time.Minute

func handleRequest(w http.ResponseWriter, r *http.Request) {
	if name := r.URL.Query().Get("owner"); name != "" {
		SetOwner(r.Context(), name)
	}
	switch r.URL.Path {
	case "/read":
		_, _ = io.Copy(io.Discard, r.Body)
	case "/large":
		_, _ = w.Write(make([]byte, 1<<20))
	case "/wait":
		_, _ = io.Copy(io.Discard, r.Body)
		for _, text := range []string{"first ", "second"} {
			select {
			case <-time.After(handlerDelay):
				_, _ = io.WriteString(w, text)
				_ = http.NewResponseController(w).Flush()
			case <-r.Context().Done():
			}
		}
	default:
		w.WriteHeader(http.StatusUnauthorized)
	}
}

func startServer(t *testing.T, maxConnections int, secure *tls.Config) *pipeListener {
	listener := &pipeListener{accepted: make(chan net.Conn), closed: make(chan struct{})}
	var running sync.WaitGroup
	running.Go(func() {
		config := Config{Handler: http.HandlerFunc(handleRequest), MaxConnections: maxConnections, TLS: secure, ErrorLog: log.New(io.Discard, "", 0)}
		if err := Serve(t.Context(), listener, config); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
	return listener
}

func createTLSConfigs() (server, client *tls.Config) {
	source := httptest.NewTLSServer(nil)
	defer source.Close()
	roots := source.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	return &tls.Config{Certificates: source.TLS.Certificates}, &tls.Config{RootCAs: roots}
}

func formatRequest(target string) string { return "GET " + target + " HTTP/1.1\r\nHost: a\r\n\r\n" }

func TestStalledConnectionsAreClosed(t *testing.T) {
	secure, _ := createTLSConfigs()
	const partialBody = " HTTP/1.1\r\nHost: a\r\nContent-Length: 100\r\n\r\nx"
	for name, test := range map[string]struct {
		text          string
		secure        *tls.Config
		readsResponse bool
		timeout       time.Duration
	}{
		"no request":                  {timeout: 10 * time.Second},
		"TLS handshake":               {text: "\x16\x03", secure: secure, timeout: 10 * time.Second},
		"headers":                     {text: "GET / HTTP/1.1\r\nHost", readsResponse: true, timeout: 10 * time.Second},
		"body":                        {text: "PUT /read" + partialBody, readsResponse: true, timeout: 30 * time.Second},
		"unread body":                 {text: "PUT /" + partialBody, readsResponse: true, timeout: 30 * time.Second},
		"unread response":             {text: formatRequest("/large"), timeout: 30 * time.Second},
		"unread response of net/http": {text: "OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n", timeout: 30 * time.Second},
		"idle":                        {text: formatRequest("/"), readsResponse: true, timeout: 2 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start, c := time.Now(), startServer(t, 10, test.secure).dial(t, test.text)
				if test.readsResponse {
					go func() { _, _ = io.Copy(io.Discard, c) }()
				}
				<-c.closedByServer
				if elapsed := time.Since(start); elapsed.Truncate(time.Second) != test.timeout {
					t.Errorf("closed after %s, expected %s", elapsed, test.timeout)
				}
			})
		})
	}
}

func TestWaitsAndStreamsOutlastTheTimeouts(t *testing.T) {
	serverTLS, clientTLS := createTLSConfigs()
	for _, major := range []int{1, 2} {
		synctest.Test(t, func(t *testing.T) {
			listener := startServer(t, 10, serverTLS)
			transport := &http.Transport{
				TLSClientConfig: clientTLS.Clone(), ForceAttemptHTTP2: major == 2,
				DialContext: func(context.Context, string, string) (net.Conn, error) {
					client, server := net.Pipe()
					listener.accepted <- server
					return client, nil
				},
			}
			defer transport.CloseIdleConnections()
			response, err := (&http.Client{Transport: transport}).Post("https://example.com/wait", "text/plain", strings.NewReader("body"))
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if body, err := io.ReadAll(response.Body); string(body) != "first second" || err != nil || response.ProtoMajor != major {
				t.Errorf("HTTP/%d: got %q, %v over %s", major, body, err, response.Proto)
			}
		})
	}
}

func TestLargestOwnerIsEvicted(t *testing.T) {
	for name, floodRequest := range map[string]string{"no token": "GET /", "one tenant": formatRequest("/wait?owner=noisy")} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const limit = 8
				listener := startServer(t, limit, nil)
				connections := []clientConn{listener.dial(t, formatRequest("/wait?owner=quiet"))}
				for range 3 * limit {
					connections = append(connections, listener.dial(t, floodRequest))
				}
				openCount := 0
				for _, c := range connections {
					if c.isOpen() {
						openCount++
					}
				}
				if openCount != limit || !connections[0].isOpen() {
					t.Errorf("%d connections are open, expected %d including the quiet owner's", openCount, limit)
				}
				response, err := http.ReadResponse(bufio.NewReader(listener.dial(t, formatRequest("/read?owner=quiet"))), nil)
				if err != nil || response.StatusCode != http.StatusOK {
					t.Errorf("a new connection got %v, %v", response, err)
				}
			})
		})
	}
}

func TestLargeHeadersCountAsSeveralConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := startServer(t, 6, nil)
		partialHeaders := "GET / HTTP/1.1\r\nPadding: " + strings.Repeat("x", 3*costUnit)
		small := listener.dial(t, "GET /")
		if first, second := listener.dial(t, partialHeaders), listener.dial(t, partialHeaders); first.isOpen() || !second.isOpen() || !small.isOpen() {
			t.Error("expected only the older large connection to be closed")
		}
	})
}

func TestLargeUnauthenticatedHeadersAreRateLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := startServer(t, 10*largeHeaderRate, nil)
		partialHeaders := "GET / HTTP/1.1\r\nPadding: " + strings.Repeat("x", costUnit)
		for i := range largeHeaderRate {
			if !listener.dial(t, partialHeaders).isOpen() {
				t.Fatalf("connection %d was closed within the rate limit", i)
			}
		}
		if listener.dial(t, partialHeaders).isOpen() || !listener.dial(t, "GET /").isOpen() {
			t.Error("past the rate limit, expected only the connection with large headers to be closed")
		}
		time.Sleep(time.Second)
		if !listener.dial(t, partialHeaders).isOpen() {
			t.Error("a connection was closed after the rate limit had recovered")
		}
	})
}
