package gc

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/model"
)

func TestCollectionKeepsRecordsThatAreInUse(t *testing.T) {
	s, term := storetest.New(t)
	now := time.Now()
	err := s.Write(t.Context(), func(tx *store.Txn) error {
		record.Tombstones.Put(tx, "old", &record.Tombstone{At: now.Add(-25 * time.Hour)})
		record.Tombstones.Put(tx, "recent", &record.Tombstone{At: now.Add(-23 * time.Hour)})
		for revision := range uint64(6) {
			record.FamilyRevisions.Put(tx, record.RevisionKey("redis", revision+1), &model.Family{})
			record.ValueRevisions.Put(tx, record.RevisionKey("", revision+1), &record.Values{})
		}
		record.FamilyRevisions.Put(tx, record.RevisionKey("deleted", 6), &model.Family{})
		record.Families.Put(tx, "redis", &record.Family{Name: "redis", Revision: 6})
		record.Rollouts.Put(tx, "redis", &record.Rollout{Target: record.Pin{Family: 5}, LastGoodPin: record.Pin{Family: 4, Values: 3}})
		record.LiveSettings.Put(tx, "", &record.Settings{Values: 6})
		inst := &record.Instance{Ref: model.RefFromKey("default/edge/redis/a"), Pin: record.Pin{Family: 2, Values: 1}}
		record.Instances.Put(tx, inst.Key(), inst)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := collectGarbage(t.Context(), term, s.CachedState(), now); err != nil {
		t.Fatal(err)
	}

	v := s.CachedState()
	remaining := slices.Collect(record.Tombstones.Keys(v, ""))
	remaining = slices.AppendSeq(remaining, record.FamilyRevisions.Keys(v, ""))
	remaining = slices.AppendSeq(remaining, record.ValueRevisions.Keys(v, ""))
	if got, want := strings.Join(remaining, " "), "recent redis/2 redis/4 redis/5 redis/6 /1 /3 /6"; got != want {
		t.Errorf("remaining %q, want %q", got, want)
	}
}
