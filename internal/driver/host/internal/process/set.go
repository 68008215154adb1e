//go:build linux

package process

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/driver/host/internal/cgroup"
)

// Set identifies all processes of a replica, including those that have
// daemonized. It is stored in state files.
type Set struct {
	Cgroup cgroup.Group `json:"cgroup,omitzero"`
	// TrackingID identifies the processes if Cgroup is zero. It is a pseudorandom
	// value of RLIMIT_LOCKS, which Linux ignores and every descendant inherits.
	TrackingID uint64 `json:"mark,omitempty"`
}

// NewTrackingID derives a value for Set.TrackingID from key, so the processes can be found without a state file.
func NewTrackingID(key string) (uint64, error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_LOCKS, &limit); err != nil {
		return 0, err
	}
	return newTrackingIDBelow(limit.Max, key) // An unprivileged process can only lower a limit.
}

// newTrackingIDBelow fails unless the range is large enough to rule out a collision
// with an unrelated process, which would be killed with the replica.
func newTrackingIDBelow(limit uint64, key string) (uint64, error) {
	half := min(limit, math.MaxInt64) / 2
	if half < 1<<48 {
		return 0, fmt.Errorf("the daemon cannot track processes, because it has no cgroups and RLIMIT_LOCKS is %d: "+
			"delegate a cgroup to it, or remove that limit (LimitLOCKS in a unit, locks in limits.conf)", limit)
	}
	hash := sha256.Sum256([]byte(key))
	return half + binary.BigEndian.Uint64(hash[:])%half, nil
}

func (s Set) listPIDs() ([]int, error) {
	if !s.Cgroup.IsZero() {
		return s.Cgroup.ListPIDs()
	}
	if s.TrackingID == 0 {
		return nil, nil
	}
	pidsByID, err := ScanTrackingIDs()
	return slices.DeleteFunc(pidsByID[s.TrackingID], func(pid int) bool { return !IsRunning(pid) }), err
}

// FindOldest returns the process of the set that started first, or nil if the set is empty.
func (s Set) FindOldest() (*Handle, error) {
	pids, err := s.listPIDs()
	oldestPID, oldestStartTime := 0, uint64(math.MaxUint64)
	for _, pid := range slices.Sorted(slices.Values(pids)) { // Within one clock tick, the lower PID is the parent's.
		if startTime, err := ReadStartTime(pid); err == nil && startTime < oldestStartTime {
			oldestPID, oldestStartTime = pid, startTime
		}
	}
	if err != nil || oldestPID == 0 {
		return nil, err
	}
	// The PID may have been reused before its start time was read.
	if pids, err = s.listPIDs(); !slices.Contains(pids, oldestPID) {
		return nil, err
	}
	return Find(oldestPID, oldestStartTime)
}

// Kill sends SIGKILL to every process of the set, and returns when none is left or ctx ends.
func (s Set) Kill(ctx context.Context) error {
	const batchSize = 256 // Each process of a batch takes a file descriptor.
	delays := backoff.ExponentialBackOff{InitialInterval: time.Millisecond, Multiplier: 2, MaxInterval: 100 * time.Millisecond}
	for {
		pids, err := s.listPIDs()
		if err != nil || len(pids) == 0 {
			return err
		}
		s.Cgroup.ForbidForks()
		if err := s.killBatch(pids[:min(len(pids), batchSize)]); err != nil {
			return err
		}
		if !clock.Sleep(ctx, delays.NextBackOff()) {
			return ctx.Err()
		}
	}
}

// killBatch signals only the PIDs that are still in the set after their pidfds
// have been opened, because an unrelated process may reuse a PID at any time.
func (s Set) killBatch(pids []int) error {
	pidfds := map[int]int{}
	for _, pid := range pids {
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			pidfds[pid] = fd
			defer unix.Close(fd)
		}
	}
	members, err := s.listPIDs()
	for _, pid := range members {
		if fd, ok := pidfds[pid]; ok {
			_ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) // It fails if the process has exited.
		}
	}
	return err
}

// ScanTrackingIDs returns the PIDs of the machine's processes by tracking ID.
func ScanTrackingIDs() (map[uint64][]int, error) {
	procs, err := procfs.AllProcs()
	pidsByID := map[uint64][]int{}
	for _, proc := range procs {
		if id := readTrackingID(proc); id != unix.RLIM_INFINITY {
			pidsByID[id] = append(pidsByID[id], proc.PID)
		}
	}
	return pidsByID, err
}

func readTrackingID(proc procfs.Proc) uint64 {
	var limit unix.Rlimit
	err := unix.Prlimit(proc.PID, unix.RLIMIT_LOCKS, nil, &limit)
	if err == nil {
		return limit.Cur
	}
	// Root in a container may not call prlimit on other users' processes, but can read /proc/PID/limits.
	if errors.Is(err, unix.EPERM) && os.Geteuid() == 0 {
		if limits, err := proc.Limits(); err == nil {
			return limits.FileLocks
		}
	}
	return unix.RLIM_INFINITY
}

// MeasureUsage sums the memory and CPU time of processes from /proc. It assumes
// that all map the same shared memory, and counts that once.
func MeasureUsage(pids []int) (memoryBytes int64, cpuSeconds float64) {
	const ticksPerSecond = 100
	var sharedBytes uint64
	for _, pid := range pids {
		proc, err := procfs.NewProc(pid)
		if err != nil {
			continue
		}
		if status, err := proc.NewStatus(); err == nil {
			memoryBytes += int64(status.RssAnon)
			sharedBytes = max(sharedBytes, status.RssShmem)
		}
		if stat, err := proc.Stat(); err == nil {
			cpuSeconds += stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/ticksPerSecond
		}
	}
	return memoryBytes + int64(sharedBytes), cpuSeconds
}
