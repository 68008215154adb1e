package model

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"reflect"
	"strings"
)

// Workload is an instance rendered through its family. It is engine-neutral,
// and holds no secret's value.
type Workload struct {
	Process
	Replicas int               `json:"replicas"`
	Volumes  map[string]Volume `json:"volumes,omitempty"`
	Check    *Check            `json:"check,omitempty"`
	Stop     Stop              `json:"stop"`
	Requires []Requirement     `json:"requires,omitempty"`
	Outputs  map[string]Text   `json:"outputs,omitempty"`
	Idle     *IdleProbe        `json:"idle,omitempty"`
}

// Process is the part of a workload that is visible to the running program, so a
// change to it needs a restart. Its JSON is hashed: a new field must be omitted
// when empty, or an upgrade would restart every replica.
type Process struct {
	Image     string          `json:"image,omitempty"`
	User      string          `json:"user,omitempty"`
	Command   []Text          `json:"command"`
	Setup     []Text          `json:"setup,omitempty"`
	Env       map[string]Text `json:"env,omitempty"`
	Files     map[string]Text `json:"files,omitempty"`
	Ports     map[string]Port `json:"ports,omitempty"`
	Resources Resources       `json:"resources"`
	// Secrets holds the version of each secret that the fields above refer to.
	Secrets map[string]string `json:"secrets,omitempty"`
}

// Port is a TCP port that a replica listens on.
type Port struct {
	// Number is used only where a replica has a network of its own.
	Number int `json:"number"`
	// Pinned is the port that clients reach, if the instance has fixed it.
	Pinned int `json:"pinned,omitempty"`
}

// Resources is what one replica reserves and is limited to.
type Resources struct {
	CPU      float64 `json:"cpu"`
	MemoryMB int64   `json:"memory_mb"`
}

// Max returns the larger of each resource.
func (r Resources) Max(other Resources) Resources {
	return Resources{CPU: max(r.CPU, other.CPU), MemoryMB: max(r.MemoryMB, other.MemoryMB)}
}

// TotalResources returns what all of the workload's replicas reserve together.
func (w *Workload) TotalResources() Resources {
	return Resources{CPU: w.Resources.CPU * float64(w.Replicas), MemoryMB: w.Resources.MemoryMB * int64(w.Replicas)}
}

// VolumeClass says who shares a volume.
type VolumeClass string

// The classes of volume.
const (
	VolumeLocal  VolumeClass = "local"  // One per replica, pinned to its node.
	VolumeShared VolumeClass = "shared" // One for all replicas.
)

// Volume is a directory that outlives its replicas.
type Volume struct {
	Class  VolumeClass `json:"class"`
	SizeMB int64       `json:"size_mb"`
}

// Check is a readiness probe: it runs Command if there is one, else an HTTP
// request if there is a Path, else a TCP connect. An engine that cannot run
// commands falls back on Port.
type Check struct {
	Port    string `json:"port,omitempty"`
	Path    string `json:"path,omitempty"`
	Command []Text `json:"command,omitempty"`
}

// Stop holds the signal that stops a replica, and the timeout after which it is killed.
type Stop struct {
	Signal  string   `json:"signal"`
	Timeout Duration `json:"timeout"`
}

// Requirement is a program that must be installed where a workload runs.
type Requirement struct {
	Program string `json:"program"`
	Hint    string `json:"hint,omitempty"`
}

// IdleProbe is an HTTP request whose JSON response holds, in Field, the time
// at which an instance was last used.
type IdleProbe struct {
	Port    string          `json:"port"`
	Path    string          `json:"path"`
	Headers map[string]Text `json:"headers,omitempty"`
	Field   string          `json:"field"`
}

// hashedFields is everything that the hash covers. It includes the check so that
// a wrong one, which would make every replica unready, is rolled out and reverted.
type hashedFields struct {
	Process
	Check   *Check                 `json:"check,omitempty"`
	Volumes map[string]VolumeClass `json:"volumes,omitempty"`
}

func (w *Workload) getHashedFields() hashedFields {
	n := hashedFields{Process: w.Process, Check: w.Check, Volumes: make(map[string]VolumeClass, len(w.Volumes))}
	for name, v := range w.Volumes {
		n.Volumes[name] = v.Class
	}
	return n
}

// Hash is equal for two workloads if and only if one can replace the other
// without a restart.
func (w *Workload) Hash() string {
	sum := sha256.Sum256(encodeJSON(w.getHashedFields()))
	return hex.EncodeToString(sum[:8])
}

// Equal reports whether all fields are equal.
func (w *Workload) Equal(other *Workload) bool {
	return w == other || string(encodeJSON(w)) == string(encodeJSON(other))
}

// RestartCauses names the fields that make other's hash differ from w's.
func (w *Workload) RestartCauses(other *Workload) []string {
	var causes []string
	a, b := reflect.ValueOf(w.getHashedFields()), reflect.ValueOf(other.getHashedFields())
	for _, f := range reflect.VisibleFields(a.Type()) {
		x, y := a.FieldByIndex(f.Index), b.FieldByIndex(f.Index)
		if f.Anonymous || isEmpty(x) && isEmpty(y) {
			continue
		}
		if string(encodeJSON(x.Interface())) != string(encodeJSON(y.Interface())) {
			name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			causes = append(causes, name)
		}
	}
	return causes
}

func isEmpty(v reflect.Value) bool {
	return (v.Kind() == reflect.Map || v.Kind() == reflect.Slice) && v.Len() == 0
}

func encodeJSON[T any](v T) []byte {
	data, _ := json.Marshal(v) // Workloads hold only strings and finite numbers.
	return data
}
