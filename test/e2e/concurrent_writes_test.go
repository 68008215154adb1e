package e2e

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/regent-cp/regent/test/harness"
)

func TestConcurrentPatchesThroughEveryControllerAllSucceed(t *testing.T) {
	t.Parallel()
	const ref, writerCount = "edge/hello/web", 60
	site := harness.StartCluster(t, 3, "edge")
	site.WaitForLeader().RunInstance(ref, "{}")
	var writers sync.WaitGroup
	for i := range writerCount {
		writers.Go(func() {
			patch := fmt.Sprintf(`{"labels": {"k%d": "x"}, "options": {"message": "%[1]d"}}`, i)
			if r, err := site.Controllers[i%3].Try(http.MethodPatch, "/v1/instances/"+ref, patch); err != nil || r.Status != http.StatusOK {
				t.Errorf("patch %d: %d %s %v", i, r.Status, r.Body, err)
			}
		})
	}
	writers.Wait()
	if labels := site.WaitForLeader().Instance(ref).Labels; len(labels) != writerCount {
		t.Errorf("the instance has %d labels, expected %d", len(labels), writerCount)
	}
}
