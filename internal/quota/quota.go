// Package quota computes what each tenant uses, and checks a change against the tenant's limits.
package quota

import (
	"cmp"
	"math"
	"strconv"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Usage is what counts against a quota, or a change of it. It holds integers, so that sums are exact.
type Usage struct{ instances, milliCPU, memoryMB, diskMB int64 }

// Add returns the sum of u and other.
func (u Usage) Add(other Usage) Usage {
	return Usage{u.instances + other.instances, u.milliCPU + other.milliCPU, u.memoryMB + other.memoryMB, u.diskMB + other.diskMB}
}

func (u Usage) subtract(other Usage) Usage {
	return u.Add(Usage{-other.instances, -other.milliCPU, -other.memoryMB, -other.diskMB})
}

// DropDecreases returns u with each negative amount set to 0.
func (u Usage) DropDecreases() Usage {
	return Usage{max(u.instances, 0), max(u.milliCPU, 0), max(u.memoryMB, 0), max(u.diskMB, 0)}
}

// ToDocument returns the usage as the API serves it.
func (u Usage) ToDocument() *model.Claim {
	return &model.Claim{Instances: int(u.instances), CPU: float64(u.milliCPU) / 1000, MemoryMB: u.memoryMB, DiskMB: u.diskMB}
}

// reserveAtLeast raises milliCPU and memoryMB to what replicaCount replicas request.
func (u *Usage) reserveAtLeast(perReplica model.Resources, replicaCount int) {
	u.milliCPU = max(u.milliCPU, int64(math.Round(perReplica.CPU*1000))*int64(replicaCount))
	u.memoryMB = max(u.memoryMB, perReplica.MemoryMB*int64(replicaCount))
}

// computeUsage returns the usage of the instance key if inst, which may be nil, is its record.
func computeUsage(v store.View, key string, inst *record.Instance, shouldRun bool) (u Usage) {
	var provisioned map[string]record.Volume
	if storage := record.Storages.Get(v, key); storage != nil {
		provisioned = storage.Volumes
	}
	for _, volume := range provisioned {
		u.diskMB += computeDiskMB(volume.Volume, volume.Copies)
	}
	plan := record.Plans.Get(v, key)
	// An instance with a plan may have processes until the leader removes its record.
	if inst == nil || inst.Deleting && plan == nil && inst.Adopted == 0 {
		return u
	}
	u.instances = 1
	// A stop or a smaller size frees nothing until the replicas have exited.
	if plan != nil {
		u.reserveAtLeast(plan.Outgoing, 1)
		for _, revision := range [...]*record.WorkloadRevision{plan.Target, plan.ServingRevision()} {
			if revision != nil && !plan.Stopped {
				u.reserveAtLeast(revision.Workload.Resources, revision.Workload.Replicas)
			}
		}
	}
	if inst.Deleting {
		return u
	}
	for name, volume := range inst.Request.Volumes {
		existing := provisioned[name]
		volume.SizeMB = max(volume.SizeMB, existing.SizeMB)
		u.diskMB += computeDiskMB(volume, max(inst.Request.Replicas, existing.Copies)) - computeDiskMB(existing.Volume, existing.Copies)
	}
	if shouldRun {
		u.reserveAtLeast(inst.Request.Resources, inst.Request.Replicas)
	}
	return u
}

func computeDiskMB(volume model.Volume, copyCount int) int64 {
	if volume.Class == model.VolumeShared {
		return volume.SizeMB
	}
	return volume.SizeMB * int64(copyCount)
}

func computeStoredUsage(v store.View, key string) Usage {
	inst := record.Instances.Get(v, key)
	return computeUsage(v, key, inst, inst != nil && record.ShouldRun(v, inst))
}

// ComputeDelta returns what replacing old, which may be nil, with next adds to their tenant's usage.
// willRun says whether next is to have replicas.
func ComputeDelta(v store.View, old, next *record.Instance, willRun bool) Usage {
	key := next.Key()
	return computeUsage(v, key, next, willRun).subtract(computeUsage(v, key, old, old != nil && record.ShouldRun(v, old)))
}

// checkLimits fails with CodeForbidden if delta increases a resource past its limit.
func checkLimits(tenant *model.Tenant, used, delta Usage) error {
	name, limits := tenant.Name, tenant.Quota
	return cmp.Or(
		checkLimit(name, "instances", limits.Instances, used.instances, delta.instances, 1),
		checkLimit(name, "cpu", limits.CPU, used.milliCPU, delta.milliCPU, 1000),
		checkLimit(name, "memory_mb", limits.MemoryMB, used.memoryMB, delta.memoryMB, 1),
		checkLimit(name, "disk_mb", limits.DiskMB, used.diskMB, delta.diskMB, 1))
}

// checkLimit takes used and delta in units of 1/scale of the unit of limit.
func checkLimit[N int | int64 | float64](tenant, resource string, limit *N, used, delta int64, scale float64) error {
	if limit == nil || delta <= 0 || float64(used+delta) <= math.Round(float64(*limit)*scale) {
		return nil
	}
	format := func(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }
	return model.Errorf(model.CodeForbidden, "tenant %s would exceed its quota of %s: the limit is %s, %s is in use, and this needs %s more",
		tenant, resource, format(float64(*limit)), format(float64(used)/scale), format(float64(delta)/scale))
}
