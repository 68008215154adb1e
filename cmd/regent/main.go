// Regent runs anything as a service on hosts, Nomad and Kubernetes.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli"
)

func main() { os.Exit(cli.Run(newRootCommand())) }

func newRootCommand() *cobra.Command {
	cmd := cli.NewRootCommand()
	cmd.Version = getVersion()
	cmd.AddCommand(newServeCommand(), newHostCommand(), newInitCommand(), newVersionCommand(), newHelloCommand(), newProbeCommand())
	return cmd
}
