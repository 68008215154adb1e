package cli

import (
	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/cmd/regent/cli/patch"
	"github.com/regent-cp/regent/model"
)

func newSettingsCommand(c *commandContext) *cobra.Command {
	newEditCommand := func(use, short, example string, parse func([]string) (patch.Patch, error)) *cobra.Command {
		return addDryRunFlag(c, newCommand(use, short, example, func(args []string) error {
			p, err := parse(args)
			if err != nil {
				return err
			}
			return editSettings(c, p)
		}))
	}
	reset := newCommand("reset", "Remove every live setting, locations' values included", "regent settings reset", func([]string) error {
		result, err := deleteWithConfirmation(c, "Remove every live setting, and the values that templates see?",
			func(settings *model.Settings) uint64 { return settings.Revision },
			func(o client.WriteOptions) (*client.Result[model.Settings], error) {
				return c.api.DeleteSettings(c.ctx, o)
			})
		if err != nil {
			return err
		}
		return printWriteResult(c, "settings", result)
	})
	cmd := newCommand("settings", "Show and change the live settings, which overlay the config", "regent settings\nregent settings set log_level=debug",
		func([]string) error {
			settings, err := c.api.Settings(c.ctx)
			if err != nil {
				return err
			}
			return c.stdout.Encode(settings)
		})
	cmd.AddCommand(
		newEditCommand("set FIELD=VALUE ...", "Change live settings", "regent settings set log_level=debug locations.edge.values.zone=eu-1", patch.ParseAssignments),
		newEditCommand("unset FIELD ...", "Return settings to the config's defaults", "regent settings unset log_level", patch.ParseRemovals[model.Settings]),
		addYesFlag(c, addDryRunFlag(c, reset)),
	)
	return cmd
}

func editSettings(c *commandContext, p patch.Patch) error {
	return editDocument(c, "settings", p, func() (*model.Settings, uint64, error) {
		settings, err := c.api.Settings(c.ctx)
		if err != nil {
			return nil, 0, err
		}
		return settings, settings.Revision, nil
	}, func(settings *model.Settings, o client.WriteOptions) (*client.Result[model.Settings], error) {
		return c.api.PutSettings(c.ctx, settings, o)
	})
}
