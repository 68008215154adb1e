package model

import "time"

// Revision is one entry of an instance's history.
type Revision struct {
	Revision uint64    `json:"revision"`
	Time     time.Time `json:"time"`
	By       string    `json:"by"`
	// Action is create, update, start, stop, restart, rollback, secrets or delete.
	Action string       `json:"action"`
	Spec   InstanceSpec `json:"spec"`
	// Changes is the difference from the previous entry, if that is still kept.
	Changes []Change `json:"changes,omitempty"`
}
