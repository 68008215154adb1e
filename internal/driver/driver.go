// Package driver defines the interface between Regent and the engines that run workloads.
package driver

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/regent-cp/regent/model"
)

// Driver runs workloads in one location. Constructing one does no I/O with a remote engine. Its methods are
// safe for concurrent use and return soon after their context ends; calls that write to the same deployment
// never overlap. No error or observation holds a secret, except in a replica's Output.
type Driver interface {
	// ValidateWorkload rejects a workload that the engine cannot run, or cannot change
	// to from previous, which may be nil. It does no I/O.
	ValidateWorkload(w, previous *model.Workload) error

	// Apply makes d the desired state of its deployment, and creates its volumes. It returns once the engine
	// has durably accepted d; Watch reports the progress. Replicas with another WorkloadVersion are replaced as
	// package rollingupdate specifies, and the others are never restarted. It is idempotent.
	Apply(ctx context.Context, f FencingToken, d Deployment) error

	// Remove deletes a deployment and keeps its volumes. Watch emits EventDeleted once its last replica has
	// exited. An unknown id is not an error.
	Remove(ctx context.Context, f FencingToken, id string) error

	// Purge destroys a volume's data, that of every replica. It fails while a
	// deployment has the volume. An unknown volume is no error.
	Purge(ctx context.Context, f FencingToken, v VolumeID) error

	// Watch emits EventChanged for every deployment of every cluster, then EventSynced, then an event for each
	// change. While the engine responds, it emits EventHeartbeat at least every HeartbeatInterval, also during
	// a long listing. It returns only with an error, when ctx ends or the engine is unreachable. Calls to emit
	// do not overlap, and emit must not block.
	Watch(ctx context.Context, f FencingToken, emit func(Event)) error

	// Logs reads a replica's output, or fails with ErrNoLogs.
	Logs(ctx context.Context, q LogQuery) (io.ReadCloser, error)
}

// FencingToken identifies the term that a call comes from.
type FencingToken struct {
	// Cluster is the store's id. A driver never modifies the objects of another cluster.
	Cluster string `json:"cluster"`
	Epoch   uint64 `json:"epoch"`
}

// CheckEpoch returns a FencedError if seen, the engine's highest epoch, is greater than f.Epoch.
func (f FencingToken) CheckEpoch(seen uint64) error {
	if seen > f.Epoch {
		return &FencedError{Epoch: seen}
	}
	return nil
}

// FencedError rejects a call whose epoch is lower than Epoch, the highest that the engine has seen.
type FencedError struct{ Epoch uint64 }

func (e *FencedError) Error() string {
	return fmt.Sprintf("request is fenced: the location has seen a later leader, with epoch %d", e.Epoch)
}

// LogQuery selects a replica's output.
type LogQuery struct {
	Cluster string
	ID      string
	Replica int
	// Tail is how many of the last lines to start with; negative means all.
	Tail   int
	Follow bool
}

// ErrNoLogs means that the engine knows no such deployment or replica.
var ErrNoLogs = errors.New("the replica has not run yet, so it has no logs")

// Pauser is a Driver that replaces replicas after Apply has returned, and can be told not to.
type Pauser interface {
	// Pause(true) suspends all rolling updates until Pause(false). Watch continues to report. Pause does no I/O
	// and does not block.
	Pause(paused bool)
}
