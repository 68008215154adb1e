package record

import "github.com/regent-cp/regent/model"

// Location is what the leader last observed of a location.
type Location struct {
	Reachable bool   `json:"reachable"`
	Reason    string `json:"reason,omitempty"`
	model.Traits
	Foreign int `json:"foreign,omitempty"`
	// Capabilities is nil until a driver has reported them. Format 2.
	Capabilities model.Capabilities `json:"capabilities,omitzero"`
}
