// Package wait polls the API until a change has settled, and prints its progress.
package wait

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/model"
)

const (
	minPollInterval = 10 * time.Millisecond
	// progressInterval is the longest time between polls, and the delay before progress is first printed.
	progressInterval = 500 * time.Millisecond
)

// Waiter polls the API. All of its waits share one deadline.
type Waiter struct {
	api      *client.Client
	stderr   *output.Printer
	timeout  time.Duration
	deadline time.Time
}

// New returns a Waiter whose timeout starts now, and which prints progress to stderr.
func New(api *client.Client, stderr *output.Printer, timeout time.Duration) *Waiter {
	return &Waiter{api: api, stderr: stderr, timeout: timeout, deadline: time.Now().Add(timeout)}
}

// WithoutProgress returns a Waiter with the same deadline that prints nothing.
func (w *Waiter) WithoutProgress() *Waiter {
	silent := *w
	silent.stderr = output.NewPrinter(io.Discard)
	return &silent
}

// Poll calls check until it is done, and retries transient errors, as during a failover.
func (w *Waiter) Poll(ctx context.Context, check func() (done bool, progress string, err error)) error {
	defer w.stderr.ClearProgress()
	intervals := backoff.ExponentialBackOff{InitialInterval: minPollInterval, Multiplier: 2, MaxInterval: progressInterval}
	startedAt, lastProgress := time.Now(), ""
	for {
		// The interval includes the duration of check, which may be a long poll.
		nextPoll := time.After(intervals.NextBackOff())
		done, progress, err := check()
		switch {
		case err == nil && done, err != nil && !IsTransient(err):
			return err
		case ctx.Err() != nil:
			w.stderr.PrintLine(output.Plain, "No longer waiting. The change is saved, and goes on.")
			return ctx.Err()
		case err != nil:
			progress = err.Error()
		}
		if time.Now().After(w.deadline) {
			return fmt.Errorf("gave up waiting after %s, though the change is saved: %s", w.timeout, progress)
		}
		if progress != lastProgress && time.Since(startedAt) >= progressInterval {
			w.stderr.PrintProgress(progress)
			lastProgress = progress
		}
		select {
		case <-nextPoll:
		case <-ctx.Done():
		}
	}
}

// WaitForInstance polls inst until isDone is true, and returns the last version that it read.
func (w *Waiter) WaitForInstance(ctx context.Context, inst *model.Instance, isDone func(*model.Instance) bool) (*model.Instance, error) {
	if isDone(inst) {
		return inst, nil
	}
	err := w.Poll(ctx, func() (bool, string, error) {
		current, err := w.api.AwaitInstance(ctx, inst.Ref(), progressInterval)
		if err != nil {
			return false, "", err
		}
		inst = current
		return isDone(inst), formatProgress(inst), nil
	})
	return inst, err
}

// WaitForFamily polls a family until isDone is true, and prints the progress of its rollout.
func (w *Waiter) WaitForFamily(ctx context.Context, name string, isDone func(*model.Family) bool) (family *model.Family, err error) {
	err = w.Poll(ctx, func() (done bool, progress string, err error) {
		if family, err = w.api.Family(ctx, name); err != nil {
			return false, "", err
		}
		return isDone(family), "family " + name + ": " + output.FormatRollout(family.Status.Rollout), nil
	})
	return family, err
}

// HasRolloutEnded reports whether a family's rollout is done or halted.
func HasRolloutEnded(f *model.Family) bool { return f.Status.Rollout.State != model.RolloutRunning }

// IsSettled reports whether the instance's current revision has settled.
func IsSettled(inst *model.Instance) bool {
	return inst.Status != nil && inst.Status.Settled && inst.Status.ObservedRevision >= inst.Revision
}

// IsTransient reports whether a request that failed with err may succeed if retried.
func IsTransient(err error) bool {
	return slices.Contains([]model.Code{"", model.CodeUnavailable, model.CodeBusy}, model.CodeOf(err))
}

func formatProgress(inst *model.Instance) string {
	line := fmt.Sprintf("%s is %s", output.FormatRef(inst.Ref()), inst.Status.State)
	if len(inst.Status.Replicas) > 1 {
		line += ", " + output.FormatReadiness(inst.Status) + " ready"
	}
	if reason := output.FormatReason(inst.Status); reason != "" {
		line += ": " + reason
	}
	return line
}
