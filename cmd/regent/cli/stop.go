package cli

import (
	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/api/client"
)

func newStopCommand(c *commandContext) *cobra.Command {
	return newLifecycleCommand(c, "stop", "Stop an instance, which keeps its data", (*client.Client).Stop)
}
