package validation

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/model"
)

func TestInvalidWorkloadErrorNamesItsField(t *testing.T) {
	previous := drivertest.WithData(drivertest.Service(2), model.VolumeLocal).Workload
	for _, c := range []struct {
		field  string
		mutate func(*model.Workload)
	}{
		{"workload.command", func(w *model.Workload) { w.Command = nil }},
		{"workload.replicas", func(w *model.Workload) { w.Replicas = maxReplicas + 1 }},
		{"workload.env", func(w *model.Workload) { w.Env["A=B"] = nil }},
		{"workload", func(w *model.Workload) { w.Env["A"] = model.Literal("\x00") }},
		{"workload", func(w *model.Workload) { w.Setup = []model.Text{drivertest.Ref(model.RefSecret, "key")} }},
		{"ports.http", func(w *model.Workload) { w.Ports["http"] = model.Port{Pinned: 80} }},
		{"ports.http", func(w *model.Workload) { w.Ports["http"] = model.Port{Pinned: 65535} }},
		{"ports.b", func(w *model.Workload) { w.Ports = map[string]model.Port{"a": {Pinned: 5000}, "b": {Pinned: 5001}} }},
		{"workload.volumes.data", func(w *model.Workload) { w.Volumes = map[string]model.Volume{"data": {Class: model.VolumeShared}} }},
	} {
		w := drivertest.Service(2).Workload
		c.mutate(w)
		invalid, ok := errors.AsType[*model.Error](ValidateWorkload(w, previous))
		require.True(t, ok, "no error for %s", c.field)
		require.Equal(t, c.field, invalid.Fields[0].Field)
	}
}
