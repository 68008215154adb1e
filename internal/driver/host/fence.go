//go:build linux

package host

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/host/internal/statefile"
	"github.com/regent-cp/regent/model"
)

// fence rejects the writes of deposed leaders.
type fence struct {
	path string
	// mu is read-locked during each write, so no write of an earlier epoch is in progress after raiseEpoch.
	mu    sync.RWMutex
	state hostState
}

// raiseEpoch durably records token's epoch for its cluster, or returns a FencedError if it is outdated.
func (f *fence) raiseEpoch(token driver.FencingToken) error {
	if err := model.CheckName("cluster", token.Cluster); err != nil {
		return err
	}
	if f.getEpoch(token.Cluster) == token.Epoch {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := token.CheckEpoch(f.state.Epochs[token.Cluster]); err != nil {
		return err
	}
	next := f.state
	next.Epochs = maps.Clone(next.Epochs)
	next.Epochs[token.Cluster] = token.Epoch
	if err := statefile.WriteDurable(f.path, &next); err != nil {
		return fmt.Errorf("record epoch %d of cluster %s: %w", token.Epoch, token.Cluster, err)
	}
	f.state = next
	return nil
}

// runFenced runs write unless token's epoch is outdated or ctx has ended.
func (f *fence) runFenced(ctx context.Context, token driver.FencingToken, write func() error) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if err := cmp.Or(token.CheckEpoch(f.state.Epochs[token.Cluster]), ctx.Err()); err != nil {
		return err
	}
	return write()
}

func (f *fence) getEpoch(cluster string) uint64 {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.state.Epochs[cluster]
}
