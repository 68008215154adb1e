package store_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/regent-cp/regent/internal/store"
)

// measureConcurrentCalls makes calls over a back end that takes 10 ms, and returns the time that the slowest client took.
func measureConcurrentCalls(t *testing.T, clients, calls int, call func(*controller) error) (took time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		c := newEmbeddedFixture(t).start()
		c.intercept(func(_ context.Context, _ []store.Op, next func() ([]store.Pair, error)) ([]store.Pair, error) {
			time.Sleep(10 * time.Millisecond)
			return next()
		})
		start := time.Now()
		var running sync.WaitGroup
		for i := range clients {
			running.Go(func() {
				for range calls {
					time.Sleep(time.Duration(i) * 10 * time.Microsecond)
					if err := call(c); err != nil {
						t.Error(err)
					}
				}
			})
		}
		running.Wait()
		took = time.Since(start)
	})
	return took
}

func TestBatchWindowKeepsLatencyAtOneRoundTrip(t *testing.T) {
	for name, call := range map[string]func(*controller) error{
		"read":  func(c *controller) error { _, err := c.ReadLinearizable(c.t.Context()); return err },
		"write": func(c *controller) error { return c.Write(c.t.Context(), incrementCounter) },
	} {
		if took := measureConcurrentCalls(t, 1, 50, call); took != 500*time.Millisecond {
			t.Errorf("50 %ss by one client took %v on the simulated clock", name, took)
		}
		if took := measureConcurrentCalls(t, 20, 50, call); took > 550*time.Millisecond {
			t.Errorf("50 %ss by each of 20 clients took %v on the simulated clock", name, took)
		}
	}
}
