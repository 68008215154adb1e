//go:build linux

package cgroup

import (
	"os"
	"slices"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// A machine has its controllers on one version only, so this test simulates v2 with regular files.
func TestV2InterfaceFiles(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"memory.max": "", "cpu.max": "", "cpu.weight": "", "pids.max": "", "memory.events": "low 0\noom 5\noom_kill 2\noom_group_kill 0\n",
		"memory.stat": "anon 100\nfile 900\nshmem 20\nanon_thp 50\n",
	} {
		testserver.WriteFile(t, dir, name, content)
	}
	group := Group{Unified: dir, EnforcesLimits: true}
	require.NoError(t, group.setLimits(model.Resources{CPU: 1.5, MemoryMB: 64}))
	require.NoError(t, group.SetCPUCap(1.5))
	for name, want := range map[string]string{"memory.max": "67108864", "cpu.max": "150000 100000", "cpu.weight": "150", "pids.max": "4096"} {
		if got, _ := os.ReadFile(dir + "/" + name); string(got) != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	if used, err := group.ReadMemoryBytes(); used != 120 || group.CountOOMKills() != 2 {
		t.Errorf("%d bytes, %d kills, %v", used, group.CountOOMKills(), err)
	}
}

func TestFlatTreeNeverTouchesTheDaemonsCgroup(t *testing.T) {
	root := Group{Unified: "/unit/regent-1", Flat: true}
	if group := root.Child("id-2"); group.Unified != "/unit/regent-1-id-2" || !group.parent().IsZero() {
		t.Errorf("got %+v, below %+v", group, group.parent())
	}
}

func TestOwnCgroupIsFoundInEachLayout(t *testing.T) {
	v1 := func(root, point string, controllers ...string) *procfs.MountInfo {
		m := &procfs.MountInfo{FSType: "cgroup", Root: root, MountPoint: point, SuperOptions: map[string]string{}}
		for _, name := range controllers {
			m.SuperOptions[name] = ""
		}
		return m
	}
	own := resolveDirectories(
		[]procfs.Cgroup{
			{Path: "/system.slice/regent.service"},
			{HierarchyID: 1, Controllers: []string{"cpu", "cpuacct"}, Path: "/a"},
			{HierarchyID: 2, Controllers: []string{"memory"}, Path: "/docker/1/b"},
			{HierarchyID: 3, Controllers: []string{"pids"}, Path: "/elsewhere"},
		},
		[]*procfs.MountInfo{
			{FSType: "cgroup2", Root: "/", MountPoint: "/u"},
			v1("/", "/c", "cpu", "cpuacct"), v1("/docker/1", "/m", "memory"), v1("/docker/1", "/p", "pids"),
		})
	if want := []string{"/u/system.slice/regent.service", "/m/b", "/c/a"}; !slices.Equal(own.Directories(), want) {
		t.Errorf("got %+v", own)
	}
}
