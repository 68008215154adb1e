package cli

import (
	"bytes"
	"encoding/csv"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/model"
)

func TestUsageReports(t *testing.T) {
	rows := []model.UsageRow{
		{Tenant: "=1+1", Instance: " @SUM(A1)", Reserved: model.Consumption{CPUHours: 1.5}, Used: model.Consumption{DiskGiBHours: 1e-5}},
		{Tenant: "search", Instance: "edge/redis/cache", Reserved: model.Consumption{CPUHours: 2}},
	}
	columns := []string{"tenant", "instance"}
	want := []string{"'=1+1", "' @SUM(A1)", "1.500000", "0.000000", "0.000000", "0.000000", "0.000000", "0.000010"}
	var out bytes.Buffer
	require.NoError(t, writeUsageCSV(output.NewPrinter(&out), rows, columns))
	if got, err := csv.NewReader(&out).ReadAll(); err != nil || len(got) != 3 || !slices.Equal(got[1], want) {
		t.Errorf("the CSV is %q, %v; want the record %q", got, err, want)
	}
	out.Reset()
	newUsageTable(rows, columns).Print(output.NewPrinter(&out))
	if got := out.String(); !strings.Contains(got, "\nTOTAL   -                 3.50   0.00") {
		t.Errorf("the table is:\n%s", got)
	}
}
