package record

import (
	"time"

	"github.com/regent-cp/regent/internal/store"
)

// Suspensions holds each instance's last suspension or wake-up, by
// model.Ref.Key. It is separate from the Instance, so that neither makes a
// revision. Format 2.
const Suspensions store.Table[Suspension] = "suspensions/"

// Suspension is written by the idle controller, which suspends, and by the registry, which wakes.
type Suspension struct {
	Suspended bool `json:"suspended"`
	// Serial is the commit that wrote the record. A new one restarts the idle timeout.
	Serial uint64    `json:"serial"`
	At     time.Time `json:"at"`
	// By is the principal that woke the instance.
	By string `json:"by,omitempty"`
}

// IsSuspended reports whether an instance is suspended for being idle.
func IsSuspended(v store.View, inst *Instance) bool {
	return inst.Suspended || ValueOrZero(Suspensions.Get(v, inst.Key())).Suspended
}

// ShouldRun reports whether an instance is meant to have replicas.
func ShouldRun(v store.View, inst *Instance) bool { return inst.IsEnabled() && !IsSuspended(v, inst) }
