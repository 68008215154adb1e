package cli

import (
	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/api/client"
)

func newRestartCommand(c *commandContext) *cobra.Command {
	return newLifecycleCommand(c, "restart", "Replace an instance's replicas, and make any change that waits", (*client.Client).Restart)
}
