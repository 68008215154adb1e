package main

import (
	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/app"
	"github.com/regent-cp/regent/app/config"
	"github.com/regent-cp/regent/cmd/regent/cli"
)

func newHostCommand() *cobra.Command {
	flags := config.HostFlags{DefaultDataDir: getStatePath("host")}
	var check bool
	cmd := &cobra.Command{
		Use:     "host",
		GroupID: cli.GroupServers,
		Short:   "Make this machine a location",
		Long: `Run workloads on this machine for the controllers that have its token.

It restarts them by itself, also after a reboot with no controller in reach.
As root it gives each instance a uid of its own. SIGTERM and SIGINT stop the
daemon and leave instances running.`,
		Example: `  regent host --token-file host.token
  regent host --config /etc/regent/host.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if check {
				return printConfig(cmd, flags.Load)
			}
			return app.ServeHost(cmd.Context(), flags, getVersion())
		},
	}
	f := cmd.Flags()
	f.StringVar(&flags.ConfigFile, "config", "", "read the config from `FILE`")
	f.StringVar(&flags.DataDir, "data-dir", "", "keep workloads and volumes in `DIR` (default ~/.local/state/regent/host)")
	f.StringVar(&flags.TokenFile, "token-file", "", "read the controllers' token from `FILE` (required)")
	f.StringVar(&flags.Listen, "listen", "", "serve controllers on `ADDR` (default "+config.DefaultHostListen+")")
	f.BoolVar(&check, "check", false, checkFlagUsage)
	return cmd
}
