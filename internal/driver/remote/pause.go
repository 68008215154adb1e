package remote

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// pauseHeader carries the controller's pause state, which a host adopts before it serves
// a watch, apply or pause request. Every reconnection and every new leader therefore
// corrects the host's state, and no update overtakes a pause.
//
// It is a header because the first watch precedes the host's capabilities, and a host of
// release 0.1.0 ignores it. A request without it, as from a controller of that release,
// which could never resume the host, means not paused.
const (
	pauseHeader       = "Regent-Pause"
	pauseHeaderFormat = "paused=%t sequence=%d"
)

// pauseState is the value of pauseHeader.
type pauseState struct {
	paused bool
	// sequence orders the states of one epoch, because requests can arrive out of order.
	sequence uint64
}

var processStart = time.Now()

// nextPauseSequence returns the time in nanoseconds, which is monotonic within a process. A counter in the
// Driver would start again within an epoch: after a config reload, or if a restored store repeats the epoch.
func nextPauseSequence() uint64 {
	return uint64(processStart.UnixNano() + int64(time.Since(processStart)))
}

func (s pauseState) String() string { return fmt.Sprintf(pauseHeaderFormat, s.paused, s.sequence) }

func parsePauseHeader(value string) (s pauseState, err error) {
	if value == "" {
		return s, nil
	}
	if _, err := fmt.Sscanf(value, pauseHeaderFormat, &s.paused, &s.sequence); err != nil {
		return s, model.Errorf(model.CodeMalformed, "header %s: %.100q is not of the form %q", pauseHeader, value, pauseState{})
	}
	return s, nil
}

// PausableHost is a Host that reports model.CapabilityRemotePause.
type PausableHost interface {
	Host
	// SetPaused pauses or resumes the rolling updates of f's cluster, unless a
	// call of the same epoch had a greater sequence.
	SetPaused(ctx context.Context, f driver.FencingToken, sequence uint64, paused bool) error
}

// applyPauseHeader passes the pause state of a request to h.
func applyPauseHeader(h Host, r *http.Request, f driver.FencingToken) error {
	pausable, ok := h.(PausableHost)
	if !ok {
		return nil
	}
	state, err := parsePauseHeader(r.Header.Get(pauseHeader))
	if err != nil {
		return err
	}
	return pausable.SetPaused(r.Context(), f, state.sequence, state.paused)
}

// Pause implements driver.Pauser. A running watch sends the state to the host. A host
// that lacks model.CapabilityRemotePause completes the updates that it has accepted.
func (d *Driver) Pause(paused bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pause = pauseState{paused: paused, sequence: nextPauseSequence()}
	close(d.pauseChanged)
	d.pauseChanged = make(chan struct{})
}

// getPauseState returns the current state, and a channel that is closed when it changes.
func (d *Driver) getPauseState() (pauseState, <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.pause, d.pauseChanged
}

// sendPauseChanges sends the pause state when changed is closed, and after each
// later change. It returns when ctx ends or a request fails.
func (d *Driver) sendPauseChanges(ctx context.Context, f driver.FencingToken, changed <-chan struct{}) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		}
		_, changed = d.getPauseState()
		requestCtx, cancel := context.WithTimeout(ctx, watchIdleTimeout)
		err := d.sendWrite(requestCtx, pathPause, request{FencingToken: f})
		cancel()
		if err != nil {
			return fmt.Errorf("send the pause state: %w", err)
		}
	}
}
