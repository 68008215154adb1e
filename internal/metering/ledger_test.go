package metering

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/model"
)

func (f *fixture) queryUsage(q model.UsageQuery) []model.UsageRow {
	f.Helper()
	rows, err := f.newService().Usage(f.Context(), q)
	require.NoError(f, err)
	return rows
}

// assertUsageHours checks an amount in hours against a rate over a time, of which up to gap may be missing.
func (f *fixture) assertUsageHours(name string, hours, rate float64, duration, gap time.Duration) {
	f.Helper()
	f.assertInRange(name, hours, rate*(duration-gap).Hours(), rate*duration.Hours())
}

func TestStoppedAndDeletedInstancesAccrueOnlyDisk(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.startTerm(f.Service)
		synctest.Sleep(1300 * time.Millisecond)
		f.putRunningInstance(cacheKey, halfLoad)
		const runDuration = 100700 * time.Millisecond
		synctest.Sleep(runDuration)
		f.writeStore(func(tx *store.Txn) {
			updateRecord(tx, record.Plans, cacheKey, func(p *record.Plan) { p.Stopped = true })
		})
		synctest.Sleep(time.Minute)
		f.deleteInstance(cacheKey)
		synctest.Sleep(time.Minute)
		f.writeStore(func(tx *store.Txn) { record.Storages.Delete(tx, cacheKey) })
		synctest.Sleep(time.Minute)

		row := f.queryUsage(model.UsageQuery{})[0]
		f.assertUsageHours("reserved CPU", row.Reserved.CPUHours, 2, runDuration, 0)
		f.assertUsageHours("reserved memory", row.Reserved.MemoryGiBHours, 2, runDuration, 0)
		f.assertUsageHours("reserved disk", row.Reserved.DiskGiBHours, 2, runDuration+2*time.Minute, 0)
		f.assertUsageHours("used CPU", row.Used.CPUHours, 1, runDuration, 2*usageInterval)
		f.assertUsageHours("used memory", row.Used.MemoryGiBHours, 1, runDuration, 2*usageInterval)
		f.assertUsageHours("used disk", row.Used.DiskGiBHours, 0.5, runDuration+2*time.Minute, 2*volumeInterval)
	})
}

func TestFailoversCountNothingTwice(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.putRunningInstance(cacheKey, halfLoad)
		controllers := []*Service{f.Service, f.newService()}
		const terms, length = 6, 63 * time.Second
		for term := range terms {
			end := f.startTerm(controllers[term%2])
			// The follower has a sample of its own from before it leads.
			_, err := controllers[(term+1)%2].Live(f.Context(), "")
			require.NoError(f, err)
			synctest.Sleep(time.Until(f.driver.startedAt.Add(time.Duration(term+1) * length)))
			end()
		}
		row := f.queryUsage(model.UsageQuery{})[0]
		f.assertUsageHours("reserved CPU", row.Reserved.CPUHours, 2, terms*length, terms*minSaveInterval)
		f.assertUsageHours("used CPU", row.Used.CPUHours, 1, terms*length, terms*(minSaveInterval+2*usageInterval))
		f.assertUsageHours("used memory", row.Used.MemoryGiBHours, 1, terms*length, terms*(minSaveInterval+2*usageInterval))
		f.assertUsageHours("used disk", row.Used.DiskGiBHours, 0.5, terms*length, terms*(minSaveInterval+2*volumeInterval))
	})
}

func TestEngineOutageRecordsCPUTimeAndOmitsMemory(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.putRunningInstance(cacheKey, halfLoad)
		f.startTerm(f.Service)
		synctest.Sleep(time.Minute)
		f.driver.withLock(func() { f.driver.err = errUnavailable })
		synctest.Sleep(5 * time.Minute)
		f.driver.withLock(func() { f.driver.err = nil })
		synctest.Sleep(time.Minute)
		row := f.queryUsage(model.UsageQuery{})[0]
		f.assertUsageHours("used CPU", row.Used.CPUHours, 1, 7*time.Minute, 2*usageInterval)
		f.assertUsageHours("used memory", row.Used.MemoryGiBHours, 1, 2*time.Minute, 3*usageInterval)
	})
}

