package reconcile

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/model"
)

func popAll(q *Queue, concurrency int) (keys []string) {
	for key, ok := q.pop(concurrency); ok; key, ok = q.pop(concurrency) {
		keys = append(keys, key)
	}
	return keys
}

func TestHighPriorityOvertakesLow(t *testing.T) {
	q := NewQueue(QueueConfig{})
	for _, key := range []string{"a", "b", "c", "a"} {
		q.Add(key, PriorityLow)
	}
	q.Add("c", PriorityHigh)
	q.Add("d", PriorityHigh)
	require.Equal(t, []string{"c", "d", "a"}, popAll(q, 3))
	require.Equal(t, []string{"b"}, popAll(q, 9))
}

func TestKeyHasOneWorkerAndLosesNoAddition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(QueueConfig{})
		q.Add("a", PriorityHigh)
		require.Equal(t, []string{"a"}, popAll(q, 9))
		q.Add("a", PriorityHigh)
		require.Empty(t, popAll(q, 9))
		q.finish("a", time.Time{})
		require.Equal(t, []string{"a"}, popAll(q, 9))

		q.finish("a", time.Now().Add(time.Minute))
		time.Sleep(59 * time.Second)
		require.Empty(t, popAll(q, 9))
		time.Sleep(2 * time.Second)
		require.Equal(t, []string{"a"}, popAll(q, 9))
	})
}

func TestFailedKeyIsRetriedWithBackoffUntilItSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attempts []time.Time
		q := NewQueue(QueueConfig{Log: zap.NewNop(), Reconcile: func(context.Context, string) (time.Time, error) {
			if attempts = append(attempts, time.Now()); len(attempts) < 4 {
				return time.Time{}, errors.New("injected failure")
			}
			return time.Time{}, nil
		}})
		q.Add("a", PriorityHigh)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		require.NoError(t, q.Run(ctx))
		require.Len(t, attempts, 4)
		require.Greater(t, attempts[3].Sub(attempts[2]), 2*time.Duration(DefaultBackoff.Min))
		require.Empty(t, q.backoffs)
	})
}

func TestBackoffDoublesWithJitterUpToItsLimit(t *testing.T) {
	limits := model.Backoff{Min: model.Duration(time.Second), Max: model.Duration(time.Minute)}
	for failureCount, longest := range map[int]time.Duration{1: time.Second, 2: 2 * time.Second, 6: 32 * time.Second, 7: time.Minute, 500: time.Minute} {
		delays := map[time.Duration]bool{}
		for range 20 {
			var backoff Backoff
			var delay time.Duration
			for range failureCount {
				delay = backoff.NextDelay(limits)
			}
			if delays[delay] = true; delay > longest || delay < longest*3/4 {
				t.Errorf("the delay after failure %d is %s, expected at most 25%% below %s", failureCount, delay, longest)
			}
		}
		require.Greater(t, len(delays), 1, "the delay after failure %d has no jitter", failureCount)
	}
}
