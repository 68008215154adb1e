package api

import (
	"bufio"
	"encoding/json"
	"time"

	"github.com/regent-cp/regent/api/watch"
	"github.com/regent-cp/regent/internal/admission"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

const (
	keepAliveInterval = 5 * time.Second
	// watchBufferSize is allocated for each of up to maxStreams watches of a tenant.
	watchBufferSize = 16 << 10
)

// eventWriter sends the instances that match one client's selector, as server-sent events.
type eventWriter struct {
	selector   *selector
	withOutput bool
	// out keeps its first error, which Flush returns.
	out *bufio.Writer
}

func (s *Server) watchInstances(c *requestContext, in *Selection) error {
	selector, err := c.newSelector(in)
	if err != nil {
		return err
	}
	ctx, done, err := c.openStream()
	if err != nil {
		return err
	}
	defer done()
	stream, closeStream := c.startStream(ctx, eventsType)
	defer closeStream()
	w := eventWriter{selector: selector, withOutput: c.principal.CanReadOutput(), out: bufio.NewWriterSize(stream, watchBufferSize)}

	c.view = nil // Lets the garbage collector free that state while the stream is open.
	if admission.AcquireSlot(ctx) != nil {
		return nil
	}
	state, superseded := s.broadcaster.Subscribe()
	defer s.broadcaster.Unsubscribe()
	keepAlive := time.NewTicker(keepAliveInterval)
	defer keepAlive.Stop()
	for err = w.writeInitialList(s.encodingCache, state); err == nil && w.out.Flush() == nil; {
		admission.ReleaseSlot(ctx)
		select {
		case <-superseded:
			if admission.AcquireSlot(ctx) != nil {
				return nil
			}
			transition := s.broadcaster.GetTransition(state)
			state, superseded, err = transition.Current, transition.Superseded, w.writeTransition(transition)
		case <-keepAlive.C:
			_, _ = w.out.WriteString(": alive\n\n")
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

func (w *eventWriter) writeInitialList(cache *watch.EncodingCache, state *store.State) error {
	encoder := cache.NewListEncoder(state, w.withOutput)
	for key, inst := range w.selector.scan(state, "") {
		if err := w.writeChangedEvent(encoder.Encode(key, inst)); err != nil {
			return err
		}
	}
	return w.writeEvent(model.WatchEvent{Type: model.WatchSynced})
}

func (w *eventWriter) writeTransition(t *watch.Transition) (err error) {
	for _, change := range t.ListChanges() {
		switch {
		case change.Current != nil && w.selector.matches(t.Current, change.Current):
			err = w.writeChangedEvent(change.Encode(w.withOutput))
		case change.Previous != nil && w.selector.matches(t.Previous, change.Previous):
			err = w.writeEvent(model.Gone(change.Previous.Ref))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeChangedEvent wraps line, which all watchers share, in an event without encoding it again (BenchmarkWatchers).
func (w *eventWriter) writeChangedEvent(line []byte, err error) error {
	if err != nil {
		return err
	}
	_, _ = w.out.WriteString(`data: {"type":"` + string(model.WatchChanged) + `","instance":`)
	_, _ = w.out.Write(line[:len(line)-1])
	_, err = w.out.WriteString("}\n\n")
	return err
}

func (w *eventWriter) writeEvent(e model.WatchEvent) error {
	data, _ := json.Marshal(e) // It holds only strings, which always encode.
	_, err := w.out.WriteString("data: " + string(data) + "\n\n")
	return err
}