func TestUsageIsGroupedAndSplitAtMidnight(t *testing.T) {
	runWithFakeClockAt(t, day-36*time.Second, func(f *fixture) {
		f.writeStore(func(tx *store.Txn) {
			for _, day := range []string{"1998-11-30", "1998-12-01"} {
				record.Ledger.Put(tx, day+"/a/0", &record.LedgerPage{Keys: []string{cacheKey}, Amounts: []record.UsageTotals{{3600}}})
			}
		})
		f.startTerm(f.Service)
		for _, key := range []string{cacheKey, otherKey, "search/edge/redis/queue"} {
			f.putRunningInstance(key, halfLoad)
		}
		synctest.Sleep(108 * time.Second)
		f.writeStore(func(tx *store.Txn) {
			for key := range record.Plans.Keys(f.store.CachedState(), "") {
				record.Plans.Delete(tx, key)
			}
		})
		synctest.Sleep(time.Minute)

		for _, c := range []struct {
			query model.UsageQuery
			want  []string
		}{
			{model.UsageQuery{GroupBy: []string{"day"}}, []string{"2000-01-01 0.06", "2000-01-02 0.12"}},
			{model.UsageQuery{GroupBy: []string{"tenant"}}, []string{"search 0.12", "searchers 0.06"}},
			{model.UsageQuery{GroupBy: []string{"instance"}, To: "2000-01-01"}, []string{
				"search edge/redis/cache 0.02", "search edge/redis/queue 0.02", "searchers edge/redis/cache 0.02",
			}},
			{model.UsageQuery{Tenant: "search", From: "2000-01-02", To: "9999-12-31"}, []string{
				"2000-01-02 search edge/redis/cache 0.04", "2000-01-02 search edge/redis/queue 0.04",
			}},
			{model.UsageQuery{From: "0001-01-01", To: "1998-12-31"}, []string{"1998-12-01 search edge/redis/cache 1"}},
		} {
			var got []string
			for _, r := range f.queryUsage(c.query) {
				got = append(got, strings.Join(strings.Fields(fmt.Sprintln(r.Day, r.Tenant, r.Instance, r.Reserved.CPUHours)), " "))
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				f.Errorf("%+v: %s", c.query, diff)
			}
		}
		f.maxRows = 5
		if _, err := f.Usage(f.Context(), model.UsageQuery{}); model.CodeOf(err) != model.CodeInvalid {
			f.Errorf("two days of three rows each, with a limit of five: got %v", err)
		}
		if old, err := record.Ledger.List(f.Context(), f.store, "1998-11"); err != nil || len(old) > 0 {
			f.Errorf("a day past the retention is still stored: %v, %v", old, err)
		}
		for field, q := range map[string]model.UsageQuery{
			"to": {To: "yesterday"}, "from": {From: "2000-02-01"}, "group_by": {GroupBy: []string{"days"}},
		} {
			if _, err := f.Usage(f.Context(), q); model.CodeOf(err) != model.CodeInvalid || !strings.HasPrefix(err.Error(), field+": ") {
				f.Errorf("%+v: got %v", q, err)
			}
		}
	})
}

func TestLedgerPagesWithLongNamesFitInOneWrite(t *testing.T) {
	runWithFakeClockAt(t, time.Hour, func(f *fixture) {
		recorder := &usageRecorder{usageByDay: usageByDay{}}
		recorder.term = storetest.AcquireTerm(f.T, f.store, f.lock)
		const rows, huge = 2*maxPageRows + 1, 123456789.123456
		for i := range rows {
			key := fmt.Sprintf("%063d/%063[1]d/%063[1]d/%063[1]d", i)
			recorder.usageByDay.addUsage(key, time.Now(), time.Hour, record.UsageTotals{huge, huge, huge, huge, huge, huge})
		}
		require.NoError(f, recorder.saveLedger(f.Context()))
		if got := len(f.queryUsage(model.UsageQuery{})); got != rows {
			f.Errorf("got %d rows, want %d", got, rows)
		}
		f.maxRows = rows - 1
		if _, err := f.Usage(f.Context(), model.UsageQuery{}); model.CodeOf(err) != model.CodeInvalid {
			f.Errorf("past the limit on rows: got %v", err)
		}
	})
}

func TestUsageTotalsAreDeterministic(t *testing.T) {
	runWithFakeClockAt(t, 20*day, func(f *fixture) {
		r := rand.New(rand.NewPCG(1, 2))
		var seconds float64
		for d := range 12 {
			f.writeStore(func(tx *store.Txn) {
				for page := range 10 {
					amount := r.Float64() * 1e15
					seconds += amount
					record.Ledger.Put(tx, fmt.Sprintf("2000-01-%02d/a/%d", d+1, page), &record.LedgerPage{Keys: []string{cacheKey}, Amounts: []record.UsageTotals{{amount}}})
				}
			})
		}
		for range 10 {
			if got, want := f.queryUsage(model.UsageQuery{GroupBy: []string{"tenant"}})[0].Reserved, toConsumption(seconds, 0, 0); got != want {
				f.Fatalf("the total is %v, want %v", got, want)
			}
		}
	})
}

func TestDailyUsageSumsToTheDuration(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		end := time.Unix(rapid.Int64Range(0, 48).Draw(t, "hours")*3600+rapid.Int64Range(-1, 1).Draw(t, "off"), 0)
		seconds := rapid.IntRange(0, 300_000).Draw(t, "seconds")
		s, total := usageByDay{}, 0.0
		s.addUsage("a", end, time.Duration(seconds)*time.Second, record.UsageTotals{1})
		for name, daily := range s {
			amount := daily.Amounts[0][0]
			if total += amount; amount <= 0 || amount > day.Seconds() {
				t.Fatalf("%s has %v seconds", name, amount)
			}
		}
		if total != float64(seconds) {
			t.Fatalf("got %v seconds", total)
		}
	})
}

func BenchmarkMonthOf10000Instances(b *testing.B) {
	s, term := storetest.New(b)
	recorder := &usageRecorder{usageByDay: usageByDay{}, term: term}
	end := time.Now().Truncate(day)
	for i := range 10_000 {
		recorder.usageByDay.addUsage(fmt.Sprintf("team-%d/edge/redis/cache-%d", i%20, i), end, 30*day, record.UsageTotals{0.5, 320, 1024, 0.0123, 12.3456, 1.234})
	}
	if err := recorder.saveLedger(b.Context()); err != nil {
		b.Fatal(err)
	}
	service, q := New(Config{Store: s}), model.UsageQuery{From: formatDay(end.Add(-30 * day)), GroupBy: []string{"tenant"}}
	for b.Loop() {
		if rows, err := service.Usage(b.Context(), q); err != nil || len(rows) != 20 {
			b.Fatal(len(rows), err)
		}
	}
}
