//go:build linux

package allocator

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
)

var (
	// defaultUIDs is a range that neither distributions nor systemd assign.
	defaultUIDs = Range{1879048192, 2147352575}
	// containerUIDs is for a user namespace that maps only the first 65,536 uids.
	containerUIDs = Range{61184, 65519}
)

func detectUIDRange() Range {
	data, _ := os.ReadFile("/proc/self/uid_map") // It is missing if the kernel has no user namespaces.
	for line := range strings.Lines(string(data)) {
		var inside, outside, count int
		if _, err := fmt.Sscan(line, &inside, &outside, &count); err == nil && inside <= defaultUIDs.First && inside+count > defaultUIDs.Last {
			return defaultUIDs
		}
	}
	if len(data) == 0 {
		return defaultUIDs
	}
	return containerUIDs
}

// AllocateUID reserves uid, or a free one if uid is 0, and returns it. It returns 0 unless the daemon is root.
func (a *Allocator) AllocateUID(uid int) (int, error) {
	if os.Geteuid() != 0 {
		return 0, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if uid == 0 {
		uid = a.lockFreeNumber(a.cfg.UIDs, uidLockOffset, func(n int) bool { return !a.usedUIDs[n] && !hasAccount(n) })
	}
	if uid == 0 {
		return 0, fmt.Errorf("the host has no free uid in %s; widen its uid_range", a.cfg.UIDs)
	}
	a.usedUIDs[uid] = true
	a.locks.tryLock(uidLockOffset + int64(uid))
	return uid, nil
}

// HasUID reports whether uid is allocated.
func (a *Allocator) HasUID(uid int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.usedUIDs[uid]
}

// ReleaseUID makes uid available again.
func (a *Allocator) ReleaseUID(uid int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.usedUIDs, uid)
	a.locks.unlock(uidLockOffset + int64(uid))
}

// hasAccount reports whether a user or group of the machine has that ID. It skips
// the lookup for defaultUIDs, because a lookup may query a directory server.
func hasAccount(id int) bool {
	if defaultUIDs.Contains(id) {
		return false
	}
	_, userErr := user.LookupId(strconv.Itoa(id))
	_, groupErr := user.LookupGroupId(strconv.Itoa(id))
	return userErr == nil || groupErr == nil
}
