//go:build linux

// Package cgroup creates, limits and measures the control groups of replicas, on cgroup v1 and v2.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
	"github.com/regent-cp/regent/model"
)

const (
	// maxTasks limits the processes and threads of one replica.
	maxTasks = 4096
	// cpuPeriodMicros is the period over which the kernel enforces a CPU quota.
	cpuPeriodMicros = 100_000
)

// Group is one control group: a directory of the unified hierarchy, or on v1 a
// directory for each controller. It is stored in state files. The zero value is no cgroup.
type Group struct {
	Unified string `json:"unified,omitempty"`
	Memory  string `json:"memory,omitempty"`
	CPU     string `json:"cpu,omitempty"`
	CPUAcct string `json:"cpuacct,omitempty"`
	Pids    string `json:"pids,omitempty"`
	// EnforcesLimits is false if the cgroup has no controllers, and only tracks processes.
	EnforcesLimits bool `json:"limits,omitempty"`
	// Flat is true if the replicas' cgroups have no common parent of their own, and only share its name as a prefix.
	Flat bool `json:"flat,omitempty"`
}

// IsZero reports whether g is no cgroup.
func (g Group) IsZero() bool { return g == Group{} }

// Directories returns g's distinct directories. Several v1 controllers may share a mount.
func (g Group) Directories() (dirs []string) {
	for _, dir := range []string{g.Unified, g.Memory, g.CPU, g.CPUAcct, g.Pids} {
		if dir != "" && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func (g Group) join(name string) Group {
	for _, dir := range []*string{&g.Unified, &g.Memory, &g.CPU, &g.CPUAcct, &g.Pids} {
		if *dir != "" {
			*dir = filepath.Join(*dir, name)
		}
	}
	return g
}

// Child returns the replica's cgroup with that name in the tree whose root is g.
func (g Group) Child(name string) Group {
	if g.Flat {
		g.Unified += "-" + name
		return g
	}
	return g.join(name)
}

// ListChildren returns the existing cgroups of the tree whose root is g.
func (g Group) ListChildren() (children []Group) {
	for _, pattern := range g.Child("*").Directories() {
		matches, _ := filepath.Glob(filepath.Join(pattern, "cgroup.procs")) // An invalid pattern matches nothing.
		for _, procsFile := range matches {
			children = append(children, g.Child(strings.TrimPrefix(filepath.Dir(procsFile), strings.TrimSuffix(pattern, "*"))))
		}
	}
	return children
}

// parent returns the cgroup that the daemon created above a replica's. It is zero in a flat tree.
func (g Group) parent() Group {
	if g.Flat {
		return Group{}
	}
	return g.join("..")
}

func (g Group) create() error {
	for _, dir := range g.Directories() {
		if err := filesystem.CreateDirectory(dir, 0o755); err != nil {
			return err
		}
	}
	return nil
}

// Remove removes g, if it exists. It fails while g has processes or children.
func (g Group) Remove() (err error) {
	for _, dir := range g.Directories() {
		err = errors.Join(err, filesystem.IgnoreNotExist(os.Remove(dir)))
	}
	return err
}

// fileValue is a value for one of a cgroup's interface files.
type fileValue struct {
	dir, file, value string
	// optional is true if the write may fail, because the file depends on the
	// kernel's configuration or an ancestor has a lower limit.
	optional bool
}

func (v fileValue) write() error {
	path := filepath.Join(v.dir, v.file)
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		_, err = unix.Write(fd, []byte(v.value))
	}
	if err != nil {
		return fmt.Errorf("write %s to %s: %w", v.value, path, err)
	}
	return nil
}

func (g Group) buildLimits(r model.Resources) []fileValue {
	if !g.EnforcesLimits {
		return nil
	}
	memory := strconv.FormatInt(r.MemoryMB<<20, 10)
	limits := []fileValue{g.buildTaskLimit(maxTasks)}
	switch {
	case r.MemoryMB <= 0:
	case g.Unified != "":
		limits = append(limits, fileValue{g.Unified, "memory.max", memory, false}, fileValue{g.Unified, "memory.swap.max", "0", true})
	default:
		limits = append(limits, fileValue{g.Memory, "memory.limit_in_bytes", memory, false}, fileValue{g.Memory, "memory.memsw.limit_in_bytes", memory, true})
	}
	switch {
	case r.CPU <= 0:
	case g.Unified != "":
		limits = append(limits, fileValue{g.Unified, "cpu.weight", fmt.Sprint(min(max(int64(r.CPU*100), 1), 10_000)), true})
	default:
		limits = append(limits, fileValue{g.CPU, "cpu.shares", fmt.Sprint(max(int64(r.CPU*1024), 2)), true})
	}
	return limits
}

func (g Group) buildTaskLimit(taskCount int) fileValue {
	return fileValue{g.Unified + g.Pids, "pids.max", strconv.Itoa(taskCount), false}
}

func (g Group) setLimits(r model.Resources) error {
	for _, limit := range g.buildLimits(r) {
		if err := limit.write(); err != nil && !limit.optional {
			return err
		}
	}
	return nil
}

// SetCPUCap limits g to that many cores, or removes the cap if cores is 0.
func (g Group) SetCPUCap(cores float64) error {
	if !g.EnforcesLimits {
		return nil
	}
	quotaV1, quotaV2 := "-1", "max"
	if cores > 0 {
		quotaV1 = strconv.FormatInt(max(int64(cores*cpuPeriodMicros), 1000), 10)
		quotaV2 = quotaV1
	}
	if g.Unified != "" {
		return fileValue{dir: g.Unified, file: "cpu.max", value: fmt.Sprint(quotaV2, " ", cpuPeriodMicros)}.write()
	}
	_ = fileValue{dir: g.CPU, file: "cpu.cfs_quota_us", value: quotaV1}.write() // It fails if an ancestor has a lower cap.
	return nil
}

// ForbidForks sets pids.max to 0, so that no process can fork while the cgroup is being killed.
func (g Group) ForbidForks() {
	if g.EnforcesLimits {
		_ = g.buildTaskLimit(0).write() // The caller kills the processes regardless.
	}
}

// AddProcess moves a process into g, which must be a v2 cgroup.
func (g Group) AddProcess(pid int) error {
	return fileValue{dir: g.Unified, file: "cgroup.procs", value: strconv.Itoa(pid)}.write()
}

// ListPIDs returns the processes in g. A removed cgroup has none.
func (g Group) ListPIDs() ([]int, error) {
	data, err := os.ReadFile(filepath.Join(g.Directories()[0], "cgroup.procs"))
	var pids []int
	for field := range strings.FieldsSeq(string(data)) {
		if pid, _ := strconv.Atoi(field); pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids, filesystem.IgnoreNotExist(err)
}

// CountOOMKills returns how many processes the kernel has killed at g's memory limit, or 0 if that is unknown.
func (g Group) CountOOMKills() (count int64) {
	if g.EnforcesLimits && g.Unified != "" {
		count, _ = sumCounters(g.Unified, "memory.events", "oom_kill")
	} else if g.EnforcesLimits {
		count, _ = sumCounters(g.Memory, "memory.oom_control", "oom_kill")
	}
	return count
}

// ReadMemoryBytes returns g's memory usage without the page cache, which the kernel can reclaim.
func (g Group) ReadMemoryBytes() (int64, error) {
	if g.Unified != "" {
		return sumCounters(g.Unified, "memory.stat", "anon", "shmem")
	}
	return sumCounters(g.Memory, "memory.stat", "total_rss", "total_shmem")
}

// ReadCPUSeconds returns the total CPU time of g's processes.
func (g Group) ReadCPUSeconds() (float64, error) {
	if g.Unified != "" {
		micros, err := sumCounters(g.Unified, "cpu.stat", "usage_usec")
		return float64(micros) / 1e6, err
	}
	nanos, err := readNumber(g.CPUAcct, "cpuacct.usage")
	return float64(nanos) / 1e9, err
}

// sumCounters sums the values of keys in a file of "KEY NUMBER" lines.
func sumCounters(dir, file string, keys ...string) (sum int64, err error) {
	data, err := os.ReadFile(filepath.Join(dir, file))
	for line := range strings.Lines(string(data)) {
		if key, value, _ := strings.Cut(line, " "); slices.Contains(keys, key) {
			n, _ := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
			sum += n
		}
	}
	return sum, err
}

func readNumber(dir, file string) (int64, error) {
	data, err := os.ReadFile(filepath.Join(dir, file))
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(string(data)), 10, 64)
}
