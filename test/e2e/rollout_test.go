package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

func awaitRollout(t *testing.T, c *harness.Controller, state model.RolloutState) (r model.RolloutStatus) {
	t.Helper()
	testserver.WaitUntilNoError(t, "the rollout is "+string(state), func() error {
		if r = harness.Get[model.Family](c.API, "/v1/families/faulty").Status.Rollout; r.State != state {
			return fmt.Errorf("%+v", r)
		}
		return nil
	})
	return r
}

// listRestartedSince names the instances that no longer have the pids that they had.
func listRestartedSince(c *harness.Controller, before []model.Instance) string {
	var names []string
	for _, inst := range before {
		if !slices.Equal(listReplicaPIDs(inst), listReplicaPIDs(c.Instance(inst.Ref().String()))) {
			names = append(names, inst.Name)
		}
	}
	return strings.Join(names, " ")
}

func TestABadFamilyChangeHaltsAtTheFirstInstance(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	putFaultyFamily(t, c)
	var all []model.Instance
	for _, name := range []string{"a", "b", "c"} {
		all = append(all, c.RunInstance("local/faulty/"+name, "{}"))
	}

	putFaultyFamily(t, c, "name: faulty", "name: faulty\ndescription: Renders the same.")
	if r := awaitRollout(t, c, model.RolloutDone); r.Updated != 3 || listRestartedSince(c, all) != "" {
		t.Errorf("a change that renders the same ended as %+v and restarted %q", r, listRestartedSince(c, all))
	}

	putFaultyFamily(t, c, "EDITION: one", "EDITION: broken")
	r := awaitRollout(t, c, model.RolloutHalted)
	if r.Failed != 1 || r.Waiting != 2 || !strings.Contains(r.Reason, "local/faulty/a") || listRestartedSince(c, all) != "a" {
		t.Errorf("a bad change ended as %+v and restarted %q", r, listRestartedSince(c, all))
	}
	if late := writeAndWait(t, c, http.MethodPut, "local/faulty/late", "{}"); late.Status.CurrentHash != all[0].Status.CurrentHash {
		t.Errorf("an instance made during the halt is %+v", late.Status)
	}

	c.Must(http.MethodPost, "/v1/families/faulty/resume", "")
	if r := awaitRollout(t, c, model.RolloutHalted); r.Failed != 2 || listRestartedSince(c, all) != "a b" {
		t.Errorf("resumed, it ended as %+v and restarted %q", r, listRestartedSince(c, all))
	}

	all = listItems[model.Instance](c, "/v1/instances")
	putFaultyFamily(t, c)
	if r := awaitRollout(t, c, model.RolloutDone); r.Updated != 4 || listRestartedSince(c, all) != "" {
		t.Errorf("undoing the change ended as %+v and restarted %q", r, listRestartedSince(c, all))
	}
	c.AwaitInstance("local/faulty/a", "has nothing pending", func(i model.Instance) bool { return i.Status.PendingReason == "" })
}

func TestARolloutGoesOneAtATimeAcrossLocationsAndLeaders(t *testing.T) {
	t.Parallel()
	s := harness.StartCluster(t, 2, "core", "edge", "far")
	leader := s.WaitForLeader()
	c := s.FindOtherController(leader)
	slow := []string{"      printf", "      sleep 0.2; printf"}
	putFaultyFamily(t, c, slow...)
	staged := []string{"core/faulty/a", "core/faulty/b", "edge/faulty/c", "edge/faulty/d"}
	for _, ref := range staged {
		c.RunInstance(ref, "{}")
	}
	passedOver := []model.Instance{c.RunInstance("core/faulty/manual", "updates: manual"), c.RunInstance("far/faulty/away", "{}")}
	writeAndWait(t, c, http.MethodPut, "core/faulty/failing", "options: {failure_mode: crash}")
	s.Hosts[2].Kill()
	c.AwaitState("far/faulty/away", model.StateUnknown)

	putFaultyFamily(t, c, append(slow, "EDITION: one", "EDITION: two")...)
	c.AwaitInstance(staged[1], "has its turn", func(i model.Instance) bool { return i.Status.Incarnation == 2 })
	leader.Kill()
	if r := awaitRollout(t, c, model.RolloutDone); r.Updated != 4 || r.Skipped != 3 || r.Failed != 0 {
		t.Errorf("the rollout ended as %+v", r)
	}

	var turns []model.Event
	for _, ref := range staged {
		expectStarts(t, c, ref, "first first")
		events := listItems[model.Event](c, "/v1/instances/"+ref+"/events")
		turns = append(turns, events[len(events)-2:]...)
	}
	for i, e := range turns {
		if e.Type != []string{"changing", "running"}[i%2] || i > 0 && e.Time.Before(turns[i-1].Time) {
			t.Fatalf("the instances did not take turns: %+v", turns)
		}
	}
	if got := listRestartedSince(c, passedOver); got != "" {
		t.Errorf("the rollout restarted %s", got)
	}
	c.AwaitInstance("core/faulty/manual", "waits", func(i model.Instance) bool { return i.Status.Pending == model.PendingManual })

	s.Hosts[2].Start()
	c.AwaitInstance("far/faulty/away", "catches up", func(i model.Instance) bool { return i.Status.Incarnation == 2 && i.Status.Settled })
}

func TestLocationValuesAreStagedLikeAFamilyChange(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	c.Must(http.MethodPut, "/v1/settings", "locations: {local: {values: {edition: one}}}")
	putFaultyFamily(t, c, "EDITION: one", "EDITION: ${location.values.edition}")
	all := []model.Instance{c.RunInstance("local/faulty/a", "{}"), c.RunInstance("local/faulty/b", "{}")}

	c.Must(http.MethodPut, "/v1/settings", "locations: {local: {values: {edition: broken}}}")
	if awaitRollout(t, c, model.RolloutHalted); listRestartedSince(c, all) != "a" {
		t.Errorf("a bad value restarted %q", listRestartedSince(c, all))
	}
	c.Must(http.MethodPut, "/v1/settings", "locations: {local: {values: {edition: two}}}")
	if awaitRollout(t, c, model.RolloutDone); listRestartedSince(c, all) != "a b" {
		t.Errorf("a good value restarted %q", listRestartedSince(c, all))
	}
}
