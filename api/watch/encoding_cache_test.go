package watch_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/api/watch"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/model"
)

// Each round changes one random record, and lists a random subset of the instances.
func TestCachedEncodingsEqualUncachedOnes(t *testing.T) {
	s, term := storetest.New(t)
	random, cache := rand.New(rand.NewPCG(1, 2)), watch.NewEncodingCache()
	for round := range 400 {
		ref := model.Ref{Tenant: "default", Location: fmt.Sprint("l", random.IntN(2)), Family: "redis", Name: fmt.Sprint("i", random.IntN(5))}
		key, operation, flag := ref.Key(), random.IntN(5), random.IntN(2) == 0
		require.NoError(t, term.Write(t.Context(), func(tx *store.Txn) error {
			switch operation {
			case 0:
				record.Instances.Put(tx, key, &record.Instance{Ref: ref, ID: key, Spec: model.InstanceSpec{Labels: map[string]string{"round": fmt.Sprint(round)}}})
			case 1:
				record.Statuses.Put(tx, key, &record.Status{State: model.StateFailed, Settled: true, Reason: "exited", Output: lo.Ternary(flag, "output", "")})
			case 2:
				record.Suspensions.Put(tx, key, &record.Suspension{Suspended: flag, Serial: uint64(round)})
			case 3:
				record.Suspensions.Delete(tx, key)
			case 4:
				record.Locations.Put(tx, ref.Location, &record.Location{Reachable: round%4 != 0})
			}
			return nil
		}))

		state, withOutput := s.CachedState(), random.IntN(2) == 0
		encoder := cache.NewListEncoder(state, withOutput)
		for key, inst := range record.Instances.Scan(state, "") {
			if random.IntN(4) == 0 {
				continue
			}
			expected := string(lo.Must(json.Marshal(registry.NewInstanceDocument(state, inst, withOutput)))) + "\n"
			require.Equal(t, expected, string(lo.Must(encoder.Encode(key, inst))), "list in round %d", round)
			// Only some rounds read single instances, since that replaces the list's cache entries.
			if round%10 == 0 {
				require.Equal(t, expected, string(lo.Must(cache.Encode(state, key, inst, withOutput))), "read in round %d", round)
			}
		}
	}
}
