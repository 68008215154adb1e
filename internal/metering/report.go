package metering

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/model"
)

const (
	// maxReportRows bounds the memory that one report takes.
	maxReportRows = 1_000_000
	// maxConcurrentDays is how many days one report reads at once.
	maxConcurrentDays = 4
)

var groupByFields = []string{"tenant", "instance", "day"}

type groupKey struct{ day, tenant, instance string }

// Usage sums the ledger, by day, then tenant, then instance. An invalid q returns a *model.Error.
func (s *Service) Usage(ctx context.Context, q model.UsageQuery) ([]model.UsageRow, error) {
	days, err := listQueryDays(q, time.Now())
	if err != nil {
		return nil, err
	}
	projectKey, err := newKeyProjection(q.GroupBy)
	if err != nil {
		return nil, err
	}
	// With grouping by day, each day is summed and sorted separately and concurrently.
	periods := [][]string{days}
	if projectKey(groupKey{day: "any"}).day != "" {
		periods = slices.Collect(slices.Chunk(days, 1))
	}
	r := &reportBuilder{Service: s, tenant: q.Tenant, projectKey: projectKey}
	parts := make([][]model.UsageRow, len(periods))
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(maxConcurrentDays)
	for i, period := range periods {
		workers.Go(func() error {
			totals, err := r.sumDays(ctx, period)
			if err == nil {
				parts[i] = buildRows(totals)
			}
			return err
		})
	}
	if err := workers.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(parts...), nil
}

// reportBuilder holds the state of one usage query.
type reportBuilder struct {
	*Service
	tenant     string
	projectKey func(groupKey) groupKey
	// rowCount counts the groups of all periods.
	rowCount atomic.Int64
}

// sumDays reads days concurrently but adds them in order, so that floating-point totals are deterministic.
func (r *reportBuilder) sumDays(ctx context.Context, days []string) (map[groupKey]*record.UsageTotals, error) {
	totals := map[groupKey]*record.UsageTotals{}
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(maxConcurrentDays)
	lastDone := make(chan struct{})
	close(lastDone)
	for _, day := range days {
		previousDone, done := lastDone, make(chan struct{})
		lastDone = done
		readers.Go(func() error {
			pages, err := record.Ledger.List(ctx, r.cfg.Store, day+"/")
			<-previousDone
			defer close(done)
			previousCount := len(totals)
			for _, name := range slices.Sorted(maps.Keys(pages)) {
				page := pages[name]
				for row, key := range page.Keys[:min(len(page.Keys), len(page.Amounts))] {
					if tenant, instance, _ := strings.Cut(key, "/"); r.tenant == "" || r.tenant == tenant {
						addTotals(totals, r.projectKey(groupKey{day, tenant, instance}), page.Amounts[row])
					}
				}
			}
			if r.rowCount.Add(int64(len(totals)-previousCount)) > int64(r.maxRows) {
				return model.Invalid("group_by", "the report has over %d rows; request fewer days or one tenant, or group by fewer fields", r.maxRows)
			}
			return err
		})
	}
	return totals, readers.Wait()
}

func buildRows(totals map[groupKey]*record.UsageTotals) []model.UsageRow {
	groups := slices.AppendSeq(make([]groupKey, 0, len(totals)), maps.Keys(totals))
	slices.SortFunc(groups, compareGroups)
	rows := make([]model.UsageRow, len(groups))
	for i, g := range groups {
		a := totals[g]
		rows[i] = model.UsageRow{
			Day: g.day, Tenant: g.tenant, Instance: g.instance,
			Reserved: toConsumption(a[record.ReservedCPU], a[record.ReservedMemory], a[record.ReservedDisk]),
			Used:     toConsumption(a[record.UsedCPU], a[record.UsedMemory], a[record.UsedDisk]),
		}
	}
	return rows
}

func addTotals(totals map[groupKey]*record.UsageTotals, g groupKey, amounts record.UsageTotals) {
	total := totals[g]
	if total == nil {
		total = new(record.UsageTotals)
		totals[g] = total
	}
	for i, amount := range amounts {
		total[i] += amount
	}
}

// compareGroups orders the groups of one period, which share their day.
func compareGroups(a, b groupKey) int {
	return cmp.Or(strings.Compare(a.tenant, b.tenant), strings.Compare(a.instance, b.instance))
}

// toConsumption converts seconds to hours, and rounds off the floating-point error of the sums.
func toConsumption(cpu, memory, disk float64) model.Consumption {
	hours := func(seconds float64) float64 { return math.Round(seconds/3600*1e8) / 1e8 }
	return model.Consumption{CPUHours: hours(cpu), MemoryGiBHours: hours(memory / 1024), DiskGiBHours: hours(disk / 1024)}
}

// newKeyProjection returns a function that clears the fields of a key that are not in groupBy.
// Grouping by instance keeps the tenant, since instance names are scoped by tenant.
func newKeyProjection(groupBy []string) (func(groupKey) groupKey, error) {
	if len(groupBy) == 0 {
		groupBy = groupByFields
	}
	for _, name := range groupBy {
		if !slices.Contains(groupByFields, name) {
			return nil, model.Invalid("group_by", "cannot group by %.40q%s", name, document.Suggest(name, groupByFields))
		}
	}
	byTenant, byInstance, byDay := slices.Contains(groupBy, "tenant"), slices.Contains(groupBy, "instance"), slices.Contains(groupBy, "day")
	return func(g groupKey) (projected groupKey) {
		if byDay {
			projected.day = g.day
		}
		if byTenant || byInstance {
			projected.tenant = g.tenant
		}
		if byInstance {
			projected.instance = g.instance
		}
		return projected
	}, nil
}

// listQueryDays returns the days of q that are within the ledger's retention.
func listQueryDays(q model.UsageQuery, now time.Time) ([]string, error) {
	to, err := time.Parse(time.DateOnly, cmp.Or(q.To, formatDay(now)))
	if err != nil {
		return nil, model.Invalid("to", "%.40q is not a day such as 2027-01-31", q.To)
	}
	from, err := time.Parse(time.DateOnly, cmp.Or(q.From, to.Format("2006-01")+"-01"))
	if err != nil {
		return nil, model.Invalid("from", "%.40q is not a day such as 2027-01-01", q.From)
	}
	if from.After(to) {
		return nil, model.Invalid("from", "%s is after %s", formatDay(from), formatDay(to))
	}
	var days []string
	for d := computeOldestDay(now); !d.After(to) && d.Before(now.Add(day)); d = d.Add(day) {
		if !d.Before(from) {
			days = append(days, formatDay(d))
		}
	}
	return days, nil
}
