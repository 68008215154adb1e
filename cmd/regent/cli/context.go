package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/cmd/regent/cli/local"
	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/cmd/regent/cli/prompt"
	"github.com/regent-cp/regent/cmd/regent/cli/resolve"
	"github.com/regent-cp/regent/cmd/regent/cli/wait"
)

const (
	// annotationOffline marks a command that needs no controller.
	annotationOffline = "offline"
	// annotationHelpOnly marks a command that only prints help. Its subcommands need a controller.
	annotationHelpOnly = "only-help"
	// annotationDiffStatus marks a command whose exit status 1 means a difference, so that an error exits with 2.
	annotationDiffStatus = "comparing"
)

// localDiscoveryTimeout is how long a command waits for a local controller to register.
const localDiscoveryTimeout = 2 * time.Second

// gcPercent suits a command, which retains most of what it reads and then exits. It
// reduces the CPU time of the "regent validate" and "regent list" rows of TestBench in test/bench.
const gcPercent = 400

// commandContext holds the flags, streams and clients of one run of a client command.
type commandContext struct {
	// Flags of every client command.
	address, tokenFile, caFile, tenant, format string
	// Flags of the commands that change something.
	dryRun, noWait, yes bool
	timeout             time.Duration

	ctx            context.Context
	stdout, stderr *output.Printer
	prompter       *prompt.Prompter
	// api and resolver are nil for a command that needs no controller.
	api      *client.Client
	resolver *resolve.Resolver
}

// initialize sets the fields that are not flags. It waits up to discoveryTimeout for a local controller.
func (c *commandContext) initialize(cmd *cobra.Command, discoveryTimeout time.Duration) error {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	c.ctx = cmd.Context()
	c.stdout, c.stderr = output.NewPrinter(cmd.OutOrStdout()), output.NewPrinter(cmd.ErrOrStderr())
	c.stdout.Format = c.format
	c.prompter = &prompt.Prompter{Stdin: cmd.InOrStdin(), Stderr: c.stderr, SkipConfirmation: c.yes || c.dryRun}
	c.tenant = cmp.Or(c.tenant, os.Getenv("REGENT_TENANT"))
	if cmd.Annotations[annotationOffline]+cmd.Annotations[annotationHelpOnly] != "" {
		return nil
	}
	addresses, token, err := c.loadCredentials(discoveryTimeout)
	if err == nil {
		c.api, err = client.New(client.Config{
			Addresses: addresses, Token: token, Tenant: c.tenant, CAFile: cmp.Or(c.caFile, os.Getenv("REGENT_CA_FILE")),
		})
		c.resolver = &resolve.Resolver{API: c.api, Tenant: c.tenant}
	}
	return err
}

// loadCredentials takes the address or token that the user has not set from a local
// controller. That controller's admin token is never sent to any other address.
func (c *commandContext) loadCredentials(discoveryTimeout time.Duration) (addresses []string, token string, err error) {
	addresses = strings.FieldsFunc(cmp.Or(c.address, os.Getenv("REGENT_ADDR")), func(r rune) bool { return r == ',' || r == ' ' })
	token, tokenFile := os.Getenv("REGENT_TOKEN"), c.tokenFile
	if token == "" {
		tokenFile = cmp.Or(tokenFile, os.Getenv("REGENT_TOKEN_FILE"))
	}
	if len(addresses) == 0 || token == "" && tokenFile == "" {
		controller, err := local.Find(addresses, discoveryTimeout)
		if err != nil {
			return nil, "", err
		}
		addresses = []string{controller.Address}
		if token == "" {
			tokenFile = cmp.Or(tokenFile, controller.TokenFile)
		}
	}
	if tokenFile != "" {
		content, err := os.ReadFile(tokenFile)
		if err != nil {
			return nil, "", fmt.Errorf("reading the token file: %w", err)
		}
		token = string(content)
	}
	return addresses, token, nil
}

func (c *commandContext) getWriteOptions() client.WriteOptions {
	return client.WriteOptions{DryRun: c.dryRun}
}

// newWaiter returns a Waiter whose --timeout starts now.
func (c *commandContext) newWaiter() *wait.Waiter { return wait.New(c.api, c.stderr, c.timeout) }
