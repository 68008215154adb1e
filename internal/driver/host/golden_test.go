//go:build linux

package host

import (
	"reflect"
	"testing"

	"github.com/regent-cp/regent/internal/driver/host/internal/volume"
	"github.com/regent-cp/regent/test/compat/golden"
)

func TestStateFileJSONIsUnchanged(t *testing.T) {
	golden.Check(t, "state-files.json", map[string]golden.Samples{
		"host.json":                  golden.NewSamples(t, reflect.TypeFor[hostState]()),
		"deployments/ID.json":        golden.NewSamples(t, reflect.TypeFor[deploymentState]()),
		"storage/STORAGE.json":       golden.NewSamples(t, reflect.TypeFor[volume.Record]()),
		"replicas/ID/INDEX/run.json": golden.NewSamples(t, reflect.TypeFor[replicaState]()),
	})
}
