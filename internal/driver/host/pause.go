//go:build linux

package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
	"github.com/regent-cp/regent/internal/driver/host/internal/statefile"
	"github.com/regent-cp/regent/internal/notify"
)

const (
	// anyCluster is the key in pauseState.paused for the clusters that have no entry.
	anyCluster             = "*"
	pauseSaveRetryInterval = 2 * time.Second
)

// pauseState records the clusters whose rolling updates are paused. It is stored,
// because a restarted daemon reconciles before a controller can pause it again.
type pauseState struct {
	path    string
	changed notify.Signal

	mu sync.Mutex
	// paused is indexed by cluster ID or anyCluster. It is empty if nothing is paused.
	paused map[string]bool
	// latest holds the position of each cluster's latest SetPaused call. It is not
	// stored, because no request that was sent to one daemon reaches the next.
	latest map[string]pausePosition

	// saveMu serializes save, and guards saved, which is the file's content.
	saveMu sync.Mutex
	saved  map[string]bool
}

// pausePosition orders the SetPaused calls of one cluster.
type pausePosition struct{ epoch, sequence uint64 }

func loadPauseState(path string) (*pauseState, error) {
	p := &pauseState{path: path, changed: notify.NewSignal(), paused: map[string]bool{}, latest: map[string]pausePosition{}}
	err := filesystem.IgnoreNotExist(statefile.Read(path, &p.saved))
	if errors.Is(err, statefile.ErrCorrupt) { // The file exists only while some cluster is paused.
		p.saved, err = map[string]bool{anyCluster: true}, nil
	}
	maps.Copy(p.paused, p.saved)
	return p, err
}

func (p *pauseState) isPaused(cluster string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.isPausedLocked(cluster)
}

func (p *pauseState) isPausedLocked(cluster string) bool {
	if paused, ok := p.paused[cluster]; ok {
		return paused
	}
	return p.paused[anyCluster]
}

// setAllClusters replaces every cluster's state.
func (p *pauseState) setAllClusters(paused bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if paused || len(p.paused) > 0 {
		p.changed.Notify()
	}
	if clear(p.paused); paused {
		p.paused[anyCluster] = true
	}
}

// setCluster sets one cluster's state, unless a call with a later position has already set it.
func (p *pauseState) setCluster(cluster string, position pausePosition, paused bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	latest := p.latest[cluster]
	if cmp.Or(cmp.Compare(position.epoch, latest.epoch), cmp.Compare(position.sequence, latest.sequence)) < 0 {
		return
	}
	p.latest[cluster] = position
	if p.isPausedLocked(cluster) == paused {
		return
	}
	if delete(p.paused, cluster); paused != p.paused[anyCluster] {
		p.paused[cluster] = paused
	}
	p.changed.Notify()
}

// save writes the state if it has changed. It removes the file if nothing is paused.
func (p *pauseState) save() (err error) {
	p.saveMu.Lock()
	defer p.saveMu.Unlock()
	p.mu.Lock()
	paused := maps.Clone(p.paused)
	p.mu.Unlock()
	switch {
	case maps.Equal(paused, p.saved):
	case len(paused) == 0:
		err = statefile.RemoveDurable(p.path)
	default:
		err = statefile.WriteDurable(p.path, &paused)
	}
	if err != nil {
		return fmt.Errorf("save the pause state to %s: %w", p.path, err)
	}
	p.saved = paused
	return nil
}

// Pause implements driver.Pauser for the controller in the host's own process. It
// applies to every cluster. A replica that is already stopping is still replaced.
func (h *Host) Pause(paused bool) { h.pauses.setAllClusters(paused) }

// SetPaused is Pause for a remote controller, and applies to f's cluster alone. sequence orders
// the calls of one epoch, so that a delayed call has no effect. The first call of a later epoch
// always applies. The state holds until the next call, also across a restart of the daemon.
func (h *Host) SetPaused(ctx context.Context, f driver.FencingToken, sequence uint64, paused bool) error {
	return h.runWrite(ctx, f, func() error {
		h.pauses.setCluster(f.Cluster, pausePosition{f.Epoch, sequence}, paused)
		return nil
	})
}

// applyPauseChanges saves each change of the pause state and reconciles every
// deployment, which continues the updates that are no longer paused.
func (h *Host) applyPauseChanges() {
	var retry <-chan time.Time
	for {
		select {
		case <-h.ctx.Done():
			return
		case <-h.pauses.changed:
		case <-retry:
		}
		retry = nil
		if err := h.pauses.save(); err != nil {
			h.log.Error("pause state is in effect but not saved", zap.Duration("retry_in", pauseSaveRetryInterval), zap.Error(err))
			retry = time.After(pauseSaveRetryInterval)
		}
		for _, d := range h.listDeployments() {
			d.updateAndReconcile(func() {})
		}
	}
}
