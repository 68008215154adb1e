package nomad

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/rollingupdate"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// readFixtureJob returns the job of release 0.1.0, after the replacements, which are pairs of old and new text.
func readFixtureJob(t *testing.T, replacements ...string) (job *api.Job) {
	t.Helper()
	data, err := os.ReadFile("testdata/exec-job-0.1.0.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal([]byte(strings.NewReplacer(replacements...).Replace(string(data))), &job))
	job.Stop = new(false)
	return job
}

func testRestrictionAfterUpgrade(t *testing.T, s *fixture, duringChange bool) {
	ctx, dep := t.Context(), newFixtureDeployment()
	dep.ID, dep.Storage = model.NewID(), model.NewID()
	ids := []string{fixtureCluster, s.Fence.Cluster, fixtureInstance, dep.ID, fixtureStorage, dep.Storage}
	job := readFixtureJob(t, ids...)
	*dep = s.Prepare(*dep)
	_, err := s.driver.prepareGroups(ctx, s.Fence.Cluster, *dep)
	require.NoError(t, err)
	if duringChange {
		// Replica 0 has the new incarnation, and the others wait for it.
		dep.Incarnation++
		_, err := s.driver.prepareGroups(ctx, s.Fence.Cluster, *dep)
		require.NoError(t, err)
		l := parseGroupSet(job)
		l.staged = parseGroupSet(readFixtureJob(t, append(ids, "-1-"+dep.Hash, "-2-"+dep.Hash)...)).live
		l.live[0] = l.staged[0]
		delete(l.staged, 0)
		job.TaskGroups, job.Meta[metaLabel] = l.toTaskGroups(), dep.Encode()
	}

	// A paused watch only observes, as release 0.1.0 would.
	s.driver.Pause(true)
	require.NoError(t, s.driver.registerJob(ctx, job, nil))
	awaitEveryLog := func(expected string) {
		t.Helper()
		// The replicas are replaced in sequence and in any order, so each gets its own timeout.
		for expectedCount := 1; expectedCount <= dep.Workload.Replicas; expectedCount++ {
			testserver.WaitUntilNoError(t, fmt.Sprintf("%d replicas print %q", expectedCount, expected), func() error {
				var otherLogs []string
				for replica := range dep.Workload.Replicas {
					if logs, _ := s.Logs(dep.ID, replica, -1); logs != expected {
						otherLogs = append(otherLogs, logs)
					}
				}
				if dep.Workload.Replicas-len(otherLogs) < expectedCount {
					return fmt.Errorf("the others print %q, and the watch shows %+v", otherLogs, s.Seen(dep.ID))
				}
				return nil
			})
		}
		s.waitForObservation(dep, "every replica is ready", func(o *driver.Observation) bool { return countReady(o) == dep.Workload.Replicas })
	}
	awaitEveryLog("secret $5 file gids: 0\n")
	s.History(dep.ID)

	s.driver.Pause(false)
	awaitEveryLog("secret $5 file gids: 0 65534\n")
	s.waitForPhase(dep, driver.Ready)
	for _, o := range s.History(dep.ID) {
		if countReady(o) < dep.Workload.Replicas-1 || o.Drifted {
			t.Fatalf("more than one replica was replaced at a time, or the job drifted: %+v", o)
		}
	}

	// Release 0.1.0 rewrites a job only for drift, other metadata, or a staged group.
	restricted := s.readJob(dep)
	if isDrifted(restricted) || restricted.Meta[metaLabel] != job.Meta[metaLabel] || len(parseGroupSet(restricted).staged) > 0 {
		t.Errorf("the job has the metadata %v and %d groups", restricted.Meta, len(restricted.TaskGroups))
	}
	s.Watch()
	require.NoError(t, s.driver.Apply(ctx, s.Fence, *dep))
	s.AwaitAlive()
	if version := *s.readJob(dep).Version; version != *restricted.Version {
		t.Errorf("the next leader raised the job's version from %d to %d", *restricted.Version, version)
	}
}

func countReady(o *driver.Observation) int {
	return len(slices.DeleteFunc(slices.Clone(o.Replicas), isUnready))
}

func TestRestrictedGroupOfOldReleaseEqualsNewGroup(t *testing.T) {
	expected := buildGroup(t, Exec, newFixtureDeployment())
	actual := restrictGroup(readFixtureJob(t).TaskGroups[0])
	if diff := cmp.Diff(expected.Tasks, actual.Tasks); diff != "" {
		t.Errorf("the tasks differ (-new +restricted):\n%s", diff)
	}
}

func TestPlanStep(t *testing.T) {
	// In live and staged, "u" is an unrestricted exec group, "r" a restricted one, and "d" a docker group.
	unrestricted := readFixtureJob(t).TaskGroups[0]
	kinds := map[rune]*api.TaskGroup{'u': unrestricted, 'r': restrictGroup(unrestricted), 'd': newPlaceholderGroup("docker", Docker)}
	parseGroups := func(letters string) map[int]*api.TaskGroup {
		groups := map[int]*api.TaskGroup{}
		for i, letter := range letters {
			if letter != '.' {
				groups[i] = kinds[letter]
			}
		}
		return groups
	}
	for _, c := range []struct {
		name, live, staged, ready, occupied string
		sinceLastWrite                      time.Duration
		paused                              bool
		expected                            updateStep
	}{
		{name: "one ready replica at a time", live: "uuu", ready: "012", expected: updateStep{restrict: []int{0}}},
		{name: "not before the previous one is ready", live: "ruu", ready: "12"},
		{name: "then the next", live: "ruu", ready: "012", expected: updateStep{restrict: []int{1}}},
		{name: "unready replicas first", live: "uuu", ready: "0", expected: updateStep{restrict: []int{1, 2}}},
		{name: "a failing replica delays only until the timeout", live: "ruu", ready: "12", sinceLastWrite: restrictionTimeout, expected: updateStep{restrict: []int{1}}},
		{name: "a rolling change comes first", live: "uuu", staged: ".uu", ready: "012", expected: updateStep{promote: []int{1}}},
		{name: "a restriction does not promote a halted change", live: "rru", staged: ".rr", ready: "2"},
		{name: "nothing while paused", live: "uu", staged: "..r", ready: "0", paused: true},
		{name: "an added replica waits for its previous allocation", live: "r", staged: "rr", ready: "0", occupied: "01"},
		{name: "and starts before a ready one is replaced", live: "r", staged: "rr", ready: "0", occupied: "0", expected: updateStep{promote: []int{1}}},
		{name: "restricted replicas stay", live: "rr", ready: "01"},
		{name: "other task drivers stay", live: "dd", ready: "0", sinceLastWrite: restrictionTimeout},
	} {
		l := groupSet{live: parseGroups(c.live), staged: parseGroups(c.staged)}
		state := updateState{occupied: parseIndexSet(c.occupied), sinceLastWrite: c.sinceLastWrite, paused: c.paused}
		for i := range max(len(c.live), len(c.staged)) {
			r := rollingupdate.Replica{Index: i, Phase: driver.Starting, Outdated: l.live[i] != nil && l.staged[i] != nil}
			if parseIndexSet(c.ready)[i] {
				r.Phase = driver.Ready
			}
			state.replicas = append(state.replicas, r)
		}
		actual := l.planStep(state)
		if !slices.Equal(actual.promote, c.expected.promote) || !slices.Equal(actual.restrict, c.expected.restrict) {
			t.Errorf("%s: the step is %+v, expected %+v", c.name, actual, c.expected)
		}
	}
}
