package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/app"
	"github.com/regent-cp/regent/app/config"
	"github.com/regent-cp/regent/cmd/regent/cli"
)

func newInitCommand() *cobra.Command {
	var in app.Installation
	var hosts []string
	cmd := &cobra.Command{
		Use:     "init [DIR]",
		GroupID: cli.GroupServers,
		Short:   "Write a highly available config with fresh keys",
		Long: `Write the configs of controllers on Consul and of their hosts, with fresh
tokens and a secrets key, into DIR or the current directory. No file is overwritten.`,
		Example: `  regent init
  regent init ha --consul 127.0.0.1:8500 --host edge=edge-1.example.com:7722`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := append(args, ".")[0]
			for _, h := range hosts {
				name, address, ok := strings.Cut(h, "=")
				if !ok {
					return fmt.Errorf("--host: expected NAME=HOST:PORT, found %q", h)
				}
				in.Hosts = append(in.Hosts, app.InitHost{Name: name, Address: address})
			}
			files, err := app.Init(dir, in)
			if err != nil {
				return err
			}
			out := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
			fmt.Fprintln(out, "Wrote:")
			for _, f := range files {
				fmt.Fprintf(out, "  %s\t%s\n", filepath.Join(dir, f.Name), f.Purpose)
			}
			fmt.Fprintln(out, "\nWith Consul running, start each host and three controllers:")
			for _, h := range in.Hosts {
				fmt.Fprintf(out, "  regent host --config %s", filepath.Join(dir, "host-"+h.Name+".yaml"))
				if !h.Local() {
					fmt.Fprint(out, "\t# after adding the TLS files that the configs name")
				}
				fmt.Fprintln(out)
			}
			fmt.Fprintf(out, "  regent serve --config %s\n", filepath.Join(dir, "regent.yaml"))
			return out.Flush()
		},
	}
	cmd.Flags().StringVar(&in.Consul, "consul", "127.0.0.1:8500", "the `ADDR` of each controller's Consul agent")
	cmd.Flags().StringArrayVar(&hosts, "host", []string{"local=" + config.DefaultHostListen}, "a host location, as `NAME=HOST:PORT`; repeat for more")
	return cmd
}
