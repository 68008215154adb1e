package instance

import (
	"runtime"

	"github.com/regent-cp/regent/internal/admission"
	"github.com/regent-cp/regent/internal/store"
)

const (
	// maxQueuedBytes limits one tenant's plans and statuses in the commit queue to half a commit.
	maxQueuedBytes = store.MaxBytes / 2
	// baseWriteSize and replicaStatusSize approximate the size of a status and its events.
	baseWriteSize     = 1 << 10
	replicaStatusSize = 256
)

// TenantLimits limits what the reconciliation of one tenant's instances, in all
// locations, uses of the leader. It keeps them from delaying other tenants' requests.
type TenantLimits struct {
	// cpuSlots counts the reconciliations that compute at once.
	cpuSlots    *admission.Pool
	queuedBytes *admission.Pool
}

// NewTenantLimits returns limits with nothing in use.
func NewTenantLimits() TenantLimits {
	return TenantLimits{
		cpuSlots:    admission.NewPool(int64(max(runtime.GOMAXPROCS(0)/2, 1)), admission.Unlimited),
		queuedBytes: admission.NewPool(maxQueuedBytes, admission.Unlimited),
	}
}
