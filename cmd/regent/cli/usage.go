package cli

import (
	"encoding/csv"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/model"
)

func newUsageCommand(c *commandContext) *cobra.Command {
	var q model.UsageQuery
	groups := []string{"day", "tenant", "instance"}
	cmd := newCommand("usage", "Report the CPU, memory and disk that were reserved and used",
		"regent usage\nregent usage --by tenant --from 2027-01-01 --to 2027-01-31 -o csv",
		func([]string) error {
			rows, err := c.api.Usage(c.ctx, q)
			if err != nil {
				return err
			}
			columns := slices.DeleteFunc(slices.Clone(groups), func(g string) bool { return len(q.GroupBy) > 0 && !slices.Contains(q.GroupBy, g) })
			if c.format == output.FormatCSV {
				return writeUsageCSV(c.stdout, rows, columns)
			}
			return printList(c, rows, "No usage is recorded for these days.", func(rows []model.UsageRow) *output.Table { return newUsageTable(rows, columns) })
		})
	cmd.Long = cmd.Short + ".\n\nCPU is in core-hours, and memory and disk are in GiB-hours: first as reserved,\nthen as used. Days are in UTC."
	cmd.Flags().StringVar(&q.From, "from", "", "the first `day` (default: the first of the month)")
	cmd.Flags().StringVar(&q.To, "to", "", "the last `day` (default: today)")
	cmd.Flags().StringSliceVar(&q.GroupBy, "by", nil, "what to group by, from day, tenant and instance (default: all three)")
	setFlagCompletion(cmd, "by", cobra.FixedCompletions(groups, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// appendGroupCells appends the values that a row is grouped by.
func appendGroupCells(cells []string, r model.UsageRow, columns []string) []string {
	for _, column := range columns {
		switch column {
		case "day":
			cells = append(cells, r.Day)
		case "tenant":
			cells = append(cells, r.Tenant)
		default:
			cells = append(cells, r.Instance)
		}
	}
	return cells
}

// usageValues holds a row's amounts in the order of the columns.
type usageValues [6]float64

func getUsageValues(r model.UsageRow) usageValues {
	return usageValues{r.Reserved.CPUHours, r.Used.CPUHours, r.Reserved.MemoryGiBHours, r.Used.MemoryGiBHours, r.Reserved.DiskGiBHours, r.Used.DiskGiBHours}
}

func (f usageValues) appendTo(cells []string, decimals int) []string {
	for _, n := range f {
		cells = append(cells, strconv.FormatFloat(n, 'f', decimals, 64))
	}
	return cells
}

func newUsageTable(rows []model.UsageRow, columns []string) *output.Table {
	t := output.NewTable(append(mapSlice(columns, strings.ToUpper), "CPU-H", "CPU-H-USED", "MEMORY-GIB-H", "MEMORY-GIB-H-USED", "DISK-GIB-H", "DISK-GIB-H-USED")...)
	var totals usageValues
	var cells []string
	for _, r := range rows {
		cells = getUsageValues(r).appendTo(appendGroupCells(cells[:0], r, columns), 2)
		t.AddRow(cells...)
		for i, n := range getUsageValues(r) {
			totals[i] += n
		}
	}
	if len(rows) > 1 {
		t.AddRow(totals.appendTo(append([]string{"TOTAL"}, make([]string, len(columns)-1)...), 2)...)
	}
	return t
}

func writeUsageCSV(printer *output.Printer, rows []model.UsageRow, columns []string) error {
	out := csv.NewWriter(printer.NewBuffer())
	cells := slices.Concat(columns, []string{
		"reserved_cpu_hours", "used_cpu_hours", "reserved_memory_gib_hours", "used_memory_gib_hours", "reserved_disk_gib_hours", "used_disk_gib_hours",
	})
	_ = out.Write(cells) // Error reports any failure.
	for _, r := range rows {
		cells = appendGroupCells(cells[:0], r, columns)
		for i, name := range cells {
			cells[i] = output.EscapeCSVFormula(name)
		}
		_ = out.Write(getUsageValues(r).appendTo(cells, 6))
	}
	out.Flush()
	return out.Error()
}
