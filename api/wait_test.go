package api

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/regent-cp/regent/model"
)

func TestDeletionSettlesOnlyIfBlocked(t *testing.T) {
	for name, test := range map[string]struct {
		status   model.InstanceStatus
		expected bool
	}{
		"not observed yet":   {model.InstanceStatus{Settled: true}, false},
		"replica stopping":   {model.InstanceStatus{ReasonCode: model.ReasonReplicaNotReady}, false},
		"reason code":        {model.InstanceStatus{Settled: true, ReasonCode: model.ReasonLocationPaused}, true},
		"pending change":     {model.InstanceStatus{Settled: true, Pending: model.PendingHeld}, true},
		"reason in format 1": {model.InstanceStatus{Settled: true, Reason: "any message"}, true},
	} {
		test.status.State = model.StateDeleting
		assert.Equal(t, test.expected, isSettled(&test.status), name)
	}
}
