package cli

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/model"
)

func newDeleteCommand(c *commandContext) *cobra.Command {
	var purge bool
	cmd := newInstanceCommand(c, "delete INSTANCE", "Delete an instance, keeping its volumes unless told to purge them",
		"regent delete cache\nregent delete edge/redis/cache --purge --yes",
		func(ref model.Ref, _ []string) error {
			question := "Delete %s? Its volumes are kept."
			if purge {
				question = "Delete %s and destroy its data?"
			}
			ref.Tenant = cmp.Or(ref.Tenant, c.tenant)
			result, err := deleteWithConfirmation(c, fmt.Sprintf(question, output.FormatRef(ref)),
				func(inst *model.Instance) uint64 { return inst.Revision },
				func(o client.WriteOptions) (*client.InstanceResult, error) {
					return c.api.DeleteInstance(c.ctx, ref, purge, o)
				})
			if err != nil {
				return err
			}
			inst := result.Document
			name := output.FormatRef(inst.Ref())
			switch {
			case c.dryRun:
				return printWriteResult(c, name, result)
			case c.noWait:
				return c.stdout.Print(inst, func() { c.stdout.PrintLine(output.Plain, "%s is being deleted", name) })
			}
			if err := waitForInstanceDeletion(c, inst); err != nil {
				return err
			}
			inst.Status = nil
			return c.stdout.Print(inst, func() { c.stdout.PrintLine(output.Plain, "%s deleted", name) })
		})
	cmd.Aliases, cmd.SuggestFor = []string{"rm"}, []string{"remove", "destroy"}
	cmd.Flags().BoolVar(&purge, "purge", false, "also destroy the data in its volumes")
	return addYesFlag(c, addWaitFlags(c, cmd))
}

// waitForInstanceDeletion waits until inst is gone. If it has no ID, it was
// already gone, and the wait is for the purge of its released volumes.
func waitForInstanceDeletion(c *commandContext, inst *model.Instance) error {
	if inst.ID == "" {
		isPurging := func(v model.ListedVolume) bool { return v.Ref == inst.Ref() && v.State == model.VolumePurging }
		return c.newWaiter().Poll(c.ctx, func() (bool, string, error) {
			volumes, err := c.api.Volumes(c.ctx)
			return !slices.ContainsFunc(volumes, isPurging), "the volumes of " + output.FormatRef(inst.Ref()) + " are being deleted", err
		})
	}
	// Another instance may take the name as soon as this one is deleted.
	isReplaced := func(current *model.Instance) bool { return current.ID != inst.ID }
	if _, err := c.newWaiter().WaitForInstance(c.ctx, inst, isReplaced); model.CodeOf(err) != model.CodeNotFound {
		return err
	}
	return nil
}
