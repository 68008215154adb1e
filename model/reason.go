package model

// ReasonCode is the machine-readable form of InstanceStatus.Reason. Unlike the message, it is stable.
type ReasonCode string

// The reason codes.
const (
	ReasonReplicaNotReady     ReasonCode = "replica_not_ready"    // A replica is starting, stopping or failing its check.
	ReasonReplicaFailed       ReasonCode = "replica_failed"       // A replica is in a crash loop or cannot start.
	ReasonUnschedulable       ReasonCode = "unschedulable"        // The engine cannot place a replica.
	ReasonDriverError         ReasonCode = "driver_error"         // The last driver call failed.
	ReasonDeadlineExceeded    ReasonCode = "deadline_exceeded"    // A replica was not ready within rollout.deadline.
	ReasonRenderFailed        ReasonCode = "render_failed"        // The instance does not render.
	ReasonReverted            ReasonCode = "reverted"             // The last change was reverted.
	ReasonHeld                ReasonCode = "held"                 // The engine runs something that the store does not know.
	ReasonVolumeInUse         ReasonCode = "volume_in_use"        // An orphan or a purge has the instance's volumes.
	ReasonPreviousTerminating ReasonCode = "previous_terminating" // A deleted instance that has the volumes is still stopping.
	ReasonLocationPaused      ReasonCode = "location_paused"      // The location is paused.
	ReasonLocationUnreachable ReasonCode = "location_unreachable" // The leader cannot reach the location.
)
