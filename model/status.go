package model

// Status describes an installation, as one controller sees it.
type Status struct {
	Cluster
	// Controller and Version are those of the responding controller.
	Controller string `json:"controller"`
	Version    string `json:"version"`
	// Revision is the store's revision.
	Revision  uint64     `json:"revision"`
	Locations []Location `json:"locations"`
	// Instances counts, by state, the instances that the caller may read.
	Instances map[State]int `json:"instances"`
	// UnhealthyInstances lists the first of those that are failed, then of those that are degraded, up to 20 in all.
	UnhealthyInstances []UnhealthyInstance `json:"unhealthy_instances,omitempty"`
	// Rollouts holds the unfinished rollouts, by family name.
	Rollouts map[string]RolloutStatus `json:"rollouts"`
	// Sources and Orphans are shown only to admins.
	Sources []SourceStatus `json:"sources"`
	Orphans int            `json:"orphans"`
}

// UnhealthyInstance is an instance that is failed or degraded.
type UnhealthyInstance struct {
	Ref
	State State `json:"state"`
	// Reason has no replica output.
	Reason string `json:"reason"`
}
