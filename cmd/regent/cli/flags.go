package cli

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/cmd/regent/cli/resolve"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/model"
)

// addGlobalFlags adds the shared flags to a top-level client command, and initializes c before it runs.
func addGlobalFlags(c *commandContext, cmd *cobra.Command) {
	formats := []string{output.FormatTable, output.FormatJSON, output.FormatYAML}
	if cmd.Name() == "usage" {
		formats = append(formats, output.FormatCSV)
	}
	flags := cmd.PersistentFlags()
	addChoiceFlag(cmd, flags, &c.format, "output", "o", "format", formats...)
	flags.StringVar(&c.tenant, "tenant", "", "the tenant to act for, as an admin (or REGENT_TENANT)")
	setFlagCompletion(cmd, "tenant", newCompletionFunc(c, completeTenants))
	if cmd.Annotations[annotationOffline] == "" {
		flags.StringVar(&c.address, "addr", "", "controllers' URLs, separated by commas (or REGENT_ADDR)")
		flags.StringVar(&c.tokenFile, "token-file", "", "a file that holds the token (or REGENT_TOKEN_FILE, REGENT_TOKEN)")
		flags.StringVar(&c.caFile, "ca-file", "", "PEM certificates to trust for HTTPS (or REGENT_CA_FILE)")
	}
	cmd.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return c.initialize(cmd, localDiscoveryTimeout) }
	cmd.PersistentPostRunE = func(*cobra.Command, []string) error { return c.stdout.Err() }
}

// addDryRunFlag adds --dry-run.
func addDryRunFlag(c *commandContext, cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "show what would change, and change nothing")
	return cmd
}

// addWaitFlags adds the flags of a command that waits until its change has settled.
func addWaitFlags(c *commandContext, cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&c.noWait, "no-wait", false, "return once the change is saved")
	addTimeoutFlag(c, cmd)
	return addDryRunFlag(c, cmd)
}

func addTimeoutFlag(c *commandContext, cmd *cobra.Command) {
	cmd.Flags().DurationVar(&c.timeout, "timeout", 10*time.Minute, "how long to wait for the change to settle")
}

// addYesFlag adds --yes to a command that asks for confirmation.
func addYesFlag(c *commandContext, cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask first")
	return cmd
}

func addFilterFlags(c *commandContext, cmd *cobra.Command, filter *model.InstanceFilter) {
	cmd.Flags().StringVar(&filter.Location, "location", "", "only those in this location")
	cmd.Flags().StringVar(&filter.Family, "family", "", "only those of this family")
	setFlagCompletion(cmd, "location", newCompletionFunc(c, completeLocations))
	setFlagCompletion(cmd, "family", newCompletionFunc(c, completeFamilies))
}

// checkFilter returns an error if the tenant, location or family of a filter does not exist.
func checkFilter(c *commandContext, filter model.InstanceFilter) (err error) {
	if c.tenant != "" {
		_, err = c.api.Tenant(c.ctx, c.tenant)
	}
	if err == nil && filter.Location != "" {
		_, err = c.api.Location(c.ctx, filter.Location)
	}
	if err == nil && filter.Family != "" {
		_, err = c.api.Family(c.ctx, filter.Family)
	}
	return err
}

// choiceValue is a flag value that must be one of a few words.
type choiceValue struct {
	value      *string
	candidates []string
}

func (v choiceValue) String() string { return *v.value }

func (v choiceValue) Type() string { return "string" }

func (v choiceValue) Set(word string) error {
	if !slices.Contains(v.candidates, word) {
		return errors.New("no such choice" + document.Suggest(word, v.candidates))
	}
	*v.value = word
	return nil
}

func addChoiceFlag[T ~string](cmd *cobra.Command, flags *pflag.FlagSet, value *string, name, short, usage string, candidates ...T) {
	words := make([]string, len(candidates))
	for i, word := range candidates {
		words[i] = string(word)
	}
	flags.VarP(choiceValue{value, words}, name, short, usage+": "+strings.Join(words, ", "))
	setFlagCompletion(cmd, name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

func formatFlagError(cmd *cobra.Command, err error) error {
	hint := ""
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var names []string
		cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, "--"+f.Name) })
		hint = resolve.SuggestNearest("--"+unknown.GetSpecifiedName(), names)
	}
	return newUsageError(cmd, "%v%s", err, hint)
}

// hideBoolFlagValues makes help list --purge, where pflag would list --purge[=true|false].
func hideBoolFlagValues(usage func(*cobra.Command) error) func(*cobra.Command) error {
	return func(cmd *cobra.Command) error {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Value.Type() == "bool" {
				f.Value = struct{ pflag.Value }{f.Value} // Hides the IsBoolFlag method. The flags are already parsed.
			}
		})
		return usage(cmd)
	}
}
