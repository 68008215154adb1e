package cli

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/cmd/regent/cli/resolve"
	"github.com/regent-cp/regent/model"
)

func newVolumesCommand(c *commandContext) *cobra.Command {
	deleteCommand := newCommand("delete ID", "Destroy the data of a released volume", "regent volumes delete 3fa1c09be2d47a65-data", func(args []string) error {
		volumes, err := c.api.Volumes(c.ctx)
		if err != nil {
			return err
		}
		// Match only by ID, since another tenant may have a volume of the same name.
		getID := func(v model.ListedVolume) string { return v.ID }
		v, err := resolve.FindByIDOrName(volumes, "volume with the id", args[0], getID, getID)
		if err != nil {
			return err
		}
		result, err := deleteWithConfirmation(c, fmt.Sprintf("Destroy the data in volume %s of %s?", v.Volume, output.FormatRef(v.Ref)),
			func(volume *model.ListedVolume) uint64 { return volume.Revision },
			func(o client.WriteOptions) (*client.Result[model.ListedVolume], error) {
				return c.api.DeleteVolume(c.ctx, v.ID, o)
			})
		if err != nil {
			return err
		}
		return waitForDeletion(c, "volume "+v.ID, result, func() (bool, error) {
			volumes, err := c.api.Volumes(c.ctx)
			return !slices.Contains(mapSlice(volumes, getID), v.ID), err
		})
	})
	setCompletion(c, func(*commandContext, []string, string) []string {
		volumes, _ := c.api.Volumes(c.ctx)
		volumes = slices.DeleteFunc(volumes, func(v model.ListedVolume) bool { return v.State != model.VolumeReleased })
		return mapSlice(volumes, func(v model.ListedVolume) string { return v.ID + "\t" + output.FormatRef(v.Ref) })
	}, deleteCommand)
	return newCollectionCommand("volumes", "List volumes, and destroy released ones", "regent volumes", func() error {
		volumes, err := c.api.Volumes(c.ctx)
		if err != nil {
			return err
		}
		return printList(c, volumes, "There are no volumes.", func(volumes []model.ListedVolume) *output.Table {
			t := output.NewTable("ID", "TENANT", "INSTANCE", "VOLUME", "CLASS", "SIZE", "COPIES", "STATE", "RELEASED")
			for _, v := range volumes {
				t.AddRow(v.ID, v.Tenant, v.String(), v.Volume, string(v.Class), output.FormatVolumeSize(v), strconv.Itoa(v.Copies), string(v.State), output.FormatTime(v.ReleasedAt))
			}
			return t.HideColumnIfAll("TENANT", model.DefaultTenant)
		})
	}, addYesFlag(c, addWaitFlags(c, deleteCommand)))
}
