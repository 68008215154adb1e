package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/cmd/regent/cli/resolve"
	"github.com/regent-cp/regent/model"
)

func newOrphansCommand(c *commandContext) *cobra.Command {
	getID := func(o model.Orphan) string { return o.ID }
	deleteCommand := newCommand("delete ID", "Stop and remove an orphan's workload", "regent orphans delete 9f2c41d07be35a18", func(args []string) error {
		orphans, err := c.api.Orphans(c.ctx)
		if err != nil {
			return err
		}
		o, err := resolve.FindByIDOrName(orphans, "orphan with the id", args[0], getID, getID)
		if err != nil {
			return err
		}
		if err := c.prompter.Confirm(c.ctx, "Stop and remove the orphan %s?", output.FormatRef(o.Ref)); err != nil {
			return err
		}
		result, err := c.api.DeleteOrphan(c.ctx, o.ID, c.getWriteOptions())
		if err != nil {
			return err
		}
		return waitForDeletion(c, "orphan "+o.ID, result, func() (bool, error) {
			orphans, err := c.api.Orphans(c.ctx)
			return !slices.Contains(mapSlice(orphans, getID), o.ID), err
		})
	})
	setCompletion(c, func(*commandContext, []string, string) []string {
		orphans, _ := c.api.Orphans(c.ctx)
		return mapSlice(orphans, func(o model.Orphan) string { return o.ID + "\t" + output.FormatRef(o.Ref) })
	}, deleteCommand)
	cmd := newCollectionCommand("orphans", "List workloads that run with no instance in the store", "regent orphans", func() error {
		orphans, err := c.api.Orphans(c.ctx)
		if err != nil {
			return err
		}
		return printList(c, orphans, "There are no orphans.", func(orphans []model.Orphan) *output.Table {
			t := output.NewTable("ID", "TENANT", "INSTANCE", "SINCE")
			for _, o := range orphans {
				t.AddRow(o.ID, o.Tenant, o.String(), output.FormatTime(o.Since))
			}
			return t
		})
	}, addYesFlag(c, addWaitFlags(c, deleteCommand)))
	cmd.Long = cmd.Short + ", as after a restore.\n\nCreating the instance again adopts its orphan."
	return cmd
}
