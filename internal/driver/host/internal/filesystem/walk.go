//go:build linux

package filesystem

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// maxOpenDepth is the number of outer directories that a walk keeps open. Of the deeper ones it keeps two.
const maxOpenDepth = 32

// entry is a file of any type. name is relative to parentFD.
type entry struct {
	parentFD int
	name     string
	stat     unix.Stat_t
}

func (e *entry) isDirectory() bool { return e.stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// openDirectory is a directory between the root of a walk and its current entry.
type openDirectory struct {
	entry
	// file is nil while it is closed to save descriptors.
	file         *os.File
	pendingNames []string
}

// walker traverses a tree of any depth without following symlinks. filepath.WalkDir
// stops at PATH_MAX, and os.RemoveAll holds a descriptor for each level.
type walker struct {
	// beforeOpen, if not nil, is called for each directory before it is read.
	beforeOpen func(*entry)
	// visit is called for each entry, and for a directory after its content.
	visit func(*entry) error
	// skipUnreadable ignores the entries below the root that cannot be read. Deleted entries are always ignored.
	skipUnreadable bool

	stack []*openDirectory
}

func (w *walker) walk(ctx context.Context, root string) error {
	defer func() {
		for _, dir := range w.stack {
			dir.close()
		}
	}()
	err := w.enter(unix.AT_FDCWD, root)
	for err == nil && len(w.stack) > 0 {
		if dir := w.stack[len(w.stack)-1]; ctx.Err() != nil {
			err = ctx.Err()
		} else if len(dir.pendingNames) == 0 {
			err = w.leave()
		} else {
			name := dir.pendingNames[0]
			dir.pendingNames = dir.pendingNames[1:]
			if err = IgnoreNotExist(w.enter(int(dir.file.Fd()), name)); w.skipUnreadable {
				err = nil
			}
		}
	}
	if err != nil {
		return fmt.Errorf("traverse %s, at depth %d: %w", root, len(w.stack), err)
	}
	return nil
}

// enter visits a file, or pushes a directory onto the stack.
func (w *walker) enter(parentFD int, name string) error {
	e := entry{parentFD: parentFD, name: name}
	if err := unix.Fstatat(parentFD, name, &e.stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return os.NewSyscallError("stat", err)
	}
	if !e.isDirectory() {
		return w.visit(&e)
	}
	if w.beforeOpen != nil {
		w.beforeOpen(&e)
	}
	dir := &openDirectory{entry: e}
	err := dir.open(parentFD, name)
	if err != nil {
		return err
	}
	if dir.pendingNames, err = dir.file.Readdirnames(-1); err != nil {
		dir.close()
		return err
	}
	w.stack = append(w.stack, dir)
	if grandparent := len(w.stack) - 3; grandparent >= maxOpenDepth {
		w.stack[grandparent].close()
	}
	return nil
}

// leave pops a directory and visits it.
func (w *walker) leave() error {
	depth := len(w.stack) - 1
	dir := w.stack[depth]
	dir.close()
	w.stack = w.stack[:depth]
	if depth > 0 {
		dir.parentFD = int(w.stack[depth-1].file.Fd())
	}
	if depth > 1 && w.stack[depth-2].file == nil {
		if err := w.stack[depth-2].open(dir.parentFD, ".."); err != nil {
			return err
		}
	}
	return IgnoreNotExist(w.visit(&dir.entry))
}

// open fails unless name is the directory that d.stat describes, so a concurrent rename cannot lead a walk out of its tree.
func (d *openDirectory) open(parentFD int, name string) error {
	fd, err := unix.Openat(parentFD, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open", err)
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Dev != d.stat.Dev || stat.Ino != d.stat.Ino {
		unix.Close(fd)
		return errors.Join(errors.New("a directory was moved during the traversal"), err)
	}
	d.file = os.NewFile(uintptr(fd), name)
	return nil
}

func (d *openDirectory) close() {
	if d.file != nil {
		d.file.Close()
		d.file = nil
	}
}

// RemoveAll removes a tree, including read-only directories. A missing path is no error.
func RemoveAll(ctx context.Context, path string) error {
	w := walker{
		beforeOpen: func(e *entry) {
			if e.stat.Mode&ModeOwnerOnly != ModeOwnerOnly && int(e.stat.Uid) == os.Geteuid() {
				_ = unix.Fchmodat(e.parentFD, e.name, ModeOwnerOnly, 0) // If this fails, the removal returns the error.
			}
		},
		visit: func(e *entry) error {
			if e.isDirectory() {
				return os.NewSyscallError("rmdir", unix.Unlinkat(e.parentFD, e.name, unix.AT_REMOVEDIR))
			}
			return os.NewSyscallError("unlink", unix.Unlinkat(e.parentFD, e.name, 0))
		},
	}
	return IgnoreNotExist(w.walk(ctx, path))
}

// ChownRecursive makes uid the owner of a tree, unless uid is 0 or already owns
// dir. It changes dir last, so the next call completes an interrupted one.
func ChownRecursive(dir string, uid int) error {
	if uid == 0 {
		return nil
	}
	info, err := os.Stat(dir)
	if err != nil || Owner(info) == uid {
		return err
	}
	if err := os.Chmod(dir, ModeOwnerOnly); err != nil {
		return err
	}
	w := walker{visit: func(e *entry) error {
		return os.NewSyscallError("chown", unix.Fchownat(e.parentFD, e.name, uid, uid, unix.AT_SYMLINK_NOFOLLOW))
	}}
	return w.walk(context.Background(), dir+"/.") // dir itself may be a symlink.
}

// MeasureDiskUsage sums a tree's allocated blocks, and counts a file with several hard links once.
func MeasureDiskUsage(ctx context.Context, root string) (usedBytes int64, err error) {
	countedInodes := map[uint64]bool{}
	w := walker{skipUnreadable: true, visit: func(e *entry) error {
		if !countedInodes[e.stat.Ino] {
			usedBytes += e.stat.Blocks * 512
		}
		if e.stat.Nlink > 1 && !e.isDirectory() {
			countedInodes[e.stat.Ino] = true
		}
		return nil
	}}
	err = w.walk(ctx, root)
	return usedBytes, err
}
