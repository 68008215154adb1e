package model

import "time"

// VolumeState is the lifecycle state of a volume.
type VolumeState string

// The states of a volume.
const (
	VolumeInUse    VolumeState = "in_use"   // An instance owns it, running or not.
	VolumeReleased VolumeState = "released" // Its instance is deleted, or no longer declares it.
	VolumePurging  VolumeState = "purging"  // Its data is being destroyed.
)

// ListedVolume is a provisioned volume. Its Ref names the instance that owns
// it, or last owned it.
type ListedVolume struct {
	ID string `json:"id"`
	Ref
	Volume string      `json:"volume"`
	Class  VolumeClass `json:"class"`
	// SizeMB is the size of each of its Copies.
	SizeMB     int64       `json:"size_mb"`
	Copies     int         `json:"copies"`
	State      VolumeState `json:"state"`
	ReleasedAt time.Time   `json:"released_at,omitzero"`
	// Revision is for If-Match. It changes whenever an instance takes the volume or releases it.
	Revision uint64 `json:"revision,omitempty"`
}

// Orphan is a workload of this cluster that the store has no instance for.
type Orphan struct {
	ID string `json:"id"`
	Ref
	Since time.Time `json:"since"`
}
