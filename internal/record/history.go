package record

import (
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// History holds an instance's earlier changes of spec, by HistoryKey. The current
// one is only in its record, so a creation writes nothing here.
const History store.UncachedTable[Revision] = "history/"

// MaxHistory is how many revisions an instance shows.
const MaxHistory = 10

// HistoryKey is the key of an instance's nth revision. Keys are reused in a ring.
func HistoryKey(id string, n uint64) string { return RevisionKey(id, n%MaxHistory) }

// Revision is an earlier version of an instance.
type Revision struct {
	model.Revision
	// Secrets holds each secret's version, never its value.
	Secrets map[string]string `json:"secrets,omitempty"`
	// Delta is nil for a creation. Format 2.
	Delta *Delta `json:"delta,omitempty"`
}

// Delta is what one revision changed. A start, a stop, a restart or a rotation
// leaves the spec as it is, and does not enter History when it is superseded.
type Delta struct {
	// IsSpecChanged disregards the field active.
	IsSpecChanged bool `json:"spec_changed,omitempty"`
	// OtherChanges holds the changes of active and of secrets, which a diff of two History entries would misattribute.
	OtherChanges []model.Change `json:"other_changes,omitempty"`
}
