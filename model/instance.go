package model

import "time"

// SourceAPI is the source of a document that no manifest owns.
const SourceAPI = "api"

// Instance is one tenant's service. Regent fills in ID, Revision, Source and
// Status, and ignores them in what it is sent.
type Instance struct {
	Kind     Kind   `json:"kind,omitempty"`
	Location string `json:"location,omitempty"`
	Family   string `json:"family,omitempty"`
	Name     string `json:"name,omitempty"`
	Tenant   string `json:"tenant,omitempty"`
	InstanceSpec
	// Secrets is write-only.
	Secrets map[string]SecretInput `json:"secrets,omitempty"`

	ID       string          `json:"id,omitempty"`
	Revision uint64          `json:"revision,omitempty"`
	Source   string          `json:"source,omitempty"`
	Status   *InstanceStatus `json:"status,omitempty"`
}

// Ref returns the instance's full name.
func (i *Instance) Ref() Ref {
	return Ref{Tenant: i.Tenant, Location: i.Location, Family: i.Family, Name: i.Name}
}

// InstanceSpec is the desired state, which the instance's owner sets.
type InstanceSpec struct {
	Active      *bool             `json:"active,omitempty"`
	Options     map[string]Value  `json:"options,omitempty"`
	Updates     Updates           `json:"updates,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Ports       map[string]int    `json:"ports,omitempty"`
	IdleTimeout Duration          `json:"idle_timeout,omitempty"`
}

// IsActive reports whether the instance should run, which is the default.
func (s *InstanceSpec) IsActive() bool { return s.Active == nil || *s.Active }

// Updates is the policy for changes that need a restart.
type Updates string

// The update policies.
const (
	UpdatesAutomatic Updates = "automatic"
	UpdatesManual    Updates = "manual"
)

// State summarizes an instance's status.
type State string

// The states of an instance.
const (
	StateStopped   State = "stopped"
	StateStarting  State = "starting"
	StateRunning   State = "running"
	StateDegraded  State = "degraded"
	StateFailed    State = "failed"
	StateStopping  State = "stopping"
	StateSuspended State = "suspended"
	StateDeleting  State = "deleting"
	StateUnknown   State = "unknown"
)

// States lists every State.
func States() []State {
	return []State{
		StateStopped, StateStarting, StateRunning, StateDegraded, StateFailed,
		StateStopping, StateSuspended, StateDeleting, StateUnknown,
	}
}

// InstanceStatus is the observed state of an instance.
type InstanceStatus struct {
	State State `json:"state"`
	// Reason may end, for editors, with the last lines that a replica printed.
	Reason string `json:"reason"`
	// ReasonCode is the machine-readable form of Reason. A 0.1.0 controller sends none.
	ReasonCode       ReasonCode `json:"reason_code,omitempty"`
	ObservedRevision uint64     `json:"observed_revision"`
	ExpectedHash     string     `json:"expected_hash"`
	CurrentHash      string     `json:"current_hash"`
	// PendingReason says why the two hashes differ.
	PendingReason string `json:"pending_reason"`
	// Pending is the machine-readable form of PendingReason.
	Pending Pending `json:"pending,omitempty"`
	// Settled is true once the instance's revision has been reconciled, successfully
	// or not, and no further transition is in progress.
	Settled bool `json:"settled"`
	// Incarnation counts the starts, restarts and changes that led to what runs.
	Incarnation uint64              `json:"incarnation"`
	Endpoints   map[string][]string `json:"endpoints"`
	Replicas    []ReplicaStatus     `json:"replicas"`
}

// Pending is the reason why the current workload differs from the expected one.
type Pending string

// The reasons for which a change has not been made.
const (
	PendingRolling  Pending = "rolling"  // It is being made.
	PendingManual   Pending = "manual"   // It waits for a restart.
	PendingReverted Pending = "reverted" // It failed, and the last good workload is back.
	PendingHeld     Pending = "held"     // What runs is newer than the store.
	PendingPaused   Pending = "paused"   // The location is paused.
	PendingInvalid  Pending = "invalid"  // The instance does not render.
)

// ReplicaStatus is the observed state of one replica.
type ReplicaStatus struct {
	Index    int    `json:"index"`
	Ready    bool   `json:"ready"`
	Restarts int    `json:"restarts"`
	Node     string `json:"node"`
	Hash     string `json:"hash,omitempty"`
	// Reason is why the replica is not ready, or else its last error.
	Reason string `json:"reason,omitempty"`
	// PID is known only on hosts.
	PID int `json:"pid,omitempty"`
	// Endpoints maps each port's name to its host:port, whether or not the replica is ready.
	Endpoints map[string]string `json:"endpoints,omitempty"`
}

// Event is an entry in an instance's event log.
type Event struct {
	Time    time.Time `json:"time"`
	Type    string    `json:"type"`
	Message string    `json:"message"`
}
