// Package notify wakes a goroutine without blocking the sender.
package notify

// Signal is a channel on which notifications coalesce: however many are sent
// while the receiver is busy, it receives one.
type Signal chan struct{}

// NewSignal returns a Signal with no pending notification.
func NewSignal() Signal { return make(Signal, 1) }

// Notify makes a notification pending. It never blocks.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}
