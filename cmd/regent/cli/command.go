package cli

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/model"
)

// newCommand returns a command whose arguments are checked against its use line:
// a word in brackets is optional, and "..." allows more.
func newCommand(use, short, example string, run func(args []string) error) *cobra.Command {
	var required []string
	words := strings.Fields(use)[1:]
	for _, word := range words {
		if !strings.ContainsAny(word, "[]") && word != "..." {
			required = append(required, word)
		}
	}
	return &cobra.Command{
		Use: use, Short: short, Example: "  " + strings.ReplaceAll(example, "\n", "\n  "),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(_ *cobra.Command, args []string) error { return run(args) },
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) < len(required):
				return newUsageError(cmd, "%s is missing", required[len(args)])
			case len(args) <= len(words) || strings.Contains(use, "..."):
				return nil
			case cmd.HasSubCommands() && len(words) == 0:
				var names []string
				for _, sub := range cmd.Commands() {
					names = append(names, sub.Name())
				}
				return newUsageError(cmd, "unknown command %q%s", args[0], document.Suggest(args[0], names))
			}
			// The extra argument is not quoted, since it may be a secret.
			return newUsageError(cmd, "too many arguments")
		},
	}
}

// newCollectionCommand returns a command that runs list, both by itself and as its "list" subcommand.
func newCollectionCommand(name, short, example string, list func() error, others ...*cobra.Command) *cobra.Command {
	run := func([]string) error { return list() }
	cmd := newCommand(name, short, example, run)
	sub := newCommand("list", "List "+name, "regent "+name+" list", run)
	sub.Aliases = []string{"ls"}
	cmd.AddCommand(sub)
	cmd.AddCommand(others...)
	return cmd
}

// newInstanceCommand returns a command whose first argument names an existing instance.
func newInstanceCommand(c *commandContext, use, short, example string, run func(ref model.Ref, rest []string) error) *cobra.Command {
	cmd := newCommand(use, short, example, func(args []string) error {
		ref, err := c.resolver.ResolveInstance(c.ctx, args[0])
		if err == nil {
			err = run(ref, args[1:])
		}
		if model.CodeOf(err) == model.CodeNotFound {
			return c.resolver.AddSuggestion(c.ctx, args[0], err)
		}
		return err
	})
	cmd.ValidArgsFunction = newCompletionFunc(c, completeInstances)
	return cmd
}

// newLifecycleCommand returns a command that calls send for an instance, and waits until it has settled.
func newLifecycleCommand(c *commandContext, verb, short string,
	send func(*client.Client, context.Context, model.Ref, client.WriteOptions) (*client.InstanceResult, error),
) *cobra.Command {
	return addWaitFlags(c, newInstanceCommand(c, verb+" INSTANCE", short, "regent "+verb+" cache", func(ref model.Ref, _ []string) error {
		return writeInstance(c, func(o client.WriteOptions) (*client.InstanceResult, error) { return send(c.api, c.ctx, ref, o) })
	}))
}

func mapSlice[T, U any](items []T, convert func(T) U) []U {
	all := make([]U, len(items))
	for i, item := range items {
		all[i] = convert(item)
	}
	return all
}

func sortedKeys[K ~string, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
