package nomad

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/nomad/api"
)

// streamIdleTimeout is three times the interval of Nomad's heartbeats on an event stream.
const streamIdleTimeout = 30 * time.Second

// nonTerminalFilter is the filter that matches the allocations for which isTerminal is false.
const nonTerminalFilter = `ClientStatus != "complete" and ClientStatus != "failed" and ClientStatus != "lost"`

// errStreamDropped means that Nomad still responds but has ended the stream, which
// it does to a reader that falls a hundred events behind.
var errStreamDropped = errors.New("the event stream was dropped")

// event is decoded here because the API package hides heartbeats, and decodes each payload twice.
type event struct {
	Type    string
	Index   uint64
	Payload struct {
		Job        *api.Job
		Allocation *api.AllocationListStub
		Evaluation *api.Evaluation
	}
}

// subscribe opens the event stream. Reading it calls deliver until the stream fails.
func (d *Driver) subscribe(ctx context.Context) (read func(deliver func([]event)) error, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	idleTimer := time.AfterFunc(callTimeout, func() { cancel(errors.New("timeout: Nomad sent no data on the event stream")) })
	body, err := d.client.Raw().Response("/v1/event/stream?topic=Job&topic=Allocation&topic=Evaluation", queryOptions(ctx))
	if err != nil {
		idleTimer.Stop()
		cancel(nil)
		return nil, fmt.Errorf("open the event stream: %w", err)
	}
	return func(deliver func([]event)) error {
		defer cancel(nil)
		defer idleTimer.Stop()
		defer body.Close()
		for decoder := json.NewDecoder(body); ; {
			idleTimer.Reset(streamIdleTimeout)
			var frame struct{ Events []event }
			err := decoder.Decode(&frame)
			// Nomad sends its reason for ending a stream in plain text.
			if _, text := errors.AsType[*json.SyntaxError](err); text || errors.Is(err, io.EOF) {
				return errStreamDropped
			} else if err != nil {
				return fmt.Errorf("read the event stream: %w", err)
			}
			idleTimer.Stop()
			deliver(frame.Events)
		}
	}, nil
}

// clusterSnapshot holds Regent's jobs, their allocations, and the blocked evaluations.
type clusterSnapshot struct {
	jobs        []*api.Job
	allocations []*api.AllocationListStub
	blocked     []*api.Evaluation
	// The indexes are those at which the allocations and the jobs were listed.
	allocationIndex, jobIndex uint64
}

func (d *Driver) readSnapshot(ctx context.Context) (*clusterSnapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, 6*callTimeout)
	defer cancel()

	// Allocations come first, so that each one's job is in the listing.
	q := queryOptions(ctx)
	q.Params = map[string]string{"resources": "true"}
	q.Filter = fmt.Sprintf(`JobID contains %q and ClientStatus != "complete"`, jobPrefix)
	allocations, meta, err := d.client.Allocations().List(q)
	if err != nil {
		return nil, fmt.Errorf("list allocations: %w", err)
	}

	stubs, jobIndex, err := d.listJobs(ctx, jobPrefix)
	if err != nil {
		return nil, err
	}
	l := &clusterSnapshot{jobs: make([]*api.Job, len(stubs)), allocations: allocations, allocationIndex: meta.LastIndex, jobIndex: jobIndex}
	errs := make([]error, len(stubs))
	forEachParallel(ctx, stubs, func(ctx context.Context, i int, stub *api.JobListStub) {
		l.jobs[i], errs[i] = d.readJob(ctx, stub.ID)
	})
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}

	q = queryOptions(ctx)
	q.Params = map[string]string{"status": api.EvalStatusBlocked}
	if l.blocked, _, err = d.client.Evaluations().List(q); err != nil {
		return nil, fmt.Errorf("list evaluations: %w", err)
	}
	return l, nil
}

func (d *Driver) listJobs(ctx context.Context, prefix string) (_ []*api.JobListStub, index uint64, _ error) {
	q := queryOptions(ctx)
	q.Prefix = prefix
	jobs, meta, err := d.client.Jobs().ListOptions(&api.JobListOptions{Fields: &api.JobListFields{Meta: true}}, q)
	if err != nil {
		return nil, 0, fmt.Errorf("list jobs: %w", err)
	}
	return jobs, meta.LastIndex, nil
}
