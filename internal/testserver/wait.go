package testserver

import (
	"errors"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// DefaultTimeout is how long a test waits for what should take a moment. It is
// generous because a busy machine must not fail a test.
const DefaultTimeout = 90 * time.Second

// WaitUntilNoError waits until try returns nil. After DefaultTimeout it fails
// the test with the description in what and the last error.
func WaitUntilNoError(t testing.TB, what string, try func() error) {
	t.Helper()
	deadline := time.Now().Add(DefaultTimeout)
	delays := backoff.ExponentialBackOff{InitialInterval: time.Millisecond, Multiplier: 2, MaxInterval: 100 * time.Millisecond}
	for {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s: %v", what, err)
		}
		time.Sleep(delays.NextBackOff())
	}
}

// WaitUntil is WaitUntilNoError for a boolean condition.
func WaitUntil(t testing.TB, what string, holds func() bool) {
	t.Helper()
	WaitUntilNoError(t, what, func() error {
		if !holds() {
			return errors.New("it never happened")
		}
		return nil
	})
}
