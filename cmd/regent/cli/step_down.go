package cli

import (
	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/model"
)

func newStepDownCommand(c *commandContext) *cobra.Command {
	cmd := newCommand("step-down", "End the leader's term, and wait for the next leader", "regent step-down", func([]string) error {
		before, err := c.api.Status(c.ctx)
		if err != nil {
			return err
		}
		if err := c.api.StepDown(c.ctx); err != nil {
			return err
		}
		if c.noWait {
			return c.stdout.Print(before.Cluster, func() { c.stdout.PrintLine(output.Plain, "%s is stepping down", before.Leader) })
		}
		var now *model.Status
		if err := c.newWaiter().Poll(c.ctx, func() (done bool, progress string, err error) {
			now, err = c.api.Status(c.ctx)
			return err == nil && now.Leader != "" && now.Epoch > before.Epoch, "waiting for the next leader", err
		}); err != nil {
			return err
		}
		return c.stdout.Print(now.Cluster, func() { c.stdout.PrintLine(output.Plain, "%s stepped down, and %s leads", before.Leader, now.Leader) })
	})
	cmd.Flags().BoolVar(&c.noWait, "no-wait", false, "do not wait for the next leader")
	addTimeoutFlag(c, cmd)
	return cmd
}
