package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

func TestAnInstanceStartsScalesStopsAndIsDeleted(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	putFaultyFamily(t, c)
	const ref = "local/faulty/a"
	first := writeAndWait(t, c, http.MethodPut, ref, "{}")
	if s := first.Status; s.State != model.StateRunning || s.CurrentHash != s.ExpectedHash || s.PendingReason != "" {
		t.Fatalf("a new instance is %+v", s)
	}
	expectSamePIDs(t, "labelling", first, writeAndWait(t, c, http.MethodPatch, ref, "labels: {team: search}"))

	scaled := writeAndWait(t, c, http.MethodPatch, ref, "options: {replicas: 3}")
	if pids := listReplicaPIDs(scaled); len(pids) != 3 || pids[0] != listReplicaPIDs(first)[0] || len(scaled.Status.Endpoints["main"]) != 3 {
		t.Errorf("scaling %v up gave %+v", listReplicaPIDs(first), scaled.Status)
	}
	expectSamePIDs(t, "scaling down", first, writeAndWait(t, c, http.MethodPatch, ref, "options: {replicas: 1}"))

	address := first.Status.Endpoints["main"][0]
	if s := writeAndWait(t, c, http.MethodPost, ref+"/stop", "").Status; s.State != model.StateStopped || len(s.Endpoints) > 0 || harness.Dial(address) == nil {
		t.Errorf("a stopped instance is %+v", s)
	}
	writeAndWait(t, c, http.MethodPost, ref+"/start", "")
	restarted := writeAndWait(t, c, http.MethodPost, ref+"/restart", "")
	if s := restarted.Status; s.Incarnation != 3 || s.Endpoints["main"][0] != address {
		t.Errorf("after a start and a restart at %s it is %+v", address, s)
	}
	if back := crashReplica(t, c, restarted); back.Status.Replicas[0].Restarts != 1 {
		t.Errorf("after a crash it is %+v", back.Status)
	}
	expectStarts(t, c, ref, "first first first first")

	var types []string
	for _, e := range listItems[model.Event](c, "/v1/instances/"+ref+"/events") {
		if e.Type != "running" && e.Type != "degraded" {
			types = append(types, e.Type)
		}
	}
	if got, want := strings.Join(types, " "), "starting scaling scaling stopping stopped starting restarting crashed"; got != want {
		t.Errorf("the events are %q, want %q", got, want)
	}

	c.Must(http.MethodDelete, "/v1/instances/"+ref, "")
	c.AwaitGone(ref)
	if harness.Dial(address) == nil {
		t.Error("a deleted instance still answers")
	}
}

func TestAManualChangeWaitsThroughACrash(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	putFaultyFamily(t, c)
	const ref = "local/faulty/a"
	before := writeAndWait(t, c, http.MethodPut, ref, "updates: manual")
	waiting := writeAndWait(t, c, http.MethodPatch, ref, "options: {note: second}")
	expectSamePIDs(t, "a manual change", before, waiting)
	if s := waiting.Status; s.CurrentHash == s.ExpectedHash || !strings.Contains(s.PendingReason, "env waits for a restart") {
		t.Errorf("a waiting change shows as %+v", s)
	}
	crashReplica(t, c, waiting)
	if s := writeAndWait(t, c, http.MethodPost, ref+"/restart", "").Status; s.CurrentHash != s.ExpectedHash || s.PendingReason != "" {
		t.Errorf("after the restart it is %+v", s)
	}
	expectStarts(t, c, ref, "first first second")
}

func TestABadChangeIsRevertedWithoutRestartingTheOtherReplicas(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	putFaultyFamily(t, c)
	const ref = "local/faulty/a"
	good := writeAndWait(t, c, http.MethodPut, ref, "options: {replicas: 3}")

	bad := writeAndWait(t, c, http.MethodPatch, ref, "options: {failure_mode: crash}")
	s := bad.Status
	if s.State != model.StateRunning || s.CurrentHash != good.Status.CurrentHash || s.Pending != model.PendingReverted ||
		!strings.Contains(s.PendingReason, "status 3") || !strings.Contains(s.PendingReason, "injected start failure") {
		t.Fatalf("a change that crash-loops ends as %+v", s)
	}
	spared := slices.DeleteFunc(listReplicaPIDs(bad), func(pid int) bool { return !slices.Contains(listReplicaPIDs(good), pid) })
	if len(spared) != 2 {
		t.Errorf("the pids went from %v to %v; only one should have been replaced", listReplicaPIDs(good), listReplicaPIDs(bad))
	}

	undone := writeAndWait(t, c, http.MethodPost, ref+"/rollback", "")
	expectSamePIDs(t, "rolling back a reverted change", bad, undone)
	if undone.Status.PendingReason != "" || undone.Status.Reason != "" {
		t.Errorf("after the rollback it is %+v", undone.Status)
	}
}

