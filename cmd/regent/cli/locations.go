package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/cmd/regent/cli/patch"
	"github.com/regent-cp/regent/model"
)

func newLocationsCommand(c *commandContext) *cobra.Command {
	show := newCommand("show LOCATION", "Show a location's guarantees and nodes", "regent locations show edge", func(args []string) error {
		location, err := c.api.Location(c.ctx, args[0])
		if err != nil {
			return err
		}
		return c.stdout.Print(location, func() { printLocation(c, location) })
	})
	show.Aliases = []string{"get"}
	newPauseCommand := func(verb, short string, value model.Value) *cobra.Command {
		return setCompletion(c, completeLocations, addDryRunFlag(c, newCommand(verb+" LOCATION", short, "regent locations "+verb+" edge", func(args []string) error {
			location, err := c.api.Location(c.ctx, args[0])
			if err != nil {
				return err
			}
			p := patch.Patch{}
			p.Set(value, "locations", location.Name, "paused")
			return editSettings(c, p)
		})))
	}
	return newCollectionCommand("locations", "List the places where things run, with their capacity", "regent locations\nregent locations show edge", func() error {
		locations, err := c.api.Locations(c.ctx)
		if err != nil {
			return err
		}
		return printList(c, locations, "There are no locations.", func(locations []model.Location) *output.Table {
			t := output.NewTable("LOCATION", "ENGINE", "STATE", "NODES", "CPU", "RESERVED", "USED", "MEMORY", "RESERVED", "USED", "NOTE")
			for _, l := range locations {
				row := append([]string{l.Name, string(l.Engine), formatLocationState(&l), strconv.Itoa(len(l.Nodes))}, formatCapacityCells(l.Nodes...)...)
				t.AddRow(append(row, formatLocationNote(&l))...)
			}
			return t
		})
	},
		setCompletion(c, completeLocations, show),
		newPauseCommand("pause", "Make Regent observe a location and change nothing there", model.Value("true")),
		newPauseCommand("resume", "End a location's pause", patch.Null),
	)
}

func formatLocationState(l *model.Location) string {
	if l.Healthy && l.Paused {
		return "paused"
	}
	return formatHealth(l.Healthy)
}

func formatHealth(healthy bool) string {
	if healthy {
		return "healthy"
	}
	return "unhealthy"
}

func formatLocationNote(l *model.Location) string {
	switch {
	case l.Reason != "" || !l.Healthy:
		return l.Reason
	case !l.EnforcesLimits:
		return "limits are not enforced"
	case l.Foreign > 0:
		return output.FormatCount(l.Foreign, "workload") + " of another Regent"
	}
	return ""
}

// formatCapacityCells sums the nodes' CPU, then their memory, each as capacity, reserved and used.
func formatCapacityCells(nodes ...model.Node) []string {
	var sums [3]*model.Resources
	for _, n := range nodes {
		for i, r := range []*model.Resources{&n.Capacity, n.Reserved, n.Used} {
			if r != nil {
				sums[i] = cmp.Or(sums[i], &model.Resources{})
				sums[i].CPU += r.CPU
				sums[i].MemoryMB += r.MemoryMB
			}
		}
	}
	cells := make([]string, 2*len(sums))
	for i, sum := range sums {
		if sum != nil {
			cells[i], cells[len(sums)+i] = output.FormatCores(sum.CPU), output.FormatMiB(sum.MemoryMB)
		}
	}
	return cells
}

func printLocation(c *commandContext, l *model.Location) {
	c.stdout.PrintFields(
		"Location", l.Name,
		"Aliases", strings.Join(l.Aliases, ", "),
		"Engine", string(l.Engine),
		"State", formatLocationState(l),
		"Reason", l.Reason,
		"Isolates tenants", output.FormatBool(l.Isolated),
		"Enforces limits", output.FormatBool(l.EnforcesLimits),
		"Enforces volume size", output.FormatBool(l.EnforcesVolumeSize),
		"Capabilities", strings.Join(mapSlice(l.Capabilities, func(c model.Capability) string { return string(c) }), ", "),
		"Foreign workloads", fmt.Sprint(l.Foreign),
		"Nodes as of", output.FormatTime(l.NodesAt),
	)
	t := output.NewTable("NODE", "STATE", "CPU", "RESERVED", "USED", "MEMORY", "RESERVED", "USED", "NOTE")
	for _, n := range l.Nodes {
		t.AddRow(append(append([]string{n.Name, formatHealth(n.Healthy)}, formatCapacityCells(n)...), n.Reason)...)
	}
	c.stdout.PrintSection(t)
}
