//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/driver/host/internal/process"
)

// A replica's namespace starts as a copy of the daemon's, and each copied mount keeps its file system
// busy. An unmount propagates to the copy only below a shared mount, so the daemon detaches the others.

const (
	// maskSize is the size option of a masking tmpfs, by which it is recognized.
	maskSize          = "64k"
	mountPollInterval = time.Second
)

var mountPointUnescaper = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// listMounts returns the mounts of a process or thread, with unescaped mount points.
func listMounts(pid int) ([]*procfs.MountInfo, error) {
	mounts, err := procfs.GetProcMounts(pid)
	for _, m := range mounts {
		m.MountPoint = mountPointUnescaper.Replace(m.MountPoint)
	}
	return mounts, err
}

func isWithin(path, dir string) bool { return dir == "/" || strings.HasPrefix(path+"/", dir+"/") }

// overlapsAny reports whether mountPoint contains one of paths, or is inside one.
func overlapsAny(mountPoint string, paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return isWithin(path, mountPoint) || isWithin(mountPoint, path) })
}

func detachMount(m *procfs.MountInfo) error {
	return unix.Unmount(m.MountPoint, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
}

// maskDirectory mounts an empty tmpfs on dir. It first detaches the mounts
// there that no source needs, because no path leads to them afterwards.
func maskDirectory(dir string, sources []mountSource) error {
	mounts, _ := listMounts(unix.Gettid()) // A mount that stays does not affect the replica.
	resolved, _ := filepath.EvalSymlinks(dir)
	mounts = slices.DeleteFunc(mounts, func(m *procfs.MountInfo) bool { return resolved == "" || !isWithin(m.MountPoint, resolved) })
	if len(mounts) > 0 {
		var neededPaths []string
		for _, source := range sources {
			path, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(source.fd))
			neededPaths = append(neededPaths, path)
		}
		for _, m := range slices.Backward(mounts) {
			if !overlapsAny(m.MountPoint, neededPaths) {
				_ = detachMount(m)
			}
		}
	}
	return unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755,size="+maskSize)
}

// WatchMounts calls onChange at first, and after each change of the daemon's mounts, until ctx
// ends. It omits the call if every mount is shared. It repeats each call after
// mountPollInterval, for the replicas that were being started during the first.
func WatchMounts(ctx context.Context, onChange func(machineMounts []*procfs.MountInfo)) error {
	fd, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0) // The runtime's poller would consume the events of an os.File.
	if err != nil {
		return fmt.Errorf("open /proc/self/mountinfo: %w", err)
	}
	defer unix.Close(fd)
	for hadChanged := true; clock.Sleep(ctx, mountPollInterval); {
		eventCount, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLPRI}}, 0) // After an error, the event is still pending.
		if hasChanged := eventCount > 0; hasChanged || hadChanged {
			mounts, err := listMounts(os.Getpid())
			if slices.ContainsFunc(mounts, func(m *procfs.MountInfo) bool { return m.OptionalFields["shared"] == "" }) {
				onChange(mounts)
			}
			hadChanged = hasChanged || err != nil
		}
	}
	return nil
}

// DetachStaleMounts detaches, in p's namespace, the file systems that are not in machineMounts.
// It keeps those of volumeDirs, since the replica would otherwise write to the directories below them.
func DetachStaleMounts(p *process.Handle, machineMounts []*procfs.MountInfo, volumeDirs []string) error {
	mounts, err := listMounts(p.PID())
	if err != nil || len(selectStaleMounts(mounts, machineMounts, volumeDirs)) == 0 {
		return err
	}
	// p may have started after machineMounts was read.
	if machineMounts, err = listMounts(os.Getpid()); err != nil {
		return err
	}
	return runInMountNamespace(p, func() (err error) {
		for _, volumeDir := range slices.Clone(volumeDirs) {
			if resolved, err := filepath.EvalSymlinks(volumeDir); err == nil {
				volumeDirs = append(volumeDirs, resolved)
			}
		}
		for _, m := range selectStaleMounts(mounts, machineMounts, volumeDirs) {
			// EINVAL and ENOENT mean that the mount was detached with its parent, or is masked.
			if detachErr := detachMount(m); detachErr != nil && !errors.Is(detachErr, unix.EINVAL) && !errors.Is(detachErr, unix.ENOENT) {
				err = errors.Join(err, fmt.Errorf("detach %s: %w", m.MountPoint, detachErr))
			}
		}
		return err
	})
}

// selectStaleMounts returns the mounts to detach, latest first. It omits one that a remaining mount covers.
func selectStaleMounts(mounts, machineMounts []*procfs.MountInfo, volumeDirs []string) (stale []*procfs.MountInfo) {
	devices, keptMountPoints := map[string]bool{}, map[string]bool{}
	for _, m := range machineMounts {
		devices[m.MajorMinorVer] = true
	}
	for _, m := range slices.Backward(mounts) {
		isSandboxMount := m.FSType == "proc" || m.FSType == "tmpfs" && m.SuperOptions["size"] == maskSize
		if isSandboxMount || devices[m.MajorMinorVer] || keptMountPoints[m.MountPoint] || overlapsAny(m.MountPoint, volumeDirs) {
			keptMountPoints[m.MountPoint] = true
		} else {
			stale = append(stale, m)
		}
	}
	return stale
}

// runInMountNamespace runs work in the namespace that the daemon created for p. Being
// unprivileged, p can leave that namespace only for one that another user namespace
// owns, where p would control path resolution. runInMountNamespace then does nothing.
func runInMountNamespace(p *process.Handle, work func() error) error {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", p.PID()))
	if err != nil {
		return err
	}
	defer namespace.Close()
	ownerFD, err := unix.IoctlRetInt(int(namespace.Fd()), unix.NS_GET_USERNS)
	if err != nil {
		return err
	}
	defer unix.Close(ownerFD)
	var owner, daemon unix.Stat_t
	if err := errors.Join(unix.Fstat(ownerFD, &owner), unix.Stat("/proc/self/ns/user", &daemon)); err != nil {
		return err
	}
	if owner.Ino != daemon.Ino || p.HasExited() { // If p has exited, an unrelated process may have reused its PID.
		return nil
	}
	return process.RunOnDedicatedThread(
		func() error { return unix.Unshare(unix.CLONE_FS) },
		func() error { return unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS) },
		work)
}
