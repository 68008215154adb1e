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
	"github.com/regent-cp/regent/model"
)

func newStatusCommand(c *commandContext) *cobra.Command {
	return newCommand("status", "Show the controllers, the leader, and whatever needs attention", "regent status", func([]string) error {
		status, err := c.api.Status(c.ctx)
		if err != nil {
			return err
		}
		return c.stdout.Print(status, func() { printStatus(c, status) })
	})
}

func printStatus(c *commandContext, status *model.Status) {
	var instances []string
	for _, state := range model.States() {
		if n := status.Instances[state]; n > 0 {
			instances = append(instances, fmt.Sprintf("%d %s", n, state))
		}
	}
	orphans := ""
	if status.Orphans > 0 {
		orphans = strconv.Itoa(status.Orphans) + `; see "regent orphans"`
	}
	c.stdout.PrintFields(
		"Leader", formatLeader(&status.Cluster),
		"Store", fmt.Sprintf("%s, cluster %s, epoch %d, revision %d", status.Store, cmp.Or(status.ID, "unknown"), status.Epoch, status.Revision),
		"Format", formatStoreVersion(&status.Cluster),
		"Instances", cmp.Or(strings.Join(instances, ", "), "none"),
		"Orphans", orphans,
	)
	c.stdout.PrintSection(newControllerTable(status.Controllers))

	locations := output.NewTable("LOCATION", "ENGINE", "STATE", "NOTE")
	for _, l := range status.Locations {
		locations.AddRow(l.Name, string(l.Engine), formatLocationState(&l), formatLocationNote(&l))
	}
	c.stdout.PrintSection(locations)

	printUnhealthyInstances(c, status)

	rollouts := output.NewTable("ROLLOUT", "PROGRESS")
	for _, family := range sortedKeys(status.Rollouts) {
		rollouts.AddRow(family, output.FormatRollout(status.Rollouts[family]))
	}
	c.stdout.PrintSection(rollouts)
	c.stdout.PrintSection(newSourceTable(status.Sources))

	warnings := append(listSourceErrors(status.Sources), status.Problems...)
	if isMissingStandby(&status.Cluster) {
		warnings = append(warnings, "no standby is left, so no controller can take over from "+status.Leader)
	}
	if len(warnings) > 0 {
		c.stdout.PrintRaw("\n")
	}
	for _, warning := range warnings {
		c.stdout.PrintLine(output.Yellow, "Warning: %s", warning)
	}
}

func printUnhealthyInstances(c *commandContext, status *model.Status) {
	t := output.NewTable("INSTANCE", "TENANT", "STATE", "REASON")
	for _, inst := range status.UnhealthyInstances {
		t.AddRow(inst.String(), inst.Tenant, string(inst.State), inst.Reason)
	}
	c.stdout.PrintSection(t.HideColumnIfAll("TENANT", model.DefaultTenant))
	// A 0.1.0 controller lists none.
	listedCount := len(status.UnhealthyInstances)
	if omittedCount := status.Instances[model.StateFailed] + status.Instances[model.StateDegraded] - listedCount; listedCount > 0 && omittedCount > 0 {
		c.stdout.PrintLine(output.Plain, `and %d more; see "regent list --state failed" and "regent list --state degraded"`, omittedCount)
	}
}

// isMissingStandby reports whether the leader is the only live controller on Consul. The embedded store never has a standby.
func isMissingStandby(cluster *model.Cluster) bool {
	return cluster.Store == "consul" && cluster.Leader != "" &&
		!slices.ContainsFunc(cluster.Controllers, func(c model.Controller) bool { return !c.Leader && !c.Silent })
}

// formatStoreVersion returns "" if the controller reports no store format.
func formatStoreVersion(cluster *model.Cluster) string {
	switch {
	case cluster.StoreFormat == 0:
		return ""
	case len(cluster.StoreFormatBlockers) > 0:
		return fmt.Sprintf("%d, until these controllers are upgraded: %s", cluster.StoreFormat, strings.Join(cluster.StoreFormatBlockers, ", "))
	}
	return strconv.Itoa(cluster.StoreFormat)
}

func formatLeader(cluster *model.Cluster) string {
	if cluster.Leader == "" {
		return "none"
	}
	return fmt.Sprintf("%s, since %s (%s)", cluster.Leader, output.FormatTime(cluster.LeaderSince), time.Since(cluster.LeaderSince).Round(time.Second))
}

func newControllerTable(controllers []model.Controller) *output.Table {
	t := output.NewTable("CONTROLLER", "STATE", "VERSION", "HOST", "PID", "API", "STARTED")
	for _, controller := range controllers {
		state := "standby"
		if controller.Silent {
			state = "silent"
		} else if controller.Leader {
			state = "leader"
		}
		t.AddRow(controller.Name, state, controller.Version, controller.Host, strconv.Itoa(controller.PID), controller.API, output.FormatTime(controller.Started))
	}
	return t
}
