//go:build linux

package allocator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sys/unix"

	"github.com/regent-cp/regent/internal/notify"
	"github.com/regent-cp/regent/model"
)

// ReplicaKey identifies a replica's slot.
type ReplicaKey struct {
	DeploymentID string
	Index        int
}

// allocation is what one slot has reserved.
type allocation struct {
	resources model.Resources
	ports     []int
}

// Config holds what an Allocator can assign.
type Config struct {
	MemoryMB int64
	// Bind is the address on which a port must be free.
	Bind  netip.Addr
	Ports Range
	// UIDs may be zero, for a default range that the daemon's user namespace maps.
	UIDs Range
}

// Allocator tracks each slot's allocation and the uids in use. It is safe for concurrent use.
type Allocator struct {
	cfg      Config
	released notify.Signal

	mu          sync.Mutex
	locks       rangeLocks
	allocations map[ReplicaKey]allocation
	portOwners  map[int]ReplicaKey
	usedUIDs    map[int]bool
	reservedMB  int64
}

// New returns an allocator with no allocations. The caller must close it.
func New(cfg Config) *Allocator {
	if cfg.UIDs == (Range{}) {
		cfg.UIDs = detectUIDRange()
	}
	return &Allocator{
		cfg: cfg, released: notify.NewSignal(), locks: openRangeLocks(),
		allocations: map[ReplicaKey]allocation{}, portOwners: map[int]ReplicaKey{}, usedUIDs: map[int]bool{},
	}
}

// Close lets other daemons allocate this allocator's ports and uids.
func (a *Allocator) Close() { a.locks.close() }

// MemoryMB returns the memory that replicas may reserve in total.
func (a *Allocator) MemoryMB() int64 { return a.cfg.MemoryMB }

// Released returns a channel that is notified when memory or a port is released.
func (a *Allocator) Released() <-chan struct{} { return a.released }

// SetAllocation replaces a slot's allocation, without a capacity check.
func (a *Allocator) SetAllocation(key ReplicaKey, resources model.Resources, ports map[string]int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.setLocked(key, allocation{resources, slices.Collect(maps.Values(ports))})
}

func (a *Allocator) setLocked(key ReplicaKey, next allocation) {
	previous := a.allocations[key]
	released := next.resources.MemoryMB < previous.resources.MemoryMB
	a.reservedMB += next.resources.MemoryMB - previous.resources.MemoryMB
	for _, port := range previous.ports {
		if !slices.Contains(next.ports, port) {
			delete(a.portOwners, port)
			a.locks.unlock(portLockOffset + int64(port))
			released = true
		}
	}
	for _, port := range next.ports {
		if !slices.Contains(previous.ports, port) {
			a.portOwners[port] = key
			a.locks.tryLock(portLockOffset + int64(port))
		}
	}
	if a.allocations[key] = next; next.resources == (model.Resources{}) && len(next.ports) == 0 {
		delete(a.allocations, key)
	}
	if released {
		a.released.Notify()
	}
}

// ReserveForUpdate extends a slot's allocation to cover both its current workload and w.
func (a *Allocator) ReserveForUpdate(key ReplicaKey, w *model.Workload) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	pinnedPorts, err := a.checkCapacity(key, w)
	if err != nil {
		return err
	}
	union := a.allocations[key]
	union.resources.MemoryMB = max(union.resources.MemoryMB, w.Resources.MemoryMB)
	union.ports = slices.AppendSeq(slices.Clone(union.ports), maps.Values(pinnedPorts))
	a.setLocked(key, union)
	return nil
}

