package metering

import (
	"encoding/json"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

func (f *fixture) getProfile(key string) *model.Profile {
	f.Helper()
	p, err := f.newService().Profile(f.Context(), model.RefFromKey(key))
	require.NoError(f, err)
	return p
}

func TestProfileSurvivesFailoverAndExpiresOldSamples(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.putRunningInstance(cacheKey, halfLoad)
		if p := f.getProfile(cacheKey); p.Verdict != model.VerdictUnknown || p.CPU != nil || p.Series == nil {
			f.Errorf("with no samples: %+v", p)
		}
		end := f.startTerm(f.Service)
		synctest.Sleep(10 * time.Minute)
		end()
		if p := f.getProfile(cacheKey); p.Verdict != model.VerdictUnknown || p.CPU == nil || p.Recommended != nil {
			f.Errorf("with too few samples: %+v", p)
		}
		end = f.startTerm(f.newService())
		synctest.Sleep(10 * time.Minute)
		end()

		p := f.getProfile(cacheKey)
		f.assertInRange("minutes observed", time.Duration(p.Observed).Minutes(), 19, 20)
		f.assertInRange("median CPU", p.CPU.Median, 0.5*0.975, 0.5)
		f.assertInRange("peak memory", p.MemoryMB.Peak, 512, 512)
		if p.Verdict != model.VerdictGood || *p.Recommended != p.Reserved || len(p.Series) < 20 || p.Series[3].CPU != 0.5 || p.Series[3].MemoryMB != 512 {
			f.Errorf("got %+v", p)
		}
		f.writeStore(func(tx *store.Txn) {
			record.FamilyRevisions.Put(tx, "redis/0", &model.Family{Profile: model.ProfileTargets{CPU: &model.Range{Min: 0.1, Max: 0.3}}})
		})
		if p := f.getProfile(cacheKey); p.Verdict != model.VerdictStarved {
			f.Errorf("with the family's own target: %+v", p)
		}
		old := &record.Profile{Step: initialStepSeconds}
		for _, days := range []time.Duration{profileDays, profileDays - 1} {
			addSample(old, sample{end: time.Now().Add(-days * day), duration: time.Minute})
		}
		f.writeStore(func(tx *store.Txn) { record.Profiles.Put(tx, cacheKey, old) })
		if p := f.getProfile(cacheKey); time.Duration(p.Observed) != time.Minute || len(p.Series) != 1 {
			f.Errorf("with one sample that is too old and one that is not: %+v", p)
		}
	})
}

func TestProfileOfADeletedInstanceIsNotRewritten(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.startTerm(f.Service)
		f.putRunningInstance(cacheKey, halfLoad)
		synctest.Sleep(57 * time.Second)
		if len(f.recorder.Load().selectDueSamplers()) != 1 {
			f.Fatal("no sample is waiting to be saved")
		}
		f.deleteInstance(cacheKey)
		synctest.Sleep(time.Minute)
		if p, err := record.Profiles.Get(f.Context(), f.store, cacheKey); p != nil || err != nil {
			f.Errorf("got %+v, %v", p, err)
		}
	})
}

// buildProfile returns the profile of one sample a minute.
func buildProfile(minutes int, at func(minute int) model.Resources) *record.Profile {
	p := &record.Profile{Step: initialStepSeconds}
	for minute := range minutes {
		load := at(minute)
		addSample(p, sample{time.Unix(int64(minute)*60, 0), time.Minute, load.CPU * 60, load.MemoryMB * mebibyte})
	}
	return p
}

func TestVerdicts(t *testing.T) {
	size := func(cpu float64, mb int64) model.Resources { return model.Resources{CPU: cpu, MemoryMB: mb} }
	for name, c := range map[string]struct {
		reserved, usual, spike, recommended model.Resources
		want                                model.Verdict
	}{
		"fits":                      {size(1, 1024), halfLoad, halfLoad, size(1, 1024), model.VerdictGood},
		"short of CPU":              {size(1, 1024), size(1, 512), size(1, 512), size(2.25, 1024), model.VerdictStarved},
		"starved beats oversized":   {size(1, 1024), size(0, 1000), size(0, 1000), size(0.05, 1728), model.VerdictStarved},
		"too much memory":           {size(1, 1024), size(0.5, 100), size(0.5, 100), size(1, 176), model.VerdictOversized},
		"a peak keeps its memory":   {size(1, 1024), size(0.5, 100), size(0.5, 900), size(1, 1024), model.VerdictGood},
		"already as small as it is": {size(0.05, 16), size(0, 1), size(0, 1), size(0.05, 16), model.VerdictGood},
	} {
		p := computeProfile(buildProfile(100, func(minute int) model.Resources {
			if minute == 50 {
				return c.spike
			}
			return c.usual
		}), c.reserved, model.ProfileTargets{})
		if p.Verdict != c.want || *p.Recommended != c.recommended {
			t.Errorf("%s: got %s and %+v: %s", name, p.Verdict, *p.Recommended, p.Reason)
		}
	}
}

func TestProfileSizeIsBounded(t *testing.T) {
	const minutes = profileDays * 24 * 60
	p := buildProfile(minutes, func(minute int) model.Resources {
		return model.Resources{CPU: float64(minute%4000) / 1000, MemoryMB: int64(100 + minute%900)}
	})
	addSample(p, sample{p.Until, time.Minute, 0, 0}) // A write that is repeated.
	data, _ := json.Marshal(p)
	got := computeProfile(p, halfLoad, model.ProfileTargets{})
	if len(data) > store.MaxBytes/profilesPerWrite || len(p.Series) > maxPoints || time.Duration(got.Observed) != minutes*time.Minute {
		t.Errorf("%d bytes, %d points, %v observed", len(data), len(p.Series), got.Observed)
	}
}

func TestQuantilesAreWithinHalfABucket(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.Int64Range(0, 1<<32), 1, 200).Draw(t, "values")
		var h record.Histogram
		for _, v := range values {
			observeValue(&h, v, 1)
		}
		slices.Sort(values)
		for _, q := range []float64{0.5, 0.95} {
			want := float64(values[int(math.Ceil(q*float64(len(values))))-1])
			if got := computeQuantile(h, q); math.Abs(got-want) > 0.025*want {
				t.Fatalf("quantile %v is %v, want %v", q, got, want)
			}
		}
	})
}
