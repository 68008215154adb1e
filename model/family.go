package model

// Family is a kind of service: typed options and a workload template. Regent
// fills in Revision, Source and Status, and ignores them in what it is sent.
type Family struct {
	Kind        Kind   `json:"kind,omitempty"`
	Name        string `json:"name,omitempty"`
	Description string `json:"description,omitempty"`
	// Options holds a JSON Schema for each option, which may also have the keywords
	// immutable and multiline. An option with no default is required.
	Options  map[string]Value      `json:"options,omitempty"`
	Rules    []Rule                `json:"rules,omitempty"`
	Secrets  map[string]SecretSpec `json:"secrets,omitempty"`
	Requires []Requirement         `json:"requires,omitempty"`
	Workload WorkloadTemplate      `json:"workload"`
	Outputs  map[string]string     `json:"outputs,omitempty"`
	Idle     *IdleTemplate         `json:"idle,omitempty"`
	Profile  ProfileTargets        `json:"profile,omitzero"`
	Rollout  RolloutPolicy         `json:"rollout,omitzero"`

	Revision uint64        `json:"revision,omitempty"`
	Source   string        `json:"source,omitempty"`
	Status   *FamilyStatus `json:"status,omitempty"`
}

// Rule is a condition on an instance's options.
type Rule struct {
	Check   string `json:"check"`
	Message string `json:"message"`
}

// SecretSpec declares a secret. One that is not generated must be supplied.
type SecretSpec struct {
	Description string `json:"description,omitempty"`
	Generate    bool   `json:"generate,omitempty"`
	// Pattern must match the whole of a supplied value.
	Pattern string `json:"pattern,omitempty"`
}

// WorkloadTemplate is a workload whose values may hold ${...} expressions.
type WorkloadTemplate struct {
	Image   string            `json:"image,omitempty"`
	User    string            `json:"user,omitempty"`
	Command Args              `json:"command"`
	Setup   Args              `json:"setup,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	// EnvFrom is an expression that evaluates to a map of further variables.
	EnvFrom string `json:"env_from,omitempty"`
	// EnvSecrets lets an instance supply secrets that the family does not
	// declare. Each becomes the variable of the same name.
	EnvSecrets bool                      `json:"env_secrets,omitempty"`
	Files      map[string]string         `json:"files,omitempty"`
	Ports      map[string]Value          `json:"ports,omitempty"`
	Volumes    map[string]VolumeTemplate `json:"volumes,omitempty"`
	Replicas   Value                     `json:"replicas,omitempty"`
	Resources  ResourcesTemplate         `json:"resources,omitzero"`
	Check      *CheckTemplate            `json:"check,omitempty"`
	Stop       StopTemplate              `json:"stop,omitzero"`
}

// Args is a program and its arguments. An element that is one expression and
// evaluates to a list expands to that list's elements, and may be written alone.
type Args []string

// VolumeTemplate renders into a Volume.
type VolumeTemplate struct {
	Class  string `json:"class,omitempty"`
	SizeMB Value  `json:"size_mb,omitempty"`
}

// ResourcesTemplate renders into Resources.
type ResourcesTemplate struct {
	CPU      Value `json:"cpu,omitempty"`
	MemoryMB Value `json:"memory_mb,omitempty"`
}

// CheckTemplate renders into a Check.
type CheckTemplate struct {
	Port    string `json:"port,omitempty"`
	Path    string `json:"path,omitempty"`
	Command Args   `json:"command,omitempty"`
}

// StopTemplate renders into a Stop.
type StopTemplate struct {
	Signal  string `json:"signal,omitempty"`
	Timeout string `json:"timeout,omitempty"`
}

// IdleTemplate renders into an IdleProbe.
type IdleTemplate struct {
	Port    string            `json:"port"`
	Path    string            `json:"path"`
	Headers map[string]string `json:"headers,omitempty"`
	Field   string            `json:"field"`
}

// ProfileTargets holds the fraction of its reservation that a right-sized replica uses.
type ProfileTargets struct {
	CPU    *Range `json:"cpu,omitempty"`
	Memory *Range `json:"memory,omitempty"`
}

// Range is an interval of fractions, from 0 to 1.
type Range struct {
	Min float64 `json:"min"`
	Max float64 `json:"max"`
}
