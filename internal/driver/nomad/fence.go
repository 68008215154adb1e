package nomad

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"strconv"

	"github.com/hashicorp/nomad/api"

	"github.com/regent-cp/regent/internal/driver"
)

// maxEpochWriteAttempts is needed because a token that may not read the epoch gets a conflict on every write.
const maxEpochWriteAttempts = 5

// checkEpoch rejects an epoch below the highest that Nomad has stored for the cluster, and stores a higher
// one. It uses a Variable, since only Variables have an atomic check-and-set.
func (d *Driver) checkEpoch(ctx context.Context, f driver.FencingToken) error {
	path := epochPath(f.Cluster)
	for attempt := 1; ; attempt++ {
		stored, _, err := d.client.Variables().Peek(path, queryOptions(ctx))
		if err != nil {
			return fmt.Errorf("read variable %s: %w", path, err)
		}
		raised := &api.Variable{Path: path, Items: api.VariableItems{"epoch": strconv.FormatUint(f.Epoch, 10)}}
		if stored != nil {
			raised.ModifyIndex = stored.ModifyIndex
			if epoch, _ := strconv.ParseUint(stored.Items["epoch"], 10, 64); epoch >= f.Epoch {
				return f.CheckEpoch(epoch)
			}
		}
		_, _, err = d.client.Variables().CheckedUpdate(raised, writeOptions(ctx))
		if err == nil {
			return nil
		}
		if _, raced := errors.AsType[api.ErrCASConflict](err); !raced || attempt == maxEpochWriteAttempts {
			return fmt.Errorf("write variable %s: %w", path, err)
		}
	}
}

// jobLocks serializes the writes of the watch and of the agent to the same job.
type jobLocks struct {
	seed    maphash.Seed
	stripes [256]chan struct{}
}

func newJobLocks() *jobLocks {
	l := &jobLocks{seed: maphash.MakeSeed()}
	for i := range l.stripes {
		l.stripes[i] = make(chan struct{}, 1)
	}
	return l
}

func (l *jobLocks) lock(ctx context.Context, id string) (unlock func(), err error) {
	stripe := l.stripes[maphash.String(l.seed, id)%uint64(len(l.stripes))]
	select {
	case stripe <- struct{}{}:
		return func() { <-stripe }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
