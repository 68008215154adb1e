package model

// Action is what a write does to a document.
type Action string

// The actions.
const (
	ActionCreate Action = "create"
	ActionUpdate Action = "update"
	ActionDelete Action = "delete"
	ActionNone   Action = "none"
)

// Preview is the result of a dry run: what the write would do.
type Preview struct {
	Action  Action   `json:"action"`
	Changes []Change `json:"changes"`
	// Restarts lists the running instances whose replicas would be replaced.
	Restarts []Restart `json:"restarts"`
	// Destroys lists the volumes whose data would be destroyed, in their current state.
	Destroys []ListedVolume `json:"destroys,omitempty"`
	// Inherits is set if a new instance would take over the state of an earlier one with its name.
	Inherits *InheritedState `json:"inherits,omitempty"`
}

// InheritedState is what a new instance takes over from a deleted instance or an orphan.
type InheritedState struct {
	// Orphan is the id of the orphan that it adopts.
	Orphan  string         `json:"orphan,omitempty"`
	Volumes []ListedVolume `json:"volumes,omitempty"`
	// Secrets names the secrets that keep their values.
	Secrets          []string         `json:"secrets,omitempty"`
	ImmutableOptions map[string]Value `json:"immutable_options,omitempty"`
}

// Change is one field that differs, named by its dotted path. From is absent if
// the field is added, and To if it is removed. A secret's value is never shown.
type Change struct {
	Field string `json:"field"`
	From  Value  `json:"from,omitempty"`
	To    Value  `json:"to,omitempty"`
}

// Restart is an instance that a change would restart.
type Restart struct {
	Ref
	// Causes names the parts of the workload that change.
	Causes []string `json:"causes"`
	// Manual is true if the change would wait for a manual restart.
	Manual bool `json:"manual,omitempty"`
}
