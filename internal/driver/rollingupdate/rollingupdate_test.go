package rollingupdate

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/regent-cp/regent/internal/driver"
)

func TestSelectReplicas(t *testing.T) {
	var (
		oldReady     = Replica{Phase: driver.Ready, Outdated: true}
		oldCrashed   = Replica{Phase: driver.Starting, Outdated: true}
		oldBroken    = Replica{Phase: driver.Failed, Outdated: true, UnreadyBeforeUpdate: true}
		oldRecovered = Replica{Phase: driver.Ready, Outdated: true, UnreadyBeforeUpdate: true}
		oldStopping  = Replica{Phase: driver.Stopping, Outdated: true, UnreadyBeforeUpdate: true}
		newReady     = Replica{Phase: driver.Ready}
		newStarting  = Replica{Phase: driver.Starting}
		newFailed    = Replica{Phase: driver.Failed, UnreadyBeforeUpdate: true}
	)
	for name, c := range map[string]struct {
		replicas []Replica
		expected []int
	}{
		"no replicas":                                {nil, nil},
		"no outdated replica":                        {[]Replica{newReady, newStarting, newFailed}, nil},
		"a single replica":                           {[]Replica{oldReady}, []int{0}},
		"the lowest index first":                     {[]Replica{oldReady, oldReady, oldReady}, []int{0}},
		"the next index once the previous is ready":  {[]Replica{newReady, oldReady, oldReady}, []int{1}},
		"none while a replica stops":                 {[]Replica{oldStopping, oldReady, oldCrashed}, nil},
		"none while a replacement starts":            {[]Replica{newStarting, oldReady}, nil},
		"none after a replacement has failed":        {[]Replica{newFailed, oldReady}, nil},
		"a crash does not spread an unproven update": {[]Replica{newStarting, oldCrashed}, nil},
		"a crashed replica before a ready one":       {[]Replica{newReady, oldReady, oldCrashed, oldCrashed}, []int{2}},
		"all that were unready before, together":     {[]Replica{oldBroken, oldReady, oldCrashed, oldBroken}, []int{0, 3}},
		"one that was unready before does not wait":  {[]Replica{newStarting, oldStopping, oldBroken}, []int{2}},
		"one that has recovered waits":               {[]Replica{newStarting, oldRecovered}, nil},
	} {
		for i := range c.replicas {
			c.replicas[i].Index = i
		}
		assert.Equal(t, c.expected, SelectReplicas(c.replicas, false), name)
		assert.Empty(t, SelectReplicas(c.replicas, true), "%s, paused", name)
		slices.Reverse(c.replicas)
		assert.Equal(t, c.expected, SelectReplicas(c.replicas, false), "%s, in reverse order", name)
	}
}

func TestTrackerMarksReplicasThatWereUnreadyWhenTheVersionChanged(t *testing.T) {
	// In phases, "r" is ready and "s" is starting. In expected, "u" is UnreadyBeforeUpdate.
	var tracker Tracker
	for _, step := range []struct{ name, hash, phases, expected string }{
		{"first observation", "a", "rrs", "..u"},
		{"a replica becomes unready later", "a", "rss", "..u"},
		{"the version changes", "b", "rss", ".uu"},
		{"a replica recovers", "b", "rrs", "..u"},
		{"and fails again", "b", "sss", "..u"},
		{"a revert", "a", "srs", "u.u"},
	} {
		var replicas []Replica
		for i, letter := range step.phases {
			replicas = append(replicas, Replica{Index: i, Phase: map[rune]driver.Phase{'r': driver.Ready, 's': driver.Starting}[letter]})
		}
		tracker.Observe(driver.WorkloadVersion{Hash: step.hash}, replicas)
		for i, r := range replicas {
			assert.Equal(t, step.expected[i] == 'u', r.UnreadyBeforeUpdate, "%s: replica %d", step.name, i)
		}
	}
}
