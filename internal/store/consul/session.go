package consul

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/hashicorp/consul/api"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/notify"
)

// sessionTTL is Consul's minimum. It only removes the sessions of controllers that died.
const sessionTTL = "10s"

var errClosed = errors.New("the lock has stopped")

// sessionManager owns a controller's Consul sessions: the current one, and retired ones that are not destroyed yet. A
// session that has held the lock is never reused.
type sessionManager struct {
	client *api.Client
	name   string
	// wakeup wakes Lock.Run, which renews the registration and destroys retired sessions.
	wakeup notify.Signal

	// createMu is held across the call that creates a session.
	createMu sync.Mutex
	mu       sync.Mutex
	id       string
	retired  []string
	closed   bool
}

func newSessionManager(client *api.Client, name string) *sessionManager {
	return &sessionManager{client: client, name: name, wakeup: notify.NewSignal()}
}

// getOrCreate returns the current session, and creates one if there is none.
func (s *sessionManager) getOrCreate(ctx context.Context) (string, error) {
	s.createMu.Lock()
	defer s.createMu.Unlock()
	s.mu.Lock()
	id, closed := s.id, s.closed
	s.mu.Unlock()
	switch {
	case closed || ctx.Err() != nil:
		return "", errClosed
	case id != "":
		return id, nil
	}
	// A cancelled call could leak a session.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	// The client library cannot ask for a lock delay of zero, and without
	// empty NodeChecks the session would die with a flap of the agent's gossip.
	request := struct {
		Name, TTL, Behavior, LockDelay string
		NodeChecks                     []string
	}{s.name, sessionTTL, api.SessionBehaviorDelete, "0s", []string{}}
	var created struct{ ID string }
	if _, err := s.client.Raw().Write("/v1/session/create", request, &created, new(api.WriteOptions).WithContext(ctx)); err != nil {
		return "", fmt.Errorf("create a Consul session: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.id = created.ID
	return s.id, nil
}

// retireSession takes a session out of use, and has it destroyed. It may be another controller's.
func (s *sessionManager) retireSession(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.id == id {
		s.id = ""
	}
	if id != "" && !slices.Contains(s.retired, id) {
		s.retired = append(s.retired, id)
	}
	s.wakeup.Notify()
}

func (s *sessionManager) renew(ctx context.Context, id string) error {
	entry, _, err := s.client.Session().Renew(id, new(api.WriteOptions).WithContext(ctx))
	if err != nil {
		return fmt.Errorf("renew the Consul session: %w", err)
	}
	if entry == nil {
		return errSessionNotFound
	}
	return nil
}

// destroyRetired destroys the retired sessions. One whose error is retryable stays for the next call.
// It reports whether any request was rate limited.
func (s *sessionManager) destroyRetired(ctx context.Context) (wasRateLimited bool) {
	s.mu.Lock()
	retired := slices.Clone(s.retired)
	s.mu.Unlock()
	for _, id := range retired {
		// A policy may not cover another node's session, which its TTL then ends.
		_, err := s.client.Session().Destroy(id, new(api.WriteOptions).WithContext(ctx))
		wasRateLimited = wasRateLimited || isRateLimited(err)
		if !isRetryable(err) {
			s.mu.Lock()
			s.retired = slices.DeleteFunc(s.retired, func(other string) bool { return other == id })
			s.mu.Unlock()
		}
	}
	return wasRateLimited
}

// close destroys every session, and lets no more be made.
func (s *sessionManager) close(ctx context.Context) {
	s.createMu.Lock()
	s.mu.Lock()
	id := s.id
	s.closed = true
	s.mu.Unlock()
	s.createMu.Unlock()
	s.retireSession(id)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	// Other errors are not retried, so that an unreachable Consul does not delay the shutdown.
	for s.destroyRetired(ctx) {
		if !clock.Sleep(ctx, retryInterval) {
			return
		}
	}
}
