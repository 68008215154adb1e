package bench

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/consul"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// measureUsage writes a month into the ledger, as a leader would have over that month.
func (s *sizeBenchmark) measureUsage() {
	const pageRows = 400
	backend, err := consul.New(consul.Config{Address: s.Cluster.Consul.URL})
	require.NoError(s.t, err)
	defer backend.Close()
	ledger := store.New(store.Config{Backend: backend, Log: zap.NewNop()})
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { _ = ledger.Run(ctx) })
	testserver.WaitUntilNoError(s.t, "the store is open", func() error {
		_, err := ledger.ReadLinearizable(ctx)
		return err
	})
	day := func(ago int) string { return time.Now().UTC().AddDate(0, 0, -ago).Format(time.DateOnly) }
	for first := 0; first < s.ledgerRows; first += pageRows {
		page := &record.LedgerPage{}
		for i := first; i < min(first+pageRows, s.ledgerRows); i++ {
			page.Keys = append(page.Keys, fmt.Sprint("default/edge/note/m", i))
			page.Amounts = append(page.Amounts, record.UsageTotals{43200, 22118400, 88473600, 1234.567 + float64(i), 7654321.098, 4567890.123})
		}
		runLoad(s.t, 1, 30, func(ago int) error {
			return ledger.Write(ctx, func(tx *store.Txn) error {
				record.Ledger.Put(tx, fmt.Sprintf("%s/bench/%d", day(ago+1), first/pageRows), page)
				return nil
			})
		})
	}
	month := "/v1/usage?from=" + day(30) + "&to=" + day(1)
	if rows := harness.Get[model.List[model.UsageRow]](s.API, month+"&group_by=instance").Items; len(rows) != s.ledgerRows {
		s.t.Fatalf("the report has %d instances, not %d", len(rows), s.ledgerRows)
	}
	s.measureRepeatedly("REST: a month's usage by tenant", s.ledgerRows, "instances", s.newGetCall(month+"&group_by=tenant"))
	s.measureRepeatedly("REST: a month's usage by instance", s.ledgerRows, "instances", s.newGetCall(month+"&group_by=instance"))
	s.measureRepeatedly("`regent usage` for a month", s.ledgerRows, "instances", s.newCLICall("usage", "--from", day(30), "--to", day(1)))
	for _, format := range []string{"csv", "json", "yaml"} {
		s.measureRepeatedly("`regent usage -o "+format+"` for a month", s.ledgerRows, "instances", s.newCLICall("usage", "--from", day(30), "--to", day(1), "-o", format))
	}
}
