package admission

import "context"

// Slot is a request's permission to use the CPU. The request holds it while it
// computes, and releases it before it blocks. The Go scheduler is fair between
// goroutines, so this limit on a tenant's runnable goroutines makes it fair between tenants.
//
// A Slot travels in the request's context, and is not safe for concurrent use.
// The functions that take a context do nothing if it has no Slot.
type Slot struct {
	Pool   *Pool
	Tenant string
	Weight int64

	lease Lease
}

type slotKey struct{}

// WithSlot returns a context that carries slot, which is not acquired yet.
func WithSlot(ctx context.Context, slot *Slot) context.Context {
	return context.WithValue(ctx, slotKey{}, slot)
}

func getSlot(ctx context.Context) *Slot {
	slot, _ := ctx.Value(slotKey{}).(*Slot)
	return slot
}

// AcquireSlot acquires the Slot of ctx unless it is held. It fails only if ctx ends.
func AcquireSlot(ctx context.Context) (err error) {
	if s := getSlot(ctx); s != nil && s.lease.pool == nil {
		s.lease, err = s.Pool.Acquire(ctx, s.Tenant, s.Weight)
	}
	return err
}

// ReleaseSlot releases the Slot of ctx if it is held.
func ReleaseSlot(ctx context.Context) {
	if s := getSlot(ctx); s != nil {
		s.lease.Release()
	}
}

// GetTenant returns the Tenant of the Slot of ctx, or "" if there is no Slot.
func GetTenant(ctx context.Context) string {
	if s := getSlot(ctx); s != nil {
		return s.Tenant
	}
	return ""
}
