package rollout

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/model"
)

func TestReplicaThatBecomesUnreadyInFlightHasUntilTheDeadline(t *testing.T) {
	_, term := storetest.New(t)
	inst := &record.Instance{Ref: model.RefFromKey("default/edge/db/a")}
	for name, tt := range map[string]struct {
		state model.State
		// deadline is zero once the planner has seen it pass.
		deadline time.Time
		expected rolloutClass
	}{
		"unready":           {model.StateDegraded, time.Now().Add(time.Minute), classUpdating},
		"ready again":       {model.StateRunning, time.Now().Add(time.Minute), classUpdated},
		"past the deadline": {model.StateDegraded, time.Time{}, classFailed},
	} {
		var class rolloutClass
		require.NoError(t, term.Write(t.Context(), func(tx *store.Txn) error {
			record.Plans.Put(tx, inst.Key(), &record.Plan{Verified: true, Deadline: tt.deadline})
			record.Statuses.Put(tx, inst.Key(), &record.Status{State: tt.state, Settled: true})
			class, _ = classifyUpdated(tx, new(model.Settings), inst, true)
			return nil
		}))
		require.Equal(t, tt.expected, class, name)
	}
}
