package driver

import "github.com/regent-cp/regent/model"

// Deployment is a workload with all that an engine needs to run it. One with
// no replicas is stopped: it keeps its ports, volumes and logs.
type Deployment struct {
	DeploymentMetadata
	Workload *model.Workload `json:"workload"`
	// Secrets holds the value of each of Workload.Secrets.
	Secrets map[string]string `json:"secrets,omitempty"`
	// Used names the volumes that may hold data. One that is missing on the engine is an error, and is not recreated empty.
	Used []string `json:"used,omitempty"`
}

// CheckUsed returns a conflict error if d has replicas that mount a used volume for which has returns false.
func (d Deployment) CheckUsed(has func(VolumeID) bool) error {
	for _, name := range d.Used {
		v := VolumeID{Storage: d.Storage, Name: name}
		if _, mounted := d.Workload.Volumes[name]; mounted && d.Workload.Replicas > 0 && !has(v) {
			return model.Errorf(model.CodeConflict, "volume %s (storage %s) has vanished: restore it, or delete the instance with --purge to start afresh", name, d.Storage)
		}
	}
	return nil
}

// DeploymentMetadata is what an engine keeps with a deployment, and reports back unchanged.
type DeploymentMetadata struct {
	// ID is the instance's id.
	ID    string    `json:"id"`
	Owner model.Ref `json:"owner"`
	// Storage identifies the volumes. It passes to the next instance of the
	// same name, so no two deployments have it at once.
	Storage string `json:"storage"`
	// Serial is the store's revision when this deployment was decided. It
	// changes whenever anything else does.
	Serial uint64 `json:"serial"`
	WorkloadVersion
}

// WorkloadVersion tells whether a replica is up to date.
type WorkloadVersion struct {
	Hash string `json:"hash"`
	// Incarnation differs after a restart that changes nothing else.
	Incarnation uint64 `json:"incarnation"`
}

// VolumeID identifies a volume on its engine.
type VolumeID struct {
	Storage string `json:"storage"`
	Name    string `json:"name"`
}

func (v VolumeID) String() string { return v.Storage + "-" + v.Name }
