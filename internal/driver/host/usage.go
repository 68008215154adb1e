//go:build linux

package host

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/host/internal/process"
	"github.com/regent-cp/regent/model"
)

// Nodes implements driver.UsageProvider. A host has exactly one node.
func (h *Host) Nodes(context.Context) ([]model.Node, error) {
	node := model.Node{
		Name: h.nodeName, Healthy: true, Reserved: new(h.allocator.SumReserved()),
		Capacity: model.Resources{CPU: float64(runtime.NumCPU()), MemoryMB: h.allocator.MemoryMB()},
	}
	totalBytes, availableBytes, memoryErr := readMachineMemory()
	cores, cpuErr := h.cpu.sample()
	if memoryErr == nil && cpuErr == nil {
		node.Used = &model.Resources{CPU: cores, MemoryMB: (totalBytes - availableBytes) >> 20}
	}
	return []model.Node{node}, nil
}

func readMachineMemory() (totalBytes, availableBytes int64, err error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, 0, err
	}
	info, err := proc.Meminfo()
	if err != nil {
		return 0, 0, err
	}
	if info.MemTotalBytes == nil || info.MemAvailableBytes == nil {
		return 0, 0, errors.New("/proc/meminfo has no MemTotal or MemAvailable")
	}
	return int64(*info.MemTotalBytes), int64(*info.MemAvailableBytes), nil
}

// cpuSampler measures the machine's CPU usage.
type cpuSampler struct {
	mu                              sync.Mutex
	sampledAt                       time.Time
	busySeconds, idleSeconds, cores float64
}

// sample returns the mean number of busy cores since the previous sample, or
// since boot. It returns the previous result if that is less than a second old.
func (s *cpuSampler) sample() (float64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.sampledAt) < time.Second {
		return s.cores, nil
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return 0, err
	}
	c := stat.CPUTotal
	busy, idle := c.User+c.Nice+c.System+c.IRQ+c.SoftIRQ, c.Idle+c.Iowait+c.Steal
	if elapsed := busy - s.busySeconds + idle - s.idleSeconds; elapsed > 0 {
		s.cores = (busy - s.busySeconds) / elapsed * float64(len(stat.CPU))
	}
	s.sampledAt, s.busySeconds, s.idleSeconds = time.Now(), busy, idle
	return s.cores, nil
}

// usageSource measures one main process and its descendants.
type usageSource struct {
	processes process.Set

	mu sync.Mutex
	// maxCPUSeconds keeps the total monotonic, because /proc omits orphans that have exited.
	maxCPUSeconds float64
}

// newUsageSource returns nil if the replica has no process.
func (r *replica) newUsageSource() *usageSource {
	if r.state.PID == 0 {
		return nil
	}
	return &usageSource{processes: r.state.Processes}
}

// Usage implements driver.UsageProvider.
func (h *Host) Usage(ctx context.Context, cluster string) ([]driver.Usage, error) {
	var usages []driver.Usage
	scanTrackingIDs := sync.OnceValues(process.ScanTrackingIDs)
	for _, d := range h.listDeployments() {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		for index, source := range d.listUsageSources(cluster) {
			u := driver.Usage{ID: d.id, Replica: index}
			if source.measure(&u, scanTrackingIDs) == nil { // It fails if the replica has just stopped.
				usages = append(usages, u)
			}
		}
	}
	return usages, nil
}

func (d *deployment) listUsageSources(cluster string) map[int]*usageSource {
	d.mu.Lock()
	defer d.mu.Unlock()
	sources := map[int]*usageSource{}
	for index, r := range d.replicas {
		if r.usageSource != nil && d.state.Cluster == cluster {
			sources[index] = r.usageSource
		}
	}
	return sources
}

func (s *usageSource) measure(u *driver.Usage, scanTrackingIDs func() (map[uint64][]int, error)) error {
	group := s.processes.Cgroup
	if group.IsZero() {
		pidsByID, err := scanTrackingIDs()
		u.MemoryBytes, u.CPUSeconds = process.MeasureUsage(pidsByID[s.processes.TrackingID])
		s.mu.Lock()
		defer s.mu.Unlock()
		s.maxCPUSeconds = max(s.maxCPUSeconds, u.CPUSeconds)
		u.CPUSeconds = s.maxCPUSeconds
		return err
	}
	var memoryErr, cpuErr error
	// A flat tree loses its memory counters whenever its controllers are disabled.
	if group.EnforcesLimits && !group.Flat {
		u.MemoryBytes, memoryErr = group.ReadMemoryBytes()
	} else {
		var pids []int
		pids, memoryErr = group.ListPIDs()
		u.MemoryBytes, _ = process.MeasureUsage(pids)
	}
	u.CPUSeconds, cpuErr = group.ReadCPUSeconds()
	return errors.Join(memoryErr, cpuErr)
}

// VolumeUsage implements driver.UsageProvider.
func (h *Host) VolumeUsage(ctx context.Context, cluster string) ([]driver.VolumeUsage, error) {
	return h.volumes.MeasureUsage(ctx, cluster)
}
