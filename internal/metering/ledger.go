package metering

import (
	"context"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

const (
	day = 24 * time.Hour
	// retentionMonths is how many whole months the ledger keeps before the current one.
	retentionMonths = 13
	// maxPageRows keeps a page of the longest names within one write.
	maxPageRows = 400
	// The totals since the last save are lost if the leader fails.
	minSaveInterval = 5 * time.Second
	maxSaveInterval = time.Minute
)

// usageByDay holds a term's totals by day.
type usageByDay map[string]*dailyUsage

type dailyUsage struct {
	id         string
	rowIndexes map[string]int
	record.LedgerPage
	// isSaved is true if no total has changed since the pages were last collected for saving.
	isSaved bool
}

func formatDay(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// addUsage adds rates, which are per second, over the duration before end. It splits the duration at midnight UTC.
func (u usageByDay) addUsage(key string, end time.Time, duration time.Duration, rates record.UsageTotals) {
	for duration > 0 && rates != (record.UsageTotals{}) {
		end = end.UTC()
		midnight := end.Add(-time.Nanosecond).Truncate(day)
		part := min(duration, end.Sub(midnight))
		amounts := u.getRowForUpdate(formatDay(midnight), key)
		for i, rate := range rates {
			amounts[i] += rate * part.Seconds()
		}
		end, duration = midnight, duration-part
	}
}

func (u usageByDay) getRowForUpdate(day, key string) *record.UsageTotals {
	if u[day] == nil {
		u[day] = &dailyUsage{id: model.NewID(), rowIndexes: map[string]int{}}
	}
	daily := u[day]
	i, ok := daily.rowIndexes[key]
	if !ok {
		i = len(daily.Keys)
		daily.rowIndexes[key], daily.Keys, daily.Amounts = i, append(daily.Keys, key), append(daily.Amounts, record.UsageTotals{})
	}
	daily.isSaved = false
	return &daily.Amounts[i]
}

// computeSaveInterval grows with the number of rows, which bounds the load on the store.
func (r *usageRecorder) computeSaveInterval() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	rowCount := 0
	for _, daily := range r.usageByDay {
		rowCount += len(daily.Keys)
	}
	return min(minSaveInterval*time.Duration(1+rowCount/maxPageRows), maxSaveInterval)
}

// collectUnsavedPages accrues every reservation up to now, and returns the pages of the days
// that have changed. It drops a past day that is already saved. The caller holds r.mu.
func (r *usageRecorder) collectUnsavedPages(now time.Time) map[string]*record.LedgerPage {
	for _, accruals := range r.accruals {
		for key, accrual := range accruals {
			r.accrue(key, accrual, now)
		}
	}
	pages := map[string]*record.LedgerPage{}
	for day, daily := range r.usageByDay {
		if daily.isSaved && day != formatDay(now) {
			delete(r.usageByDay, day)
		}
		for first := 0; first < len(daily.Keys) && !daily.isSaved; first += maxPageRows {
			end := min(first+maxPageRows, len(daily.Keys))
			page := &record.LedgerPage{Keys: daily.Keys[first:end], Amounts: slices.Clone(daily.Amounts[first:end])}
			for row := range page.Amounts {
				for i, amount := range page.Amounts[row] {
					page.Amounts[row][i] = math.Round(amount*1000) / 1000
				}
			}
			pages[day+"/"+daily.id+"/"+strconv.Itoa(first/maxPageRows)] = page
		}
		daily.isSaved = true
	}
	return pages
}

func (r *usageRecorder) saveLedger(ctx context.Context) (err error) {
	r.mu.Lock()
	now := time.Now()
	pages := r.collectUnsavedPages(now)
	r.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(pages)) {
		err = r.term.Write(ctx, func(tx *store.Txn) error {
			record.Ledger.Put(tx, key, pages[key])
			return nil
		})
		if err != nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			for _, daily := range r.usageByDay {
				daily.isSaved = false
			}
			return err
		}
	}
	if oldest := computeOldestDay(now); len(pages) > 0 && !oldest.Equal(r.expiredBefore) {
		if err = r.expireLedger(ctx, oldest); err == nil {
			r.expiredBefore = oldest
		}
	}
	return err
}

// computeOldestDay returns the first day that the ledger keeps.
func computeOldestDay(now time.Time) time.Time {
	year, month, _ := now.UTC().Date()
	return time.Date(year, month-retentionMonths, 1, 0, 0, 0, 0, time.UTC)
}

// expireLedger deletes the months before oldest. It covers 48 of them, in case no controller ran for years.
func (r *usageRecorder) expireLedger(ctx context.Context, oldest time.Time) error {
	const months = 48
	return r.term.Write(ctx, func(tx *store.Txn) error {
		for i := 1; i <= months; i++ {
			record.Ledger.DeletePrefix(tx, oldest.AddDate(0, -i, 0).Format("2006-01-"))
		}
		return nil
	})
}
