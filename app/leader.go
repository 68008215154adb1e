package app

import (
	"context"
	"fmt"
	"runtime/pprof"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/regent-cp/regent/agent"
	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/discovery"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/store"
)

// termStopTimeout limits the time that the leader tasks may take to return after their term ends.
const termStopTimeout = 10 * time.Second

// failedTermDelay is the wait after a leader task has failed. It lets another
// controller acquire the lock, and prevents a busy loop if there is none.
const failedTermDelay = 500 * time.Millisecond

var errTermStuck = fmt.Errorf("the term did not stop within %s; exiting, so that two terms never run at once", termStopTimeout)

// term is the leader's state. It is created when the lock is acquired, and discarded when the lock is lost.
type term struct {
	*store.Term
	agents *agent.Manager
}

// runLeaderElection runs one term after another, until ctx is cancelled. It fails with errTermStuck if a term does not stop.
func (c *controller) runLeaderElection(ctx context.Context) error {
	defer c.electionExited.Store(true)
	for ctx.Err() == nil {
		if err := c.runTerm(ctx); err != nil {
			return err
		}
	}
	return nil
}

// runTerm acquires the lock, and runs the leader tasks until the lock is lost or a task fails.
func (c *controller) runTerm(ctx context.Context) error {
	ctx, cancel := c.withValidState(ctx)
	defer cancel()
	acquired, err := c.store.AcquireTerm(ctx, c.lock)
	if err != nil {
		return nil // It fails only if ctx is cancelled.
	}
	t, log := &term{Term: acquired, agents: c.newAgentManager(acquired)}, c.log.With(zap.Uint64("epoch", acquired.Epoch()))
	c.term.Store(t)
	log.Info("leading")

	tasks, tasksCtx := errgroup.WithContext(t.Context())
	for _, task := range c.listLeaderTasks(t) {
		tasks.Go(func() error { return task.Run(tasksCtx) })
	}
	<-tasksCtx.Done()
	hasTaskFailed := t.Context().Err() == nil

	// The lock is released before the tasks have returned. Fencing rejects their writes in flight.
	c.term.Store(nil)
	t.End()
	log.Info("no longer leading", zap.NamedError("cause", context.Cause(tasksCtx)))

	stopped := make(chan error, 1)
	go func() { stopped <- tasks.Wait() }()
	select {
	case err := <-stopped:
		if hasTaskFailed {
			log.Error("leader task failed; the term has ended", zap.Error(err))
			clock.Sleep(ctx, failedTermDelay)
		}
		return nil
	case <-time.After(termStopTimeout):
		log.Error("leader tasks did not stop within the timeout", zap.Duration("timeout", termStopTimeout), zap.String("goroutines", dumpGoroutines()))
		return errTermStuck
	}
}

func (c *controller) newAgentManager(acquired *store.Term) *agent.Manager {
	return agent.NewManager(agent.Config{
		Store: c.store, Term: acquired, GetSettings: c.registry.Settings, Render: c.registry.Render, Repinner: c.registry,
		Keys: c.keys, Log: c.log, Metrics: c.agentMetrics,
		GetDrivers: func() (map[string]driver.Driver, <-chan struct{}) {
			set := c.locations.current.Load()
			return set.drivers, set.replaced
		},
	})
}

// listLeaderTasks returns the tasks that only the leader runs.
func (c *controller) listLeaderTasks(t *term) []reconcile.Runnable {
	tasks := []reconcile.Runnable{
		t.agents,
		reconcile.RunnableFunc(func(ctx context.Context) error { c.manifests.Apply(ctx, t.Term); return nil }),
		c.metering.NewRecorder(t.Term),
	}
	if c.consul != nil {
		tasks = append(tasks, discovery.NewController(discovery.Config{Store: c.store, Term: t.Term, Consul: c.consul, Log: c.log.Named("discovery")}))
	}
	return tasks
}

func dumpGoroutines() string {
	var dump strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&dump, 1) // A write to a Builder cannot fail.
	return dump.String()
}
