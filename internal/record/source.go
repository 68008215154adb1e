package record

import (
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Sources holds each manifest directory by an id, since its path may differ between
// controllers. Ids sort in the order in which the directories were first configured.
const Sources store.Table[Source] = "sources/"

// Source is the result of the leader's last scan of a manifest directory.
type Source struct {
	model.SourceStatus
	// Digest identifies the copy last applied. It is stored before that copy's documents.
	Digest string `json:"digest,omitempty"`
	// Former lists the paths that the directory had on earlier leaders.
	Former []string `json:"former,omitempty"`
	// Accepted is an admin's request. The registry sets it, and the leader clears it after applying the directory.
	Accepted *Acceptance `json:"accepted,omitempty"`
}

// Acceptance is a request to apply the leader's copy of a directory.
type Acceptance struct {
	Revision uint64 `json:"revision"`
	TakeOver bool   `json:"take_over,omitempty"`
}

// IsManifestSource reports whether a document's source is a file.
func IsManifestSource(source string) bool {
	return source != "" && source != model.SourceAPI && source != model.SourceShipped
}
