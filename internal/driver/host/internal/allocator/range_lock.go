//go:build linux

package allocator

import (
	"errors"

	"golang.org/x/sys/unix"
)

// The lock of a port or uid is the byte at its number plus one of these offsets.
const (
	portLockOffset int64 = 0
	uidLockOffset  int64 = 1 << 32
)

// rangeLocks prevents the daemons on one machine from allocating the same port or uid.
// It locks single bytes of /dev/full: every user can open that file, other programs
// do not lock it, and the locks end with the daemon and leave no file behind.
type rangeLocks struct{ fd int }

func openRangeLocks() rangeLocks {
	fd, _ := unix.Open("/dev/full", unix.O_WRONLY|unix.O_CLOEXEC, 0) // If this fails, tryLock always returns true.
	return rangeLocks{fd}
}

// tryLock returns false if another daemon has locked the byte. Daemons lock
// short ranges, so a long range belongs to another program and is ignored.
func (l rangeLocks) tryLock(offset int64) bool {
	if !errors.Is(l.setLock(offset, unix.F_WRLCK), unix.EAGAIN) {
		return true
	}
	conflict := unix.Flock_t{Type: unix.F_WRLCK, Start: offset, Len: 1}
	_ = unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_GETLK, &conflict) // On failure, conflict.Len stays 1.
	return conflict.Len == 0 || conflict.Len > 4096
}

func (l rangeLocks) unlock(offset int64) { _ = l.setLock(offset, unix.F_UNLCK) }

func (l rangeLocks) setLock(offset int64, lockType int16) error {
	return unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: lockType, Start: offset, Len: 1})
}

func (l *rangeLocks) close() {
	unix.Close(l.fd)
	l.fd = -1
}