func TestTheNextLeaderRevertsAChangeThatMissesItsDeadline(t *testing.T) {
	t.Parallel()
	s := harness.StartCluster(t, 2, "edge")
	leader := s.WaitForLeader()
	c := s.FindOtherController(leader)
	putFaultyFamily(t, c, "deadline: 60s", "deadline: 4s")
	const ref = "edge/faulty/a"
	good := c.RunInstance(ref, "{}")

	c.Must(http.MethodPatch, "/v1/instances/"+ref, "options: {failure_mode: hang}")
	c.AwaitInstance(ref, "runs the change", func(i model.Instance) bool { return i.Status.CurrentHash != good.Status.CurrentHash })
	leader.Kill()
	after := c.AwaitState(ref, model.StateRunning).Status
	if after.CurrentHash != good.Status.CurrentHash || !strings.Contains(after.PendingReason, "not ready within 4s") {
		t.Errorf("it ends as %+v", after)
	}
}

func TestVolumesOutliveTheirInstanceUntilPurged(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	putFaultyFamily(t, c)
	const ref = "local/faulty/a"
	remove := func(query string) []model.ListedVolume {
		c.Must(http.MethodDelete, "/v1/instances/"+ref+query, "")
		c.AwaitGone(ref)
		return listItems[model.ListedVolume](c, "/v1/volumes")
	}

	writeAndWait(t, c, http.MethodPut, ref, "{}")
	volumes := listItems[model.ListedVolume](c, "/v1/volumes")
	if r := c.Do(http.MethodDelete, "/v1/volumes/"+volumes[0].ID, ""); r.Status != http.StatusConflict {
		t.Errorf("deleting a volume in use: %d %s", r.Status, r.Body)
	}
	if left := remove(""); len(left) != 1 || left[0].State != model.VolumeReleased {
		t.Fatalf("a deleted instance leaves %+v", left)
	}
	writeAndWait(t, c, http.MethodPut, ref, "options: {note: second}")
	expectStarts(t, c, ref, "first second")

	if left := remove("?purge=true"); len(left) != 0 {
		t.Fatalf("a purge leaves %+v", left)
	}
	writeAndWait(t, c, http.MethodPut, ref, "options: {note: third}")
	expectStarts(t, c, ref, "third")

	c.Must(http.MethodDelete, "/v1/volumes/"+remove("")[0].ID, "")
	testserver.WaitUntil(t, "the volume is gone", func() bool { return len(listItems[model.ListedVolume](c, "/v1/volumes")) == 0 })
	writeAndWait(t, c, http.MethodPut, ref, "options: {note: fourth}")
	expectStarts(t, c, ref, "fourth")
}

func TestAHostThatLosesItsDataDirectoryStartsNothingEmpty(t *testing.T) {
	t.Parallel()
	s := harness.NewCluster(t, nil)
	host := s.NewHost("edge")
	host.Start()
	c := s.NewController("solo")
	c.Start()
	putFaultyFamily(t, c)
	const ref = "edge/faulty/a"
	c.RunInstance(ref, "{}")

	host.Kill()
	host.KillReplicas()
	if err := os.Rename(host.DataDir, host.DataDir+".lost"); err != nil {
		t.Fatal(err)
	}
	host.Start()
	if reason := c.AwaitState(ref, model.StateFailed).Status.Reason; !strings.Contains(reason, "volume data has vanished from "+host.DataDir) {
		t.Errorf("the reason is %q", reason)
	}
	if s := writeAndWait(t, c, http.MethodPost, ref+"/stop", "").Status; s.State != model.StateStopped {
		t.Errorf("it cannot be stopped: %+v", s)
	}
	if s := writeAndWait(t, c, http.MethodPost, ref+"/start", "").Status; s.State != model.StateFailed {
		t.Errorf("after a stop and a start it is %+v", s)
	}

	directory := filepath.Join("volumes", listItems[model.ListedVolume](c, "/v1/volumes")[0].ID)
	if err := os.Rename(filepath.Join(host.DataDir+".lost", directory), filepath.Join(host.DataDir, directory)); err != nil {
		t.Fatal(err)
	}
	c.AwaitState(ref, model.StateRunning)
	expectStarts(t, c, ref, "first first")
}

func TestAPausedLocationIsObservedAndNotChanged(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	putFaultyFamily(t, c)
	changed, deleted := c.RunInstance("local/faulty/changed", "{}"), c.RunInstance("local/faulty/deleted", "{}")

	c.Must(http.MethodPut, "/v1/settings", "locations: {local: {paused: true}}")
	waiting := writeAndWait(t, c, http.MethodPatch, "local/faulty/changed", "options: {note: second}")
	expectSamePIDs(t, "a change while paused", changed, waiting)
	expectSamePIDs(t, "a deletion while paused", deleted, writeAndWait(t, c, http.MethodDelete, "local/faulty/deleted", ""))
	if s := crashReplica(t, c, waiting).Status; s.Pending != model.PendingPaused {
		t.Errorf("while paused it is %+v", s)
	}

	c.Must(http.MethodDelete, "/v1/settings", "")
	c.AwaitGone("local/faulty/deleted")
	c.AwaitInstance("local/faulty/changed", "has its change", func(i model.Instance) bool { return i.Status.Settled && i.Status.Pending == "" })
	expectStarts(t, c, "local/faulty/changed", "first first second")
}
