package nomad

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/rollingupdate"
	"github.com/regent-cp/regent/model"
)

// parseGroupHashes makes one group for each letter, which is its hash. A dot leaves a gap.
func parseGroupHashes(hashes string) map[int]*api.TaskGroup {
	groups := map[int]*api.TaskGroup{}
	for i, hash := range hashes {
		if hash != '.' {
			groups[i] = new(api.TaskGroup).AddTask(api.NewTask(mainTaskName(driver.WorkloadVersion{Hash: string(hash)}), RawExec))
		}
	}
	return groups
}

func formatGroupHashes(groups map[int]*api.TaskGroup) string {
	hashes := []byte("....")
	for i, g := range groups {
		version, _ := parseMainTask(findMainTask(g).Name)
		hashes[i] = version.Hash[0]
	}
	return strings.TrimRight(string(hashes), ".")
}

func parseIndexSet(digits string) map[int]bool {
	set := map[int]bool{}
	for _, digit := range digits {
		set[int(digit-'0')] = true
	}
	return set
}

func TestPlanGroups(t *testing.T) {
	for _, c := range []struct{ name, have, want, ending, live, staged string }{
		{"new replicas start together", "", "aaa", "", "aaa", ""},
		{"an update is staged", "aaa", "bbb", "012", "aaa", "bbb"},
		{"a single replica is replaced directly", "a", "b", "0", "b", ""},
		{"a revert touches only what changed", "baa", "aaa", "012", "baa", "a"},
		{"scaling up", "a", "aaa", "0", "aaa", ""},
		{"scaling down", "aaa", "a", "012", "a", ""},
		{"a replica waits for its predecessor to end", "a", "aa", "01", "a", ".a"},
	} {
		job := &api.Job{Stop: new(false), Version: new(uint64(1)), Meta: map[string]string{metaVersion: "1"}}
		job.TaskGroups = groupSet{live: parseGroupHashes(c.have)}.toTaskGroups()
		var desired []*api.TaskGroup
		for i := range len(c.want) {
			desired = append(desired, parseGroupHashes(c.want)[i])
		}
		l := planGroups(job, desired, parseIndexSet(c.ending), false)
		if live, staged := formatGroupHashes(l.live), formatGroupHashes(l.staged); live != c.live || staged != c.staged {
			t.Errorf("%s: live %q and staged %q, want %q and %q", c.name, live, staged, c.live, c.staged)
		}
	}
}

func TestTaskWithNoCheckIsReadyAfterMinReadyTime(t *testing.T) {
	startedAt := time.Now()
	a := &allocation{AllocationListStub: &api.AllocationListStub{TaskStates: map[string]*api.TaskState{"": {State: "running", StartedAt: startedAt}}}}
	w := &watch{results: make(chan func() error, 2)}
	for _, uptime := range []time.Duration{0, rollingupdate.MinReadyTime} {
		assert.False(t, w.checkMinReadyTime(t.Context(), "job", a, startedAt.Add(uptime)), "after %s", uptime)
	}
	w.background.Wait()
	assert.Len(t, w.results, 1, "wake-ups")
	assert.True(t, w.checkMinReadyTime(t.Context(), "job", a, time.Now()))
}

func TestVolumeNodeHasCapacityAndNoOtherReplica(t *testing.T) {
	newNode := func(id string, freeMB int64) node {
		return node{id: id, Capacity: model.Resources{CPU: 4, MemoryMB: 1000}, Reserved: &model.Resources{MemoryMB: 1000 - freeMB}}
	}
	required, siblings := model.Resources{CPU: 1, MemoryMB: 500}, map[int]string{0: "sibling"}
	for range 20 {
		if nodeID := selectBestNode([]node{newNode("full", 10), newNode("sibling", 900), newNode("free", 600)}, required, siblings); nodeID != "free" {
			t.Fatalf("chose %s over the free node", nodeID)
		}
		if nodeID := selectBestNode([]node{newNode("full", 10), newNode("sibling", 900)}, required, siblings); nodeID != "sibling" {
			t.Fatalf("chose %s over the only node with capacity", nodeID)
		}
	}
}

