package metering

import (
	"cmp"
	"time"

	"github.com/regent-cp/regent/internal/driver"
)

// instanceUsage is one instance's resource usage at one sample.
type instanceUsage struct {
	// memoryBytes and cores are sums over the replicas.
	memoryBytes int64
	cores       float64
	// hasCPURate is false until cores is known, which takes two samples.
	hasCPURate bool
	// maxMemoryBytes and maxCores are the maxima over the replicas.
	maxMemoryBytes int64
	maxCores       float64
	// cpuSeconds is monotonic across replica restarts. cpuSecondsDelta is the part of
	// it that is known to lie between the previous sample and this one.
	cpuSeconds, cpuSecondsDelta float64
	// hasPreviousSample is true if the previous sample had the instance too.
	hasPreviousSample bool
	replicas          map[int]replicaUsage
}

type replicaUsage struct {
	measuredAt time.Time
	cpuSeconds float64
	cores      float64
	hasCPURate bool
}

// aggregateUsage sums an engine's per-replica samples by instance id. previous is the result of the previous call.
func aggregateUsage(previous map[string]*instanceUsage, samples []driver.Usage, now time.Time) map[string]*instanceUsage {
	usageByID := make(map[string]*instanceUsage, len(previous))
	for _, sample := range samples {
		u, previousUsage := usageByID[sample.ID], previous[sample.ID]
		if u == nil {
			u = &instanceUsage{replicas: map[int]replicaUsage{}, hasPreviousSample: previousUsage != nil}
			if usageByID[sample.ID] = u; previousUsage != nil {
				u.cpuSeconds = previousUsage.cpuSeconds
			}
		}
		r := replicaUsage{measuredAt: cmp.Or(sample.At, now), cpuSeconds: sample.CPUSeconds}
		if previousUsage == nil {
			u.cpuSeconds += sample.CPUSeconds
		} else if last, ok := previousUsage.replicas[sample.Replica]; ok {
			// A replica with no previous sample may have been omitted from it, so its
			// counter's initial value is not added.
			delta := r.updateCPURate(last)
			u.cpuSeconds, u.cpuSecondsDelta = u.cpuSeconds+delta, u.cpuSecondsDelta+delta
		}
		u.replicas[sample.Replica] = r
		u.memoryBytes, u.maxMemoryBytes = u.memoryBytes+sample.MemoryBytes, max(u.maxMemoryBytes, sample.MemoryBytes)
		u.cores, u.maxCores, u.hasCPURate = u.cores+r.cores, max(u.maxCores, r.cores), u.hasCPURate || r.hasCPURate
	}
	return usageByID
}

// updateCPURate sets r.cores, and returns the CPU seconds used since last.
func (r *replicaUsage) updateCPURate(last replicaUsage) float64 {
	interval := r.measuredAt.Sub(last.measuredAt)
	if interval <= 0 {
		*r = last // The engine has not measured again.
		return 0
	}
	delta := r.cpuSeconds - last.cpuSeconds
	if delta < 0 {
		// Without cgroups the counter also decreases when a child process is no longer
		// tracked, so its current value may have been counted already.
		return 0
	}
	if interval <= maxSampleGap {
		r.cores, r.hasCPURate = delta/interval.Seconds(), true
	}
	return delta
}
