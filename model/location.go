package model

import "time"

// Engine is a kind of location.
type Engine string

// The engines.
const (
	EngineHost       Engine = "host"
	EngineNomad      Engine = "nomad"
	EngineKubernetes Engine = "kubernetes"
)

// Location is a host, Nomad cluster or Kubernetes cluster that runs instances.
type Location struct {
	Name    string   `json:"name"`
	Aliases []string `json:"aliases,omitempty"`
	Engine  Engine   `json:"engine"`
	Healthy bool     `json:"healthy"`
	Reason  string   `json:"reason,omitempty"`
	Paused  bool     `json:"paused"`
	Traits
	// Capabilities is absent until the location's driver has reported them.
	Capabilities Capabilities `json:"capabilities,omitzero"`
	// Foreign counts the workloads there that belong to another Regent.
	Foreign int    `json:"foreign"`
	Nodes   []Node `json:"nodes,omitempty"`
	// NodesAt is when the engine last reported Nodes.
	NodesAt time.Time `json:"nodes_at,omitzero"`
}

// Traits lists the guarantees of a location.
type Traits struct {
	// Isolated is true if one tenant's code cannot reach another's files or processes.
	Isolated           bool `json:"isolated"`
	EnforcesLimits     bool `json:"enforces_limits"`
	EnforcesVolumeSize bool `json:"enforces_volume_size"`
}

// Node is a machine in a location. Reserved and Used are nil if they cannot be measured.
type Node struct {
	Name     string     `json:"name"`
	Healthy  bool       `json:"healthy"`
	Reason   string     `json:"reason,omitempty"`
	Capacity Resources  `json:"capacity"`
	Reserved *Resources `json:"reserved,omitempty"`
	Used     *Resources `json:"used,omitempty"`
}
