package client

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/model"
)

const (
	// watchIdleTimeout is three of the server's keep-alive intervals.
	watchIdleTimeout   = 15 * time.Second
	watchRetryInterval = 250 * time.Millisecond
	// watchReconnectTimeout is how long after its last read a watch keeps reconnecting.
	watchReconnectTimeout = time.Minute
)

var errStopped = errors.New("the caller stopped reading")

// Watch yields every matching instance, then model.WatchSynced, then each change. After a broken
// connection it lists again, on any controller, and yields model.WatchGone for the instances that
// are no longer listed. An error, including the cancellation of ctx, ends the sequence.
func (c *Client) Watch(ctx context.Context, f model.InstanceFilter) iter.Seq2[model.WatchEvent, error] {
	return func(yield func(model.WatchEvent, error) bool) {
		w := watcher{client: c, request: c.withFilter(newGet("watch"), f), yield: yield, knownInstances: map[model.Ref]bool{}}
		for {
			err := w.readStream(ctx)
			if errors.Is(err, errStopped) {
				return
			}
			if !isPermanentError(err) && time.Since(w.lastReadAt) < watchReconnectTimeout {
				if clock.Sleep(ctx, watchRetryInterval) {
					continue
				}
				err = ctx.Err()
			}
			yield(model.WatchEvent{}, err)
			return
		}
	}
}

type watcher struct {
	client  *Client
	request *request
	yield   func(model.WatchEvent, error) bool
	// knownInstances has the instances that were yielded. The value is true if the current connection sent it.
	knownInstances map[model.Ref]bool
	lastReadAt     time.Time
}

// readStream reads one connection until it fails.
func (w *watcher) readStream(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	resp, err := w.client.send(ctx, w.request)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	for ref := range w.knownInstances {
		w.knownInstances[ref] = false
	}
	idleTimer := time.AfterFunc(watchIdleTimeout, cancel)
	defer idleTimer.Stop()
	for lines := bufio.NewReaderSize(resp.Body, readBufferSize); ; idleTimer.Reset(watchIdleTimeout) {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return err
		}
		idleTimer.Stop() // The time spent in yield does not count.
		if data, ok := bytes.CutPrefix(line, []byte("data: ")); ok {
			var event model.WatchEvent
			if err := w.request.decode(data, &event); err != nil {
				return err
			}
			if !w.deliverEvent(event) {
				return errStopped
			}
		}
		w.lastReadAt = time.Now()
	}
}

func (w *watcher) deliverEvent(event model.WatchEvent) bool {
	switch event.Type {
	case model.WatchChanged:
		w.knownInstances[event.Instance.Ref()] = true
	case model.WatchGone:
		delete(w.knownInstances, event.Instance.Ref())
	case model.WatchSynced:
		for ref, listed := range w.knownInstances {
			if !listed && !w.deliverEvent(model.Gone(ref)) {
				return false
			}
		}
	}
	return w.yield(event, nil)
}
