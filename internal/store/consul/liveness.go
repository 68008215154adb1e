package consul

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/store"
)

// A standby holds a connection to the leader's monitoring port. When a process dies, the kernel closes the connection
// and refuses the next. The standby detects that in a millisecond; a heartbeat timeout takes a lease.
const (
	idHeader = "Regent-Controller"
	// peerHeader carries the standby's address as the leader sees it.
	peerHeader = "Regent-Peer"

	maxLivenessConnections = 64
	// A dying process can accept connections briefly after its existing ones have closed.
	redialWindow   = 250 * time.Millisecond
	redialInterval = 2 * time.Millisecond
)

var (
	errLeaderDead         = errors.New("the leader's process has died")
	errIndirectConnection = errors.New("not a direct connection to the leader")
)

// livenessServer is the leader's side.
type livenessServer struct {
	id        string
	semaphore chan struct{}
	ctx       context.Context
	close     context.CancelFunc
}

func newLivenessServer(id string) *livenessServer {
	ctx, cancel := context.WithCancel(context.Background())
	return &livenessServer{id: id, semaphore: make(chan struct{}, maxLivenessConnections), ctx: ctx, close: cancel}
}

// ServeHTTP implements store.Lock.
func (l *Lock) ServeHTTP(w http.ResponseWriter, r *http.Request) { l.liveness.serve(w, r) }

func (l *livenessServer) serve(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get(idHeader) != l.id {
		http.Error(w, "this path is for standbys of the controller that holds the lock", http.StatusNotFound)
		return
	}
	select {
	case l.semaphore <- struct{}{}:
		defer func() { <-l.semaphore }()
	default:
		http.Error(w, "too many standbys", http.StatusServiceUnavailable)
		return
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer conn.Close()
	defer context.AfterFunc(l.ctx, func() { _ = conn.Close() })()
	if _, err = fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\n%s: %s\r\n%s: %s\r\n\r\n", idHeader, l.id, peerHeader, conn.RemoteAddr()); err == nil {
		_, _ = conn.Read(make([]byte, 1))
	}
}

// livenessClient is a standby's side, for one session of one leader.
type livenessClient struct {
	session string
	// ctx ends when the leader's process is known to be dead.
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func startLivenessClient(ctx context.Context, session string, leader member) *livenessClient {
	w := &livenessClient{session: session}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	if leader.Monitoring != "" {
		go w.run(leader)
	}
	return w
}

func (w *livenessClient) stop() { w.cancel(nil) }

func (w *livenessClient) isLeaderDown() bool { return errors.Is(context.Cause(w.ctx), errLeaderDead) }

// run treats ECONNREFUSED as the leader's death only within redialWindow of a graceful close of its connection. A
// port that never responded proves nothing, and a reset may come from a firewall.
func (w *livenessClient) run(leader member) {
	var closed time.Time
	for {
		err := holdConnection(w.ctx, leader)
		recentlyClosed, pause := time.Since(closed) < redialWindow, registrationInterval
		switch {
		case err == nil:
			closed, pause = time.Now(), 0
			if recentlyClosed {
				pause = redialInterval
			}
		case recentlyClosed && errors.Is(err, syscall.ECONNREFUSED):
			w.cancel(errLeaderDead)
		case recentlyClosed:
			pause = redialInterval
		}
		if !clock.Sleep(w.ctx, pause) {
			return
		}
	}
}

// holdConnection returns nil if the leader identified itself on the connection, which was then closed gracefully.
func holdConnection(ctx context.Context, leader member) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+leader.Monitoring+store.LivenessPath, nil)
	if err != nil {
		return err
	}
	req.Header.Set(idHeader, leader.ID)
	conn, err := (&net.Dialer{Timeout: callTimeout}).DialContext(ctx, "tcp", leader.Monitoring)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err = errors.Join(conn.SetDeadline(time.Now().Add(callTimeout)), req.Write(conn)); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, 4096)), req)
	if err != nil {
		return err
	}
	// A proxy's death looks just like the leader's, so only a direct connection counts.
	if response.Header.Get(idHeader) != leader.ID || response.Header.Get(peerHeader) != conn.LocalAddr().String() {
		return errIndirectConnection
	}
	if err = conn.SetDeadline(time.Time{}); err == nil {
		_, err = io.Copy(io.Discard, conn)
	}
	return err
}
