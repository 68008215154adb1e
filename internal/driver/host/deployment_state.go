//go:build linux

package host

import (
	"slices"

	"github.com/regent-cp/regent/internal/driver"
)

// deploymentState is the content of deployments/ID.json. It is one file, so the expected
// and the current workloads change atomically. A saved state is never modified.
type deploymentState struct {
	Cluster string `json:"cluster"`
	// Epoch is that of the leader that sent Expected.
	Epoch    uint64             `json:"epoch"`
	Expected *driver.Deployment `json:"expected"`
	// Previous holds the specs of the replicas that have not been replaced yet.
	Previous []*driver.Deployment `json:"earlier,omitempty"`
	Slots    []slot               `json:"slots,omitempty"`
	UID      int                  `json:"uid,omitempty"`
	Removing bool                 `json:"removing,omitempty"`
}

// slot is the stored state of one replica index.
type slot struct {
	// Ports are kept while the replica is stopped or replaced.
	Ports map[string]int `json:"ports,omitempty"`
	// Current is the version that runs, and restarts after a crash. It is zero if the slot is empty.
	Current driver.WorkloadVersion `json:"current,omitzero"`
	// UnreadyBeforeUpdate stores the field of that name in rollingupdate.Replica.
	UnreadyBeforeUpdate bool `json:"unfit,omitempty"`
}

func (s slot) isOccupied() bool { return s.Current != driver.WorkloadVersion{} }

func (s *deploymentState) clone() *deploymentState {
	next := *s
	next.Slots, next.Previous = slices.Clone(s.Slots), slices.Clone(s.Previous)
	return &next
}

func (s *deploymentState) expectedReplicaCount() int {
	if s.Removing {
		return 0
	}
	return s.Expected.Workload.Replicas
}

// findSpec returns the spec of a version that a slot refers to.
func (s *deploymentState) findSpec(version driver.WorkloadVersion) *driver.Deployment {
	if i := slices.IndexFunc(s.Previous, func(d *driver.Deployment) bool { return d.WorkloadVersion == version }); i >= 0 {
		return s.Previous[i]
	}
	return s.Expected
}

// setExpected moves Expected to Previous, and replaces it with spec.
func (s *deploymentState) setExpected(spec *driver.Deployment) {
	if s.Expected != nil {
		s.Previous = append(s.Previous, s.Expected)
	}
	s.Expected, s.Removing = spec, false
	s.Previous = slices.DeleteFunc(s.Previous, func(d *driver.Deployment) bool { return d.WorkloadVersion == spec.WorkloadVersion })
	for len(s.Slots) < spec.Workload.Replicas {
		s.Slots = append(s.Slots, slot{})
	}
}

// prunePrevious deletes the previous specs that no slot refers to, and with them their secrets.
func (s *deploymentState) prunePrevious() {
	s.Previous = slices.DeleteFunc(s.Previous, func(d *driver.Deployment) bool {
		return !slices.ContainsFunc(s.Slots, func(sl slot) bool { return sl.Current == d.WorkloadVersion })
	})
}

// listVolumeNames returns the volumes of Expected and Previous.
func (s *deploymentState) listVolumeNames() map[string]bool {
	names := map[string]bool{}
	for _, d := range append([]*driver.Deployment{s.Expected}, s.Previous...) {
		for name := range d.Workload.Volumes {
			names[name] = true
		}
	}
	return names
}
