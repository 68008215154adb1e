package store

import "time"

// Under load, clients send their next request as soon as they get a response. A commit or read barrier that started
// immediately would miss those requests, and double their latency. So after a batch of at least minBatchSize, the
// next one waits briefly for the same number of callers.
const (
	minBatchSize = 8
	// The delay per caller is about the time to send one response and receive the next request.
	readDelayPerCaller  = 40 * time.Microsecond
	writeDelayPerCaller = 125 * time.Microsecond
	maxBatchDelay       = 4 * time.Millisecond
)

// batchWindow is the number of callers that the next commit or read barrier waits for, and until when.
type batchWindow struct {
	targetSize int
	deadline   time.Time
}

// newBatchWindow is called when a commit or read barrier ends. callers counts those completed and those queued.
func newBatchWindow(callers int, delay time.Duration) batchWindow {
	if callers < minBatchSize {
		return batchWindow{}
	}
	return batchWindow{callers, time.Now().Add(min(time.Duration(callers)*delay, maxBatchDelay))}
}

// waitForRequest receives from arrivals, unless presentCount has reached the window's target or its deadline passes.
func waitForRequest[T any](window batchWindow, presentCount int, arrivals <-chan T) (arrival T, ok bool) {
	if delay := time.Until(window.deadline); presentCount < window.targetSize && delay > 0 {
		select {
		case arrival = <-arrivals:
			return arrival, true
		case <-time.After(delay):
		}
	}
	return arrival, false
}
