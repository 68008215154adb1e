package store

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/regent-cp/regent/model"
)

// LivenessPath is where the monitoring port must serve a Lock's handler.
const LivenessPath = "/lock/liveness"

// StepDownTimeout is how long Lock.StepDown waits for the next leader.
const StepDownTimeout = 10 * time.Second

// The results of stepping down.
var (
	ErrSteppedDown = errors.New("an admin asked the leader to step down")
	ErrNoLeader    = model.Errorf(model.CodeConflict, "no controller leads at the moment")
	ErrNoSuccessor = model.Errorf(model.CodeUnavailable, "the leader was asked to step down, but no controller has taken over yet")
)

// Lock elects one leader among the controllers that share a back end.
type Lock interface {
	// Run keeps this controller registered until ctx ends, and then deregisters it. It retries after any back-end
	// error.
	Run(ctx context.Context)
	// Acquire blocks until the lock is held, and fails only when ctx ends. Store.AcquireTerm calls it.
	Acquire(ctx context.Context) (Lease, error)
	// StepDown ends the current term, whichever controller has it, and returns
	// once the next has begun. The same controller leads again only if no other does.
	StepDown(ctx context.Context) error
	// Announce replaces this controller's entry in Cluster.
	Announce(self model.Controller)
	// Cluster lists the controllers, the leader and their problems.
	Cluster(ctx context.Context) (*model.Cluster, error)
	// Handler hijacks standbys' connections and holds them open, so that they detect this process's exit immediately.
	http.Handler
}

// Lease is one acquisition of a Lock.
type Lease interface {
	// Token is what a Fence operation checks. It is never used twice.
	Token() string
	// Context ends when the lock is lost or should be given up. Its cause says why.
	Context() context.Context
	// Held also checks the deadline, so it is false immediately in a process that resumes from a pause.
	Held() bool
	// Release releases the lock. It is idempotent, and has a timeout.
	Release()
}

// ListProblems returns c.Problems, each prefixed with the controller's name.
func ListProblems(c model.Controller) []string {
	problems := make([]string, len(c.Problems))
	for i, p := range c.Problems {
		problems[i] = "controller " + c.Name + ": " + p
	}
	return problems
}

// DescribeCluster is Lock.Cluster, with the cluster id, epoch and format from the cached state.
func (s *Store) DescribeCluster(ctx context.Context, lock Lock) (*model.Cluster, error) {
	c, err := lock.Cluster(ctx)
	if err != nil {
		return nil, newUnavailableError(err)
	}
	if state := s.CachedState(); state != nil {
		c.ID, c.Epoch = state.Cluster(), state.Epoch()
		if c.StoreFormat = state.Format(); c.StoreFormat < Format {
			c.StoreFormatBlockers = s.getFormatBlockers(listOlderControllers(c.Controllers)...)
		}
	}
	if err := s.Err(); err != nil {
		c.Problems = append(c.Problems, err.Error())
	}
	return c, nil
}
