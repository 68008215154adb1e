package admission

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
)

func TestBacklogOfOneKeyDoesNotDelayAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(1, 1)
		first, _ := pool.TryAcquire("busy", 1)
		var order []string
		for _, key := range []string{"busy", "busy", "busy", "other"} {
			go func() {
				lease, _ := pool.Acquire(t.Context(), key, 1)
				order = append(order, key)
				lease.Release()
			}()
			synctest.Wait()
		}
		first.Release()
		first.Release()
		synctest.Wait()
		if expected := []string{"other", "busy", "busy", "busy"}; !slices.Equal(order, expected) || len(pool.shares) != 0 {
			t.Errorf("order %v with %d shares left, expected %v with none", order, len(pool.shares), expected)
		}
	})
}

func TestFailedAcquisitionHoldsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(2, 3)
		held, ok := pool.TryAcquire("a", 100)
		if !ok {
			t.Fatal("a weight above the key's limit was refused by an empty pool")
		}
		for key, weight := range map[string]int64{"a": 1, "b": 2} {
			ctx, cancel := context.WithTimeout(t.Context(), 1)
			_, err := pool.Acquire(ctx, key, weight)
			cancel()
			if err == nil {
				t.Errorf("key %s acquired %d past a limit", key, weight)
			}
		}
		held.Release()
		if len(pool.shares) != 0 || !pool.total.TryAcquire(3) {
			t.Errorf("the pool is not empty: %d shares", len(pool.shares))
		}
	})
}

func TestBlockedRequestReleasesItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cpu, other := NewPool(1, Unlimited), NewPool(1, Unlimited)
		ctx := WithSlot(t.Context(), &Slot{Pool: cpu, Tenant: "a", Weight: 1})
		if err := AcquireSlot(ctx); err != nil {
			t.Fatal(err)
		}
		_, _ = other.Acquire(ctx, "a", 1)
		if _, free := cpu.TryAcquire("a", 1); free {
			t.Error("the slot was released although the request did not block")
		}
		go func() { _, _ = other.Acquire(ctx, "a", 1) }()
		synctest.Wait()
		if _, free := cpu.TryAcquire("a", 1); !free {
			t.Error("the slot is held while the request blocks")
		}
	})
}
