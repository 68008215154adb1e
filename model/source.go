package model

import "time"

// SourceShipped is the source of a shipped family that nobody has changed.
// Either the API or a manifest may take it over.
const SourceShipped = "shipped"

// SourceStatus is the result of the leader's last sync of a manifest directory.
type SourceStatus struct {
	Path string `json:"path"`
	// Ready is true if every document in the directory has been applied.
	Ready  bool   `json:"ready"`
	Reason string `json:"reason,omitempty"`
	// Held is true while the leader's copy of the directory may be out of date.
	Held      bool      `json:"held,omitempty"`
	Documents int       `json:"documents"`
	AppliedAt time.Time `json:"applied_at,omitzero"`
	// ErrorCount is the total number of errors, and Errors holds the first few.
	ErrorCount int      `json:"error_count"`
	Errors     []string `json:"errors,omitempty"`
}

// Acceptance is an admin's request to apply the leader's copy of a manifest directory.
type Acceptance struct {
	// Source is the directory's path. Empty means every directory.
	Source string `json:"source,omitempty"`
	// TakeOver also transfers the documents that the API owns to the files that define them.
	TakeOver bool `json:"take_over,omitempty"`
}
