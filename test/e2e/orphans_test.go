package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

func TestAnOlderStoreStopsNothingAndItsOrphansCanBeAdoptedOrRemoved(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	putFaultyFamily(t, c)
	c.RunInstance("local/faulty/changed", "{}")
	c.RunInstance("local/faulty/remade", "{}")

	file := filepath.Join(c.DataDir, "store.db")
	c.Stop()
	older, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	c.Start()
	changed := writeAndWait(t, c, http.MethodPatch, "local/faulty/changed", "options: {note: second}")
	c.Must(http.MethodDelete, "/v1/instances/local/faulty/remade", "")
	c.AwaitGone("local/faulty/remade")
	remade, adopted := c.RunInstance("local/faulty/remade", "{}"), c.RunInstance("local/faulty/adopted", "{}")
	c.Stop()
	if err := os.WriteFile(file, older, 0o600); err != nil {
		t.Fatal(err)
	}
	c.Start()

	awaitOrphans := func(n int) {
		t.Helper()
		testserver.WaitUntil(t, "the orphans are listed", func() bool { return len(listItems[model.Orphan](c, "/v1/orphans")) == n })
	}
	isHeld := func(i model.Instance) bool { return i.Status.Pending == model.PendingHeld }
	awaitOrphans(2)
	expectSamePIDs(t, "going back to an older store", changed, c.AwaitInstance("local/faulty/changed", "is held", isHeld))
	caughtUp := writeAndWait(t, c, http.MethodPatch, "local/faulty/changed", "options: {note: second}")
	expectSamePIDs(t, "catching the record up", changed, caughtUp)
	if isHeld(caughtUp) || caughtUp.Revision <= adopted.Revision {
		t.Errorf("after revision %d was lost, the instance is at %d with %+v", adopted.Revision, caughtUp.Revision, caughtUp.Status)
	}

	expectSamePIDs(t, "creating over an orphan", adopted, writeAndWait(t, c, http.MethodPut, "local/faulty/adopted", "{}"))
	awaitOrphans(1)

	// The older record and its orphaned successor have the same volume.
	if s := c.AwaitInstance("local/faulty/remade", "is held", isHeld).Status; len(s.Replicas) > 0 || harness.Dial(remade.Status.Endpoints["main"][0]) != nil {
		t.Fatalf("beside an orphan on its volume, the instance is %+v", s)
	}
	c.Must(http.MethodDelete, "/v1/orphans/"+remade.ID, "")
	c.AwaitState("local/faulty/remade", model.StateRunning)
	expectStarts(t, c, "local/faulty/remade", "first first first")
	awaitOrphans(0)
}
