package cli

import (
	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
)

func newWhoAmICommand(c *commandContext) *cobra.Command {
	return newCommand("whoami", "Show the name, role and tenant of the token in use", "regent whoami", func([]string) error {
		identity, err := c.api.WhoAmI(c.ctx)
		if err != nil {
			return err
		}
		return c.stdout.Print(identity, func() {
			c.stdout.PrintFields("Name", identity.Name, "Role", string(identity.Role), "Tenant", identity.Tenant, "Expires", output.FormatTime(identity.Expires))
		})
	})
}