func TestOnlyWorkloadErrorsAreFailures(t *testing.T) {
	exit := func(code int) *api.TaskEvent { return &api.TaskEvent{Type: api.TaskTerminated, ExitCode: code} }
	down := &api.TaskEvent{Type: api.TaskDriverFailure, DisplayMessage: "Failed to pull `redis:7`: i/o timeout"}
	missing := &api.TaskEvent{Type: api.TaskDriverFailure, DisplayMessage: "Failed to pull `redis:70`: manifest unknown"}
	full := &api.TaskEvent{Type: api.TaskSetupFailure, DisplayMessage: "no space left on device"}
	main := mainTaskName(driver.WorkloadVersion{Hash: "a"})
	for _, c := range []struct {
		task, status string
		events       []*api.TaskEvent
		phase        driver.Phase
		reason       string
	}{
		{main, "pending", []*api.TaskEvent{exit(1), exit(1)}, driver.Starting, "exited with status 1"},
		{main, "pending", []*api.TaskEvent{exit(1), exit(1), exit(2)}, driver.Failed, "exited with status 2"},
		{main, "pending", []*api.TaskEvent{exit(1), down, down, down}, driver.Starting, "i/o timeout"},
		{main, "failed", []*api.TaskEvent{full}, driver.Starting, "no space left"},
		{main, "failed", []*api.TaskEvent{missing}, driver.Failed, "manifest unknown"},
		{setupTaskName(main), "pending", []*api.TaskEvent{down}, driver.Starting, "i/o timeout"},
		{setupTaskName(main), "failed", []*api.TaskEvent{missing}, driver.Failed, "manifest unknown"},
	} {
		stub := &api.AllocationListStub{
			ClientStatus: c.status, DesiredStatus: api.AllocDesiredStatusRun, TaskStates: map[string]*api.TaskState{c.task: {Events: c.events}},
		}
		dep := deployment{
			job: &api.Job{Stop: new(true)}, groups: groupSet{live: parseGroupHashes("a")},
			allocations: map[string]*allocation{"": {AllocationListStub: stub, task: main}},
		}
		for i, e := range c.events {
			e.Time = int64(i + 1)
		}
		dep.allocations[""].observeCrashes(time.Now())
		if r := dep.observeReplica(0, dep.currentAllocations()[0]); r.Phase != c.phase || !strings.Contains(r.Reason, c.reason) {
			t.Errorf("%s is %s (%s), want %s (%s)", c.task, r.Phase, r.Reason, c.phase, c.reason)
		}
	}
}

func TestValidateWorkloadRejectsWhatNomadCannotRun(t *testing.T) {
	local := map[string]model.Volume{"data": {Class: model.VolumeLocal}}
	previous := &model.Workload{Volumes: local}
	for i, c := range []struct {
		field string
		edit  func(*model.Workload)
	}{
		{"", func(*model.Workload) {}},
		{"workload.image", func(w *model.Workload) { w.Image = "" }},
		{"workload.volumes.all", func(w *model.Workload) { w.Volumes = map[string]model.Volume{"all": {Class: model.VolumeShared}} }},
		{"workload.resources.memory_mb", func(w *model.Workload) { w.Resources.MemoryMB = 4 }},
		{"workload.check.port", func(w *model.Workload) { w.Check = &model.Check{Command: literalArgs("true")} }},
		{"workload.user", func(w *model.Workload) { w.User = "redis" }},
		{"workload.user", func(w *model.Workload) { w.User, w.Volumes = "999", local }},
		{"workload.command", func(w *model.Workload) { w.Command = literalArgs("e\u0301") }},
		{"workload.env.BIG", func(w *model.Workload) {
			w.Env = map[string]model.Text{"BIG": literalArgs(strings.Repeat("\n", 40_000))[0]}
		}},
	} {
		w := newScriptDeployment("").Workload
		w.Image = "redis:7"
		c.edit(w)
		err := newDriver(t, Config{Address: "http://127.0.0.1:1", TaskDriver: Docker}).ValidateWorkload(w, previous)
		if (err == nil) != (c.field == "") || !strings.HasPrefix(fmt.Sprint(err), c.field) {
			t.Errorf("case %d: %v, want an error for %q", i, err, c.field)
		}
	}
}

func TestBadConfigNamesItsField(t *testing.T) {
	const address = "http://127.0.0.1:1"
	for field, cfg := range map[string]Config{
		"address":     {Address: "127.0.0.1:1"},
		"task_driver": {Address: address, TaskDriver: "qemu"},
		"token_file":  {Address: address, TokenFile: t.TempDir() + "/missing"},
		"tls":         {Address: address, TLS: TLS{CAFile: "ca.pem"}},
		"namespace":   {Address: address, Namespace: "*"},
	} {
		if _, err := New(cfg, nil); !strings.HasPrefix(fmt.Sprint(err), field+": ") {
			t.Errorf("%s: %v", field, err)
		}
	}
}
