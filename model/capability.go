package model

import "slices"

// Capability is a feature that a location's driver may or may not implement.
// A workload field that an older host would ignore needs one.
type Capability string

// CapabilitySharedVolumes is support for volumes of the class shared.
const CapabilitySharedVolumes Capability = "shared_volumes"

// CapabilityRemotePause is a host's support for pause requests from a remote controller.
const CapabilityRemotePause Capability = "remote_pause"

// Capabilities is the list that a driver has reported. It is nil if there has
// been no report, as from a host of release 0.1.0, and empty if the driver has none.
type Capabilities []Capability

// Has reports whether a location has a capability. With no report it has only
// the capabilities that are older than the reports.
func (c Capabilities) Has(capability Capability) bool {
	if c == nil {
		return capability == CapabilitySharedVolumes
	}
	return slices.Contains(c, capability)
}

// Check refuses a workload that requires a capability which the location lacks.
func (c Capabilities) Check(w *Workload) error {
	for name, volume := range w.Volumes {
		if volume.Class == VolumeShared && !c.Has(CapabilitySharedVolumes) {
			return Invalid("workload.volumes."+name, "it requires the capability %s, which the location's driver does not report", CapabilitySharedVolumes)
		}
	}
	return nil
}
