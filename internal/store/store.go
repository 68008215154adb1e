// Package store keeps Regent's whole state in every controller's memory, and
// commits changes to it through a back end.
//
// A write is a function of the cached state. Pending writes are committed together (group_commit.go) with a
// compare-and-swap on one head key, which makes them serializable. Each commit is one entry of a journal (journal.go,
// compaction.go). The other controllers follow the journal (cache.go, read_barrier.go), and a controller that starts
// replays it (load.go). A deposed leader cannot write (leader_election.go, fencing.go).
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/regent-cp/regent/internal/notify"
	"github.com/regent-cp/regent/model"
)

const (
	// callTimeout is the timeout of a back-end call that transfers little data.
	callTimeout = 3 * time.Second
	// bulkTimeout is the timeout of one that may transfer the whole store.
	bulkTimeout = 2 * time.Minute
	// circuitBreakerDelay is how long the back end must have failed before calls fail without an attempt. It exceeds
	// the duration of a Backend.Wait, whose success clears a transient failure.
	circuitBreakerDelay = 1500 * time.Millisecond
	// resignTimeout is how long a leader may fail to read the store. Its lease can remain valid meanwhile, and would
	// block a controller that can read it.
	resignTimeout = 10 * time.Second
	retryInterval = 100 * time.Millisecond
)

var (
	errReloading = errors.New("this controller is loading the store")
	errStopped   = errors.New("this controller is shutting down")
)

// Config has the dependencies of a Store. Only Backend is required.
type Config struct {
	Backend Backend
	// Seed fills a new store, in its first commit.
	Seed       func(*Txn) error
	FirstStart FirstStart
	// Tables lists the tables whose records must decode for the store to load.
	Tables []AnyTable
	// Merge is called when the store goes back to an earlier state under a running controller, and by Restore.
	Merge MergeFunc
	// Cluster is Lock.Cluster, for a back end that several controllers share. Without it, the format is upgraded at once.
	Cluster func(context.Context) (*model.Cluster, error)
	Log     *zap.Logger
	Metrics prometheus.Registerer
}

// Store is one controller's cache of the state, and its interface for changing it.
type Store struct {
	backend Backend
	seed    func(*Txn) error
	tables  []AnyTable
	cluster func(context.Context) (*model.Cluster, error)
	log     *zap.Logger
	metrics *metrics
	merge   MergeFunc
	// mergePending is true from a rollback until its merge is committed. Only load uses it.
	mergePending bool
	firstStart   FirstStart
	// earlierClusterEvidence describes the trace of an earlier cluster that prevents initialisation. Only load uses it.
	earlierClusterEvidence string
	// writerID identifies this controller in the commit queue.
	writerID string

	state       atomic.Pointer[State]
	lastFailure atomic.Pointer[backendFailure]
	// formatBlockers names the older controllers that prevent the upgrade to Format.
	formatBlockers atomic.Pointer[[]string]
	// nextBarrier is the read barrier that has not started yet.
	nextBarrier atomic.Pointer[readBarrier]
	writeQueue  chan *writeRequest
	// enqueueMu is held while a write is added to writeQueue.
	enqueueMu sync.Mutex

	barrierRequested  notify.Signal
	reloadRequested   notify.Signal
	syncSemaphore     chan struct{}
	uncachedReadSlots chan struct{}
	stopped           chan struct{}

	mu sync.Mutex
	// changed is closed, and replaced, when the state changes.
	changed chan struct{}
	// headVersion is the back end's headVersion of the state's head, or 0 if unknown.
	headVersion   uint64
	recentCommits [JournalLength]recentCommit
	// lastSentBatch is this controller's latest commit, whose outcome may be unknown.
	lastSentBatch *batch
	tickets       []commitTicket
	loading       bool
	term          *Term
	// lowerBounds has the revision and epoch that a restored store must exceed.
	lowerBounds struct{ revision, epoch uint64 }
}

// backendFailure is the latest error of the back end, and the start of the consecutive failures.
type backendFailure struct {
	err   error
	since time.Time
}

// New makes a store, which does nothing until Run is called.
func New(cfg Config) *Store {
	s := &Store{
		backend:           cfg.Backend,
		seed:              cfg.Seed,
		tables:            cfg.Tables,
		cluster:           cfg.Cluster,
		firstStart:        cfg.FirstStart,
		merge:             cfg.Merge,
		log:               cmp.Or(cfg.Log, zap.NewNop()),
		writerID:          newID(),
		writeQueue:        make(chan *writeRequest, MaxQueue),
		barrierRequested:  notify.NewSignal(),
		reloadRequested:   notify.NewSignal(),
		syncSemaphore:     make(chan struct{}, 1),
		uncachedReadSlots: make(chan struct{}, maxUncachedReads),
		stopped:           make(chan struct{}),
		changed:           make(chan struct{}),
	}
	s.metrics = newMetrics(cfg.Metrics, s)
	s.nextBarrier.Store(newReadBarrier())
	s.requestReload()
	return s
}

// Run loads the store, follows it and commits writes, until ctx ends. It retries while the back end is unavailable,
// and fails only with ErrNewerFormat.
func (s *Store) Run(ctx context.Context) error {
	defer close(s.stopped)
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return s.runLoads(ctx) })
	g.Go(func() error { return s.watchHead(ctx) })
	g.Go(func() error { s.runReadBarriers(ctx); return nil })
	g.Go(func() error { s.runGroupCommit(ctx); return nil })
	g.Go(func() error { s.runFormatUpgrades(ctx); return nil })
	return g.Wait()
}

// CachedState returns the cached state, which may be stale. It is nil before the first load.
func (s *Store) CachedState() *State { return s.state.Load() }

// Err returns the error that reads and writes currently fail with, or nil.
func (s *Store) Err() error {
	if err := s.checkCircuitBreaker(); err != nil || s.CachedState() != nil {
		return err
	}
	if f := s.lastFailure.Load(); f != nil {
		return newUnavailableError(f.err)
	}
	return newUnavailableError(errReloading)
}

func (s *Store) checkCircuitBreaker() error {
	if f := s.lastFailure.Load(); f != nil && time.Since(f.since) >= circuitBreakerDelay {
		return newUnavailableError(f.err)
	}
	return nil
}

// recordFailure records the failure of a call that began at start.
func (s *Store) recordFailure(start time.Time, err error) {
	if errors.Is(err, context.Canceled) || errors.Is(err, errReloading) {
		return
	}
	s.metrics.errors.Inc()
	old := s.lastFailure.Load()
	if old != nil {
		start = old.since
	}
	if s.lastFailure.CompareAndSwap(old, &backendFailure{err, start}) && (old == nil || errors.Is(err, errHeadMissing) != errors.Is(old.err, errHeadMissing)) {
		s.log.Error("the store is unavailable", zap.Error(err))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.term != nil && time.Since(start) >= resignTimeout {
		s.term.cancel(newUnavailableError(err))
	}
}

func (s *Store) recordSuccess() {
	if s.lastFailure.Load() != nil && s.lastFailure.Swap(nil) != nil {
		s.log.Info("the store is available again")
	}
}

// newUnavailableError wraps err in a CodeUnavailable error, which the API returns as 503.
func newUnavailableError(err error) error {
	return fmt.Errorf("%w%.0w", model.Errorf(model.CodeUnavailable, "the store is unavailable: %v", err), err)
}
