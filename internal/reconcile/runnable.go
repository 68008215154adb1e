// Package reconcile is the plumbing that every controller shares: the Runnable
// interface, the store watch, the work queue and its backoff.
package reconcile

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// Runnable is a long-running task.
type Runnable interface {
	// Run blocks until ctx is cancelled and all of the task's goroutines have
	// exited, and then returns nil. An earlier error is fatal to the task.
	Run(ctx context.Context) error
}

// RunnableFunc adapts a function to Runnable.
type RunnableFunc func(ctx context.Context) error

// Run implements Runnable.
func (f RunnableFunc) Run(ctx context.Context) error { return f(ctx) }

// Group is a Runnable whose members run concurrently. The first error cancels the others.
type Group []Runnable

// Run implements Runnable.
func (g Group) Run(ctx context.Context) error {
	members, ctx := errgroup.WithContext(ctx)
	for _, member := range g {
		members.Go(func() error { return member.Run(ctx) })
	}
	return members.Wait()
}
