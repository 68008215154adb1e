package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/cmd/regent/cli/wait"
	"github.com/regent-cp/regent/model"
)

const topRefreshInterval = 2 * time.Second

func newTopCommand(c *commandContext) *cobra.Command {
	var filter model.InstanceFilter
	var watch bool
	sortKey := "cpu"
	cmd := newCommand("top", "Show what running instances use, against what they reserve", "regent top\nregent top --sort memory --watch",
		func([]string) error {
			if filter.Location != "" {
				location, err := c.api.Location(c.ctx, filter.Location)
				if err != nil {
					return err
				}
				filter.Location = location.Name
			}
			for {
				rows, err := c.api.LiveUsage(c.ctx)
				if err == nil {
					rows = slices.DeleteFunc(rows, func(u model.LiveUsage) bool { return !filter.MatchesRef(u.Ref) })
					err = printTop(c, rows, sortKey, watch)
				}
				if !watch {
					return err
				} else if err != nil && c.ctx.Err() == nil {
					if !wait.IsTransient(err) {
						return err
					}
					c.stderr.PrintLine(output.Yellow, "%v", err)
				}
				select {
				case <-time.After(topRefreshInterval):
				case <-c.ctx.Done():
					return nil
				}
			}
		})
	addFilterFlags(c, cmd, &filter)
	addChoiceFlag(cmd, cmd.Flags(), &sortKey, "sort", "", "what to sort by", "cpu", "memory", "disk", "name")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "refresh every "+topRefreshInterval.String())
	return cmd
}

func printTop(c *commandContext, rows []model.LiveUsage, sortKey string, watch bool) error {
	slices.SortFunc(rows, func(a, b model.LiveUsage) int {
		comparison := 0
		switch sortKey {
		case "cpu":
			comparison = compareMeasured(b.CPU, a.CPU)
		case "memory":
			comparison = compareMeasured(b.MemoryBytes, a.MemoryBytes)
		case "disk":
			comparison = compareMeasured(b.DiskBytes, a.DiskBytes)
		}
		if comparison != 0 {
			return comparison
		}
		return strings.Compare(a.Key(), b.Key())
	})
	if watch && c.stdout.HasColor() && !c.stdout.IsStructured() {
		_, height := c.stdout.GetSize()
		rows = rows[:min(len(rows), max(1, height-2))]
		c.stdout.PrintRaw("\x1b[H\x1b[J")
	}
	return printList(c, rows, "Nothing is running.", func(rows []model.LiveUsage) *output.Table {
		t := output.NewTable("TENANT", "INSTANCE", "REPLICAS", "CPU", "CPU%", "MEMORY", "MEMORY%", "DISK", "DISK%")
		for _, u := range rows {
			t.AddRow(slices.Concat(
				[]string{u.Tenant, u.String(), strconv.Itoa(u.Replicas)},
				formatUtilization(u.CPU, u.Reserved.CPU, output.FormatCores),
				formatUtilization(u.MemoryBytes, u.Reserved.MemoryMB<<20, output.FormatBytes),
				formatUtilization(u.DiskBytes, u.ReservedDiskMB<<20, output.FormatBytes),
			)...)
		}
		return t.HideColumnIfAll("TENANT", model.DefaultTenant)
	})
}

// compareMeasured orders a nil measurement before zero.
func compareMeasured[T int64 | float64](a, b *T) int {
	absent := T(-1)
	return cmp.Compare(*cmp.Or(a, &absent), *cmp.Or(b, &absent))
}

// formatUtilization returns two cells: "used/reserved", and the percentage.
func formatUtilization[T int64 | float64](used *T, reserved T, format func(T) string) []string {
	if reserved == 0 {
		return []string{"-", "-"}
	}
	percentage := output.FormatOptional(used, func(n T) string { return fmt.Sprintf("%.0f%%", 100*float64(n)/float64(reserved)) })
	return []string{cmp.Or(output.FormatOptional(used, format), "-") + "/" + format(reserved), cmp.Or(percentage, "-")}
}
