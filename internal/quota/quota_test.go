package quota_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/quota"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/model"
)

func TestReplicasCountUntilTheyHaveExited(t *testing.T) {
	ref := model.Ref{Tenant: "red", Location: "edge", Family: "db", Name: "a"}
	small, large := model.Resources{CPU: 0.1, MemoryMB: 100}, model.Resources{CPU: 0.5, MemoryMB: 500}
	newTarget := func(resources model.Resources) *record.WorkloadRevision {
		return &record.WorkloadRevision{Workload: &model.Workload{Resources: resources, Replicas: 1}}
	}
	none, smallUsage, largeUsage := model.Claim{Instances: 1}, model.Claim{Instances: 1, CPU: 0.1, MemoryMB: 100}, model.Claim{Instances: 1, CPU: 0.5, MemoryMB: 500}
	s, _ := storetest.Open(t, nil)
	tracker := quota.NewTracker(s)
	for _, tc := range []struct {
		name              string
		stopped, deleting bool
		plan              *record.Plan
		expected          model.Claim
	}{
		{name: "created", expected: smallUsage},
		{name: "resize pending", plan: &record.Plan{Target: newTarget(large)}, expected: largeUsage},
		{name: "resize can revert", plan: &record.Plan{Target: newTarget(small), Fallback: newTarget(large)}, expected: largeUsage},
		{name: "old replica exiting", plan: &record.Plan{Target: newTarget(small), Outgoing: large}, expected: largeUsage},
		{name: "resized", plan: &record.Plan{Target: newTarget(small)}, expected: smallUsage},
		{name: "stopping", stopped: true, plan: &record.Plan{Target: newTarget(small), Stopped: true, Outgoing: small}, expected: smallUsage},
		{name: "stopped", stopped: true, plan: &record.Plan{Target: newTarget(small), Stopped: true}, expected: none},
		{name: "deleting", deleting: true, plan: &record.Plan{Target: newTarget(small)}, expected: smallUsage},
		{name: "deleted before its first start", deleting: true},
	} {
		var usageInTxn quota.Usage
		require.NoError(t, s.Write(t.Context(), func(tx *store.Txn) error {
			record.Instances.Put(tx, ref.Key(), &record.Instance{
				Ref: ref, Spec: model.InstanceSpec{Active: new(!tc.stopped)}, Deleting: tc.deleting,
				Request: record.ResourceRequest{Resources: small, Replicas: 1},
			})
			if record.Plans.Delete(tx, ref.Key()); tc.plan != nil {
				record.Plans.Put(tx, ref.Key(), tc.plan)
			}
			usageInTxn = tracker.GetUsage(tx, "red")
			return nil
		}))
		require.Equal(t, tc.expected, *usageInTxn.ToDocument(), tc.name)
		require.Equal(t, usageInTxn, tracker.GetUsage(s.CachedState(), "red"), tc.name)
		require.Zero(t, tracker.GetUsage(s.CachedState(), "red-2"), tc.name)
	}
}
