package main

import (
	"bufio"
	"cmp"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/app"
	"github.com/regent-cp/regent/app/config"
	"github.com/regent-cp/regent/cmd/regent/cli"
	"github.com/regent-cp/regent/cmd/regent/cli/local"
	"github.com/regent-cp/regent/internal/document"
)

const checkFlagUsage = "check the config, print it with its defaults, and exit"

func newServeCommand() *cobra.Command {
	flags := config.ControllerFlags{DefaultDataDir: getStatePath("")}
	var check, newCluster bool
	cmd := &cobra.Command{
		Use:     "serve",
		GroupID: cli.GroupServers,
		Short:   "Run a controller",
		Long: `Run a controller: the API, the console and, while it leads, the agents.

With no config it uses the embedded store and runs instances on this machine,
in a location named local. Client commands of the same user find it by
themselves. SIGHUP reloads the locations. SIGTERM and SIGINT stop the
controller and leave instances running.`,
		Example: `  regent serve
  regent serve --config /etc/regent/regent.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if check {
				return printConfig(cmd, flags.Load)
			}
			return app.Serve(cmd.Context(), app.Options{Flags: flags, Version: getVersion(), NewCluster: newCluster, Announce: registerLocalController})
		},
	}
	f := cmd.Flags()
	f.StringVar(&flags.ConfigFile, "config", "", "read the config from `FILE`")
	f.StringVar(&flags.Name, "name", "", "this controller's `NAME` (default: the host name)")
	f.StringVar(&flags.DataDir, "data-dir", "", "keep data in `DIR` (default ~/.local/state/regent)")
	f.StringVar(&flags.Listen, "listen", "", "serve the API on `ADDR` (default "+config.DefaultAPIListen+")")
	f.StringVar(&flags.MonitoringListen, "monitoring-listen", "", "serve health and metrics on `ADDR` (default "+config.DefaultMonitoringListen+")")
	f.BoolVar(&newCluster, "new-cluster", false, "if the store is missing or empty, start a new cluster although an earlier one existed")
	f.BoolVar(&check, "check", false, checkFlagUsage)
	return cmd
}

func registerLocalController(url, tokenFile string) (func(), error) {
	return local.Register(local.Controller{Address: url, TokenFile: tokenFile})
}

func printConfig[C any](cmd *cobra.Command, load func() (*C, error)) error {
	config, err := load()
	if err != nil {
		return err
	}
	out := bufio.NewWriter(cmd.OutOrStdout())
	return cmp.Or(document.WriteYAML(out, config), out.Flush())
}

// getStatePath returns the path of name in this user's state directory, or "" if there is no home directory.
func getStatePath(name string) string {
	dir, err := local.GetStateDirectory()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, name)
}
