// Package cli implements the commands that call a running Regent, each in a file
// named after it. Results go to standard output; progress, prompts and errors
// go to standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
)

// GroupServers is the help group for the commands that run or set up a server.
const GroupServers = "servers"

// Exit statuses other than 0 and, for an ordinary failure, 1.
const (
	exitUsageError  = 2
	exitInterrupted = 130
)

// exitError is an error with its own exit status. If the error is nil, nothing is printed.
type exitError struct {
	error
	status int
}

func (e *exitError) Unwrap() error { return e.error }

// NewRootCommand returns the regent command with every client command under it.
func NewRootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "regent",
		Short: "Run anything as a service on hosts, Nomad and Kubernetes",
		Long: `Regent runs anything as a service on hosts, Nomad and Kubernetes.

Client commands talk to the controllers listed in REGENT_ADDR, with the token in
REGENT_TOKEN. With neither set they find your own "regent serve" on this machine.`,
		Example: `  regent serve &
  regent create local/hello/web
  regent list`,
		SilenceErrors:              true,
		SilenceUsage:               true,
		SuggestionsMinimumDistance: 2,
	}
	root.SetFlagErrorFunc(formatFlagError)
	root.SetUsageFunc(hideBoolFlagValues(root.UsageFunc()))
	c := &commandContext{}
	for _, group := range []struct {
		id, title string
		commands  []*cobra.Command
	}{
		{"change", "Change instances:", []*cobra.Command{
			newCreateCommand(c), newSetCommand(c), newUnsetCommand(c), newStartCommand(c), newStopCommand(c), newRestartCommand(c), newRollbackCommand(c), newDeleteCommand(c), newSecretsCommand(c),
		}},
		{"inspect", "Look at instances:", []*cobra.Command{
			newListCommand(c), newGetCommand(c), newConnectCommand(c), newLogsCommand(c), newEventsCommand(c), newHistoryCommand(c), newTopCommand(c), newProfileCommand(c), newUsageCommand(c),
		}},
		{"documents", "Work with files:", []*cobra.Command{newApplyCommand(c), newDiffCommand(c), newValidateCommand(c), newExportCommand(c)}},
		{"platform", "Run the platform:", []*cobra.Command{
			newStatusCommand(c), newFamiliesCommand(c), newLocationsCommand(c), newVolumesCommand(c), newOrphansCommand(c), newTenantsCommand(c), newTokensCommand(c), newWhoAmICommand(c),
			newSettingsCommand(c), newSourcesCommand(c), newStepDownCommand(c), newBackupCommand(c), newRestoreCommand(c),
		}},
	} {
		root.AddGroup(&cobra.Group{ID: group.id, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.id
			addGlobalFlags(c, cmd)
			root.AddCommand(cmd)
		}
	}
	root.AddGroup(&cobra.Group{ID: GroupServers, Title: "Servers:"})
	return root
}

// Run executes root and returns the exit status. The first SIGINT or SIGTERM
// cancels the command's context, and a second one terminates the process.
func Run(root *cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	cmd, err := root.ExecuteContextC(ctx)
	status := 1
	// The root command has no action, so its only error is an unknown command.
	if cmd == root || cmd.Annotations[annotationDiffStatus] != "" {
		status = exitUsageError
	}
	if exit, ok := errors.AsType[*exitError](err); ok {
		err, status = exit.error, exit.status
	} else if err == nil {
		return 0
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return exitInterrupted
	}
	if err != nil {
		output.NewPrinter(root.ErrOrStderr()).PrintLine(output.Red, "Error: %v", err)
	}
	return status
}

func newUsageError(cmd *cobra.Command, format string, args ...any) error {
	err := fmt.Errorf("%s\nUsage: %s\nSee %q", fmt.Sprintf(format, args...), cmd.UseLine(), cmd.CommandPath()+" --help")
	return &exitError{err, exitUsageError}
}

// ignoreInterrupt makes Ctrl-C the successful end of a command that runs until interrupted.
func ignoreInterrupt(err error) error {
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}
