package record

import (
	"bytes"
	"slices"
	"time"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Instance is an instance's desired state. The registry writes it. The leader changes only
// Pin, the fields derived from Pin, and RolloutRevision, and leaves Revision
// unchanged. It removes the record when a deletion has finished.
type Instance struct {
	model.Ref
	ID   string             `json:"id"`
	Spec model.InstanceSpec `json:"spec"`
	// Revision is the store revision of the owner's last write.
	Revision  uint64    `json:"revision"`
	Source    string    `json:"source"`
	UpdatedBy string    `json:"updated_by"`
	UpdatedAt time.Time `json:"updated_at"`
	// Action is the operation that made Revision. HistoryCount counts the revisions that have entered History.
	Action       string `json:"action"`
	HistoryCount uint64 `json:"earlier,omitempty"`
	// Delta describes Revision. It is nil for a creation. Format 2.
	Delta *Delta `json:"delta,omitempty"`

	Pin Pin `json:"pin"`
	// RolloutRevision is the value of Revision when a rollout repinned the instance. While
	// the two are equal, a revert is attributed to the family's change and not to the owner's.
	RolloutRevision uint64 `json:"staged,omitempty"`
	// Engine lets the instance render where its location is not configured.
	Engine model.Engine `json:"engine"`
	// Request is copied from the workload that Spec renders at Pin.
	Request ResourceRequest `json:"size"`
	// Storage is the id of the instance's volumes, whether or not it has any.
	Storage string `json:"storage"`
	// ImmutableOptions holds the immutable options as they were at creation, defaults included.
	ImmutableOptions map[string]model.Value `json:"fixed,omitempty"`
	Secrets          map[string]Secret      `json:"secrets,omitempty"`
	// PreviousSecrets holds the most recently replaced secrets, which logs may still contain.
	PreviousSecrets []Secret `json:"retired,omitempty"`
	// Overridden holds the manifest's values of the secrets that have since been rotated
	// through the API, so that applying the same manifest again does not undo the rotation.
	Overridden map[string]Secret `json:"overridden,omitempty"`

	// Restart is the Revision of the last restart request.
	Restart uint64 `json:"restart,omitempty"`
	// Adopted is the Revision that created the instance, if it adopted an orphan.
	Adopted uint64 `json:"adopted,omitempty"`
	// Suspended is a suspension of format 1, which lasts until the instance is woken. See Suspensions.
	Suspended bool `json:"suspended,omitempty"`
	Deleting  bool `json:"deleting,omitempty"`
	// Purge makes a deletion destroy the volumes too.
	Purge bool `json:"purge,omitempty"`
}

// AliasBuffer implements store.BufferAliaser. Options are most of a large instance, so
// sharing them with stored saves a second copy in memory. See BenchmarkAliasBuffer.
func (i *Instance) AliasBuffer(stored []byte) {
	for name, value := range i.Spec.Options {
		if len(value) < minAliasedOptionBytes {
			continue
		}
		// A search for the whole value would hash all of it.
		if at := bytes.Index(stored, value[:32]); at >= 0 && bytes.HasPrefix(stored[at:], value) {
			i.Spec.Options[name] = slices.Clip(stored[at:][:len(value)])
		}
	}
}

// minAliasedOptionBytes is the length from which the saved memory justifies a search.
const minAliasedOptionBytes = 128

// IsEnabled reports whether the instance is neither stopped nor being deleted. It may be suspended.
func (i *Instance) IsEnabled() bool { return i.Spec.IsActive() && !i.Deleting }

// GetSecretVersions returns a new map of each secret's Version, by name.
func (i *Instance) GetSecretVersions() map[string]string {
	versions := make(map[string]string, len(i.Secrets))
	for name, s := range i.Secrets {
		versions[name] = s.Version
	}
	return versions
}

// ResourceRequest is the part of a workload that counts against a quota.
type ResourceRequest struct {
	model.Resources
	Replicas int                     `json:"replicas"`
	Volumes  map[string]model.Volume `json:"volumes,omitempty"`
}

// Pin names the revisions that an instance is rendered with.
type Pin struct {
	Family uint64 `json:"family"`
	// Values is 0 if the family reads no location values.
	Values uint64 `json:"values,omitempty"`
}

// Secret is one encrypted value.
type Secret struct {
	// Version is random, so that it reveals nothing about the value and is never reused.
	Version string `json:"version"`
	Sealed  []byte `json:"sealed"`
}

// SameVersion reports whether two secrets are the same value, without decrypting them.
func (s Secret) SameVersion(other Secret) bool { return s.Version == other.Version }

// Tombstone records that an instance was deleted deliberately, so that the leader
// removes its workload if a driver reports it later.
type Tombstone struct {
	model.Ref
	At time.Time `json:"at"`
}

// Orphan is a workload of this cluster with neither instance nor tombstone. The registry
// deletes the record when it assigns ID and Storage to a new instance of the same name.
// With a tombstone, the record stays until the workload has exited.
type Orphan struct {
	model.Ref
	ID      string    `json:"id"`
	Storage string    `json:"storage"`
	Since   time.Time `json:"since"`
}

// Storage lists an instance's provisioned volumes, and outlives the instance. The leader
// writes it before it provisions them. The registry marks volumes for purging, and
// assigns the record to a new instance of the same name by clearing Released.
type Storage struct {
	model.Ref
	ID      string            `json:"id"`
	Volumes map[string]Volume `json:"volumes"`
	// Released is set once the instance is deleted.
	Released *RetainedState `json:"released,omitempty"`
	// PreviousSecrets holds the values that the volumes last ran with, of the
	// secrets that were rotated after that and before the deletion. The next
	// instance reverts to them if the new values do not open the data. Format 2.
	PreviousSecrets map[string]Secret `json:"previous_secrets,omitempty"`
}

// GetStorage returns the record of the volumes that have been provisioned for inst, or nil.
func GetStorage(v store.View, inst *Instance) *Storage {
	if storage := Storages.Get(v, inst.Key()); storage != nil && storage.ID == inst.Storage {
		return storage
	}
	return nil
}

// HasPendingPurge reports whether the leader has yet to destroy a volume of s, which may be nil.
func (s *Storage) HasPendingPurge() bool {
	for _, volume := range ValueOrZero(s).Volumes {
		if volume.Purge {
			return true
		}
	}
	return false
}

// Volume is one provisioned volume, at its largest size so far. For that of a
// deleted orphan, SizeMB is 0 and Class may be empty until an instance mounts it.
type Volume struct {
	model.Volume
	// Copies is the number of replicas that have had their own copy.
	Copies int `json:"copies"`
	// Used is true once a replica has been ready with it, so it may hold data.
	Used bool `json:"used,omitempty"`
	// Purge requests that the leader destroy the volume.
	Purge bool `json:"purge,omitempty"`
}

// RetainedState holds what the next instance of the same name needs to use a deleted instance's volumes.
type RetainedState struct {
	At               time.Time              `json:"at"`
	ImmutableOptions map[string]model.Value `json:"fixed,omitempty"`
	Secrets          map[string]Secret      `json:"secrets,omitempty"`
}
