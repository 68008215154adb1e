package cli

import (
	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/api/client"
)

func newStartCommand(c *commandContext) *cobra.Command {
	return newLifecycleCommand(c, "start", "Start a stopped or suspended instance", (*client.Client).Start)
}
