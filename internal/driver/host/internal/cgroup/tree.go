//go:build linux

package cgroup

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/regent-cp/regent/model"
)

// A v2 cgroup can have processes or enable controllers for its children, but
// not both, so the daemon itself must run in a leaf.
const (
	// systemdLeaf is the unit's DelegateSubgroup, in which systemd starts the daemon.
	systemdLeaf = "regent-daemon"
	// fallbackLeaf is the leaf that the daemon moves to otherwise. The next daemon can
	// then start only after the unit's ExecStopPost has disabled the controllers, which
	// fails if a child has enabled them too. The tree is therefore flat.
	fallbackLeaf = "regent-self"
)

// Tree creates the replicas' cgroups under one root below the daemon's cgroup.
// Their total CPU weight then equals the daemon's, so the daemon stays responsive.
type Tree struct {
	// Root exists while it has children. It is zero if the daemon cannot create cgroups.
	Root Group
	// MemoryLimitBytes is the lowest memory limit of the daemon's cgroup and its ancestors.
	MemoryLimitBytes int64
	mu               sync.Mutex
}

// DetectTree returns a tree whose root has that name. It prefers v1 if v1 has
// the controllers, as on a hybrid system.
func DetectTree(name string) *Tree {
	self := FindSelf()
	t := &Tree{MemoryLimitBytes: readMemoryLimit(self)}
	v1 := Group{Memory: self.Memory, CPU: self.CPU, CPUAcct: self.CPUAcct, Pids: self.Pids, EnforcesLimits: true}
	if !slices.Contains([]string{v1.Memory, v1.CPU, v1.CPUAcct, v1.Pids}, "") && canCreateChild(v1, name) {
		t.Root = v1.join(name)
	} else {
		t.Root = PrepareUnifiedRoot(self, name)
	}
	return t
}

// PrepareUnifiedRoot returns the root of a v2 tree below self, the daemon's cgroup,
// and enables its controllers if possible. It returns zero if the daemon cannot create v2 cgroups.
func PrepareUnifiedRoot(self Group, name string) Group {
	dir, leaf := self.Unified, filepath.Base(self.Unified)
	if leaf == systemdLeaf || leaf == fallbackLeaf {
		dir = filepath.Dir(dir)
	}
	base := Group{Unified: dir, Flat: leaf == fallbackLeaf}
	if dir == "" || unix.Access(filepath.Join(dir, "cgroup.procs"), unix.W_OK) != nil || !canCreateChild(base, name) {
		return Group{}
	}
	err := enableControllers(dir)
	if errors.Is(err, unix.EBUSY) {
		base.Flat, err = true, moveToLeafCgroup(base)
	}
	base.EnforcesLimits = err == nil
	return base.join(name)
}

// moveToLeafCgroup moves the daemon to fallbackLeaf, if it is the only process in base.
func moveToLeafCgroup(base Group) error {
	if pids, _ := base.ListPIDs(); !slices.Equal(pids, []int{os.Getpid()}) {
		return unix.EBUSY
	}
	leaf := base.join(fallbackLeaf)
	if err := leaf.create(); err != nil {
		return err
	}
	if err := leaf.AddProcess(os.Getpid()); err != nil {
		return errors.Join(err, leaf.Remove())
	}
	return enableControllers(base.Unified)
}

func enableControllers(dir string) error {
	return fileValue{dir: dir, file: "cgroup.subtree_control", value: "+cpu +memory +pids"}.write()
}

func canCreateChild(g Group, name string) bool {
	child := g.join(name + "-trial")
	return errors.Join(child.create(), child.Remove()) == nil
}

// FindSelf returns the calling process's directory in each mounted hierarchy.
func FindSelf() Group {
	self, err := procfs.Self()
	if err != nil {
		return Group{}
	}
	memberships, _ := self.Cgroups()
	mounts, _ := self.MountInfo()
	return resolveDirectories(memberships, mounts)
}

func resolveDirectories(memberships []procfs.Cgroup, mounts []*procfs.MountInfo) (g Group) {
	controllers := map[string]*string{"memory": &g.Memory, "cpu": &g.CPU, "cpuacct": &g.CPUAcct, "pids": &g.Pids}
	for _, mount := range mounts {
		for _, m := range memberships {
			relativePath, err := filepath.Rel(mount.Root, m.Path)
			if err != nil || !filepath.IsLocal(relativePath) {
				continue
			}
			dir := filepath.Join(mount.MountPoint, relativePath)
			if mount.FSType == "cgroup2" && m.HierarchyID == 0 {
				g.Unified = dir
			}
			for _, name := range m.Controllers {
				if _, mounted := mount.SuperOptions[name]; mounted && mount.FSType == "cgroup" && controllers[name] != nil {
					*controllers[name] = dir
				}
			}
		}
	}
	return g
}

func readMemoryLimit(g Group) int64 {
	limit := int64(math.MaxInt64)
	if g.Memory != "" {
		if n, _ := sumCounters(g.Memory, "memory.stat", "hierarchical_memory_limit"); n > 0 {
			limit = n
		}
	}
	for dir := g.Unified; len(dir) > 1; dir = filepath.Dir(dir) {
		if n, err := readNumber(dir, "memory.max"); err == nil {
			limit = min(limit, n)
		}
	}
	return limit
}

// Ensure creates g if it does not exist, and sets its memory limit, task limit and CPU weight.
func (t *Tree) Ensure(g Group, r model.Resources) error {
	t.mu.Lock()
	err := g.parent().create()
	if err == nil && g.EnforcesLimits && g.parent().Unified != "" {
		err = enableControllers(g.parent().Unified)
	}
	if err == nil {
		err = g.create()
	}
	t.mu.Unlock()
	if err != nil {
		return err
	}
	return g.setLimits(r)
}

// Remove removes an empty cgroup, and its parent if that has no other child. It retries
// for 255 ms, because a process keeps its cgroup busy briefly after it has left cgroup.procs.
func (t *Tree) Remove(g Group) error {
	_, err := backoff.Retry(context.Background(), func() (struct{}, error) { return struct{}{}, g.Remove() },
		backoff.WithBackOff(&backoff.ExponentialBackOff{InitialInterval: time.Millisecond, Multiplier: 2, MaxInterval: time.Second}), backoff.WithMaxTries(9))
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = g.parent().Remove() // It fails while the parent has children.
	return err
}
