package driver

import (
	"time"

	"github.com/regent-cp/regent/model"
)

// HeartbeatInterval is the maximum time between two events of a healthy watch.
const HeartbeatInterval = 2 * time.Second

// EventType is the kind of an Event.
type EventType string

// The types of event.
const (
	EventChanged   EventType = "changed" // Observation is a deployment's whole state.
	EventDeleted   EventType = "gone"    // Observation has only its Cluster and ID.
	EventSynced    EventType = "synced"  // The first listing is complete. Traits and Capabilities are set.
	EventHeartbeat EventType = "alive"   // The engine still responds.
)

// Event is one message of a watch. The receiver may keep it.
type Event struct {
	Type         EventType          `json:"type"`
	Observation  *Observation       `json:"observation,omitempty"`
	Traits       model.Traits       `json:"traits,omitzero"`
	Capabilities model.Capabilities `json:"capabilities,omitzero"`
}

// Observation is the state of one deployment on its engine.
type Observation struct {
	Cluster string `json:"cluster"`
	DeploymentMetadata
	// Replicas holds, in ascending order of index, those that run or are about to. It is empty once all
	// replicas of a stopped deployment have exited.
	Replicas []Replica `json:"replicas,omitempty"`
	// Blocked is the engine's reason for not placing a replica, such as a lack of capacity.
	Blocked string `json:"blocked,omitempty"`
	// Drifted is true if someone else has edited the engine's objects. Applying again repairs them.
	Drifted bool `json:"drifted,omitempty"`
	// Removing is true from Remove until EventDeleted.
	Removing bool `json:"removing,omitempty"`
}

// Phase is the lifecycle state of a replica.
type Phase string

// The phases of a replica.
const (
	Starting Phase = "starting" // Not ready yet, or no longer.
	Ready    Phase = "ready"
	// Failed is a crash loop, or an image, program or setup that cannot run, and never an error of the engine.
	// The engine keeps retrying, and the phase lasts until the replica stays ready. Package rollingupdate
	// defines a crash loop.
	Failed   Phase = "failed"
	Stopping Phase = "stopping"
)

// Replica is one running copy of a deployment.
type Replica struct {
	Index int `json:"index"`
	WorkloadVersion
	Phase Phase `json:"phase"`
	// Restarts counts the restarts after a crash.
	Restarts int    `json:"restarts,omitempty"`
	Node     string `json:"node,omitempty"`
	PID      int    `json:"pid,omitempty"`
	// Endpoints maps each port's name to its host:port.
	Endpoints map[string]string `json:"endpoints,omitempty"`
	// Reason says why it is not ready, or else why it last exited.
	Reason string `json:"reason,omitempty"`
	// Output is the last whole lines that a failed replica printed, unmasked.
	Output string `json:"output,omitempty"`
}