// Allocate sets an empty slot's allocation to what w needs, and returns its
// ports by name. It reuses previousPorts where possible.
func (a *Allocator) Allocate(key ReplicaKey, w *model.Workload, previousPorts map[string]int) (map[string]int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	ports, err := a.checkCapacity(key, w)
	if err != nil {
		return nil, err
	}
	numbers := slices.Collect(maps.Values(ports))
	for name := range w.Ports {
		if ports[name] != 0 {
			continue
		}
		port := previousPorts[name]
		if port == 0 || slices.Contains(numbers, port) {
			port = a.lockFreeNumber(a.cfg.Ports, portLockOffset, func(n int) bool {
				_, isAllocated := a.portOwners[n]
				return !isAllocated && !slices.Contains(numbers, n) && checkPortIsFree(a.cfg.Bind, n) == nil
			})
		}
		if port == 0 {
			return nil, fmt.Errorf("the host has no free port in %s; widen its port_range", a.cfg.Ports)
		}
		ports[name], numbers = port, append(numbers, port)
	}
	a.setLocked(key, allocation{w.Resources, numbers})
	return ports, nil
}

// checkCapacity returns a slot's pinned ports for w, or an error if the memory or one of those ports is unavailable.
func (a *Allocator) checkCapacity(key ReplicaKey, w *model.Workload) (map[string]int, error) {
	requestedMB, currentMB := w.Resources.MemoryMB, a.allocations[key].resources.MemoryMB
	if requestedMB > currentMB && requestedMB > a.cfg.MemoryMB-a.reservedMB+currentMB {
		// The message omits the unreserved amount. Every allocation would otherwise change
		// the status of every blocked deployment, and show a tenant what others reserve.
		return nil, fmt.Errorf("not enough memory: a replica requests %d MiB, and less than that is unreserved of the host's %d MiB (setting memory_mb)", requestedMB, a.cfg.MemoryMB)
	}
	pinnedPorts := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(w.Ports)) {
		if w.Ports[name].Pinned == 0 {
			continue
		}
		port := w.Ports[name].Pinned + key.Index
		if owner, isAllocated := a.portOwners[port]; isAllocated && owner != key {
			return nil, fmt.Errorf("port %d belongs to another replica on this host", port)
		} else if !isAllocated {
			if err := checkPortIsFree(a.cfg.Bind, port); err != nil {
				return nil, err
			}
		}
		pinnedPorts[name] = port
	}
	return pinnedPorts, nil
}

// SumReserved returns the total resources of all allocations.
func (a *Allocator) SumReserved() (sum model.Resources) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, allocation := range a.allocations {
		sum.CPU += allocation.resources.CPU
	}
	sum.MemoryMB = a.reservedMB
	return sum
}

// lockFreeNumber returns a number in r that is free and that no other daemon has locked, or 0. The search
// starts at a random number, so a number is rarely reused soon, or taken from a daemon that is down.
func (a *Allocator) lockFreeNumber(r Range, lockOffset int64, isFree func(int) bool) int {
	size := r.Last - r.First + 1
	start := rand.IntN(size)
	for i := range size {
		if n := r.First + (start+i)%size; isFree(n) && a.locks.tryLock(lockOffset+int64(n)) {
			return n
		}
	}
	return 0
}

// WaitForFreePort returns an error if the port cannot be bound within 255 ms. A
// killed process keeps its sockets briefly after it has left its cgroup.
func WaitForFreePort(ctx context.Context, addr netip.Addr, port int) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, checkPortIsFree(addr, port) },
		backoff.WithBackOff(&backoff.ExponentialBackOff{InitialInterval: time.Millisecond, Multiplier: 2, MaxInterval: time.Second}), backoff.WithMaxTries(9))
	return err
}

// checkPortIsFree returns an error if the port cannot be bound.
func checkPortIsFree(addr netip.Addr, port int) error {
	family, sockaddr := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: addr.As16(), Port: port})
	if addr.Is4() {
		family, sockaddr = unix.AF_INET, &unix.SockaddrInet4{Addr: addr.As4(), Port: port}
	}
	// A concurrently forked child would keep the socket bound.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		if err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err == nil {
			err = unix.Bind(fd, sockaddr)
		}
	}
	if errors.Is(err, unix.EADDRINUSE) {
		return NewPortInUseError(port)
	}
	if err != nil {
		return fmt.Errorf("bind %s: %w", netip.AddrPortFrom(addr, uint16(port)), err)
	}
	return nil
}

// NewPortInUseError returns the error for a replica's port on which another program listens.
func NewPortInUseError(port int) error {
	return fmt.Errorf("port %d is in use by another program on the host", port)
}
