package e2e

import (
	_ "embed"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

//go:embed testdata/faulty.yaml
var faultyFamily string

// putFaultyFamily saves the faulty family, with each old text replaced by the new one after it.
func putFaultyFamily(t *testing.T, c *harness.Controller, oldNew ...string) {
	t.Helper()
	testserver.RequireProgram(t, "redis-server")
	c.Must(http.MethodPut, "/v1/families/faulty", strings.NewReplacer(oldNew...).Replace(faultyFamily))
}

// writeAndWait makes a write to an instance, and returns the instance once the write has had its effect.
func writeAndWait(t *testing.T, c *harness.Controller, method, path, body string) (inst model.Instance) {
	t.Helper()
	r := c.Must(method, "/v1/instances/"+path+"?wait=80s", body)
	if err := json.Unmarshal([]byte(r.Body), &inst); err != nil || !inst.Status.Settled {
		t.Fatalf("%s %s has not settled: %s", method, path, r.Body)
	}
	return inst
}

func listReplicaPIDs(inst model.Instance) (pids []int) {
	for _, r := range inst.Status.Replicas {
		pids = append(pids, r.PID)
	}
	return pids
}

func expectSamePIDs(t *testing.T, why string, before, after model.Instance) {
	t.Helper()
	if a, b := listReplicaPIDs(before), listReplicaPIDs(after); len(a) == 0 || !slices.Equal(a, b) {
		t.Errorf("%s: the pids of %s went from %v to %v", why, before.Name, a, b)
	}
}

// crashReplica kills an instance's first replica and waits for the next one.
func crashReplica(t *testing.T, c *harness.Controller, inst model.Instance) model.Instance {
	t.Helper()
	pid := listReplicaPIDs(inst)[0]
	if pid <= 0 {
		t.Fatalf("%s has no pid: %+v", inst.Name, inst.Status)
	}
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	return c.AwaitInstance(inst.Ref().String(), "is back", func(i model.Instance) bool {
		return i.Status.State == model.StateRunning && listReplicaPIDs(i)[0] != pid
	})
}

// expectStarts checks the notes that a faulty instance's volume has collected, one per start.
func expectStarts(t *testing.T, c *harness.Controller, ref, want string) {
	t.Helper()
	var got string
	for line := range strings.Lines(c.Must(http.MethodGet, "/v1/instances/"+ref+"/logs", "").Body) {
		if notes, ok := strings.CutPrefix(line, "starts: "); ok {
			got = strings.TrimSpace(notes)
		}
	}
	if got != want {
		t.Errorf("%s has started as %q, want %q", ref, got, want)
	}
}

func listItems[T any](c *harness.Controller, path string) []T {
	return harness.Get[struct{ Items []T }](c.API, path).Items
}
