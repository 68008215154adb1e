package metering

import (
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

const mebibyte = 1 << 20

// reservation is the resources that are reserved under one instance key.
type reservation struct {
	ref model.Ref
	// instance is nil if only released volumes are left.
	instance *record.Instance
	// workload is nil unless the instance has a plan that runs it.
	workload *model.Workload
	storage  *record.Storage
}

func getReservation(v store.View, key string) reservation {
	r := reservation{ref: model.RefFromKey(key), storage: record.Storages.Get(v, key)}
	plan := record.Plans.Get(v, key)
	if plan == nil {
		return r
	}
	if r.instance = record.Instances.Get(v, key); r.instance != nil && plan.Target != nil && !plan.Stopped {
		r.workload = plan.Target.Workload
	}
	return r
}

func (r reservation) computeResources() model.Resources {
	if r.workload == nil {
		return model.Resources{}
	}
	perReplica, count := r.workload.Resources, r.workload.Replicas
	return model.Resources{CPU: perReplica.CPU * float64(count), MemoryMB: perReplica.MemoryMB * int64(count)}
}

func (r reservation) volumes() map[string]record.Volume {
	if r.storage == nil {
		return nil
	}
	return r.storage.Volumes
}

func computeVolumeSizeMB(v record.Volume) int64 { return v.SizeMB * int64(max(v.Copies, 1)) }

func (r reservation) sumReservedDiskMB() (total int64) {
	for _, v := range r.volumes() {
		total += computeVolumeSizeMB(v)
	}
	return total
}

// sumUsedDiskBytes returns false if none of the volumes was measured.
func (r reservation) sumUsedDiskBytes(used volumeBytes) (total int64, measured bool) {
	for name := range r.volumes() {
		bytes, ok := used[driver.VolumeID{Storage: r.storage.ID, Name: name}]
		total, measured = total+bytes, measured || ok
	}
	return total, measured
}
