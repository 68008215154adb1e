package record_test

import (
	"encoding/json"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/model"
)

func TestLongOptionsShareTheStoredBytes(t *testing.T) {
	long := strings.Repeat("x", 200)
	options := map[string]model.Value{
		"a": model.StringValue(long + "a"), "same start": model.StringValue(long + "b"), "short": model.Value("1"),
	}
	stored, err := json.Marshal(record.Instance{Spec: model.InstanceSpec{Options: options}})
	var inst record.Instance
	if err != nil || json.Unmarshal(stored, &inst) != nil {
		t.Fatal(err)
	}
	inst.AliasBuffer(stored)
	if diff := cmp.Diff(options, inst.Spec.Options); diff != "" {
		t.Error(diff)
	}
	if a := inst.Spec.Options["a"]; &a[0] != &stored[strings.Index(string(stored), string(a))] || cap(a) != len(a) {
		t.Error("the option is a copy, or an append to it would overwrite the stored record")
	}
}

// BenchmarkAliasBuffer measures the heap that a stored instance of 1 KB occupies: its JSON and its decoded record.
func BenchmarkAliasBuffer(b *testing.B) {
	encoded := record.EncodeJSON(record.Instance{Spec: model.InstanceSpec{
		Options: map[string]model.Value{"note": model.StringValue(strings.Repeat("x", 900))},
	}})
	readLiveHeapBytes := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for name, isAliased := range map[string]bool{"copied": false, "aliased": true} {
		b.Run(name, func(b *testing.B) {
			buffers, instances := make([][]byte, b.N), make([]*record.Instance, b.N)
			before := readLiveHeapBytes()
			for i := range b.N {
				buffers[i] = slices.Clone(encoded)
				require.NoError(b, json.Unmarshal(buffers[i], &instances[i]))
				if isAliased {
					instances[i].AliasBuffer(buffers[i])
				}
			}
			b.ReportMetric((readLiveHeapBytes()-before)/float64(b.N), "live-B/op")
			runtime.KeepAlive(buffers)
			runtime.KeepAlive(instances)
		})
	}
}
