package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/cmd/regent/cli/resolve"
	"github.com/regent-cp/regent/model"
)

// completionTimeout keeps a shell from blocking on an unavailable controller.
const completionTimeout = 2 * time.Second

// completer returns the candidates for the word being typed, each with an optional
// description after a tab. It returns none if an API request fails.
type completer func(c *commandContext, args []string, typed string) []string

func newCompletionFunc(c *commandContext, candidates completer) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (offered []string, directive cobra.ShellCompDirective) {
		directive = cobra.ShellCompDirectiveNoFileComp
		if c.initialize(cmd, 0) != nil || c.api == nil {
			return nil, directive
		}
		var cancel context.CancelFunc
		c.ctx, cancel = context.WithTimeout(c.ctx, completionTimeout)
		defer cancel()
		for _, candidate := range candidates(c, args, typed) {
			word, _, _ := strings.Cut(candidate, "\t")
			if !strings.HasPrefix(word, typed) {
				continue
			}
			offered = append(offered, output.Escape(output.FirstLine(candidate), "\t"))
			if strings.HasSuffix(word, "/") || strings.HasSuffix(word, "=") {
				directive |= cobra.ShellCompDirectiveNoSpace
			}
		}
		return offered, directive
	}
}

// setCompletion makes cmd complete its first argument.
func setCompletion(c *commandContext, candidates completer, cmd *cobra.Command) *cobra.Command {
	cmd.ValidArgsFunction = newCompletionFunc(c, func(c *commandContext, args []string, typed string) []string {
		if len(args) > 0 {
			return nil
		}
		return candidates(c, nil, typed)
	})
	return cmd
}

func setFlagCompletion(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(flag, complete) // Fails only for a flag that was never defined.
}

func completeLocations(c *commandContext, _ []string, _ string) []string {
	locations, _ := c.api.Locations(c.ctx)
	return mapSlice(locations, func(l model.Location) string { return l.Name + "\t" + string(l.Engine) })
}

func completeFamilies(c *commandContext, _ []string, _ string) []string {
	families, _ := c.api.Families(c.ctx)
	return mapSlice(families, func(f model.Family) string { return f.Name + "\t" + f.Description })
}

func completeTenants(c *commandContext, _ []string, _ string) []string {
	tenants, _ := c.api.Tenants(c.ctx)
	return mapSlice(tenants, func(t model.Tenant) string { return t.Name })
}

// completeInstances returns full names, or unique short names where the full name does not start with typed.
func completeInstances(c *commandContext, args []string, typed string) (candidates []string) {
	if len(args) > 0 {
		return nil
	}
	all, _ := c.api.Instances(c.ctx, model.InstanceFilter{})
	own, _, _ := c.resolver.SplitByTenant(c.ctx, all)
	uses := map[string]int{}
	for _, inst := range own {
		uses[inst.Name]++
	}
	for _, inst := range own {
		name := inst.Ref().String()
		if !strings.HasPrefix(name, typed) && uses[inst.Name] == 1 {
			name = inst.Name
		}
		candidates = append(candidates, name+"\t"+string(inst.Status.State))
	}
	return candidates
}

// completeCreateArguments completes a location, then a family, then that family's options.
func completeCreateArguments(c *commandContext, args []string, typed string) []string {
	if len(args) > 0 {
		ref, _ := resolve.ParseRef(args[0])
		return completeOptions(c, ref.Family, args[1:], typed)
	}
	location, _, hasLocation := strings.Cut(typed, "/")
	if !hasLocation {
		return mapSlice(completeLocations(c, nil, ""), func(l string) string { return strings.Replace(l, "\t", "/\t", 1) })
	}
	return mapSlice(completeFamilies(c, nil, ""), func(f string) string { return location + "/" + strings.Replace(f, "\t", "/\t", 1) })
}

// completeAfterInstance completes an instance as the first argument, and later arguments with next.
func completeAfterInstance(c *commandContext, next func(ref model.Ref, given []string, typed string) []string) cobra.CompletionFunc {
	return newCompletionFunc(c, func(c *commandContext, args []string, typed string) []string {
		if len(args) == 0 {
			return completeInstances(c, nil, typed)
		}
		ref, err := c.resolver.ResolveInstance(c.ctx, args[0])
		if err != nil {
			return nil
		}
		return next(ref, args[1:], typed)
	})
}

// completeFamilyKeys completes an instance, then the keys of one section of its family.
func completeFamilyKeys[V any](c *commandContext, section func(*model.Family) map[string]V) cobra.CompletionFunc {
	return completeAfterInstance(c, func(ref model.Ref, _ []string, _ string) []string {
		family, err := c.api.Family(c.ctx, ref.Family)
		if err != nil {
			return nil
		}
		return sortedKeys(section(family))
	})
}

// completeOptions returns the options not yet given, or the allowed values of the one being typed.
func completeOptions(c *commandContext, familyName string, given []string, typed string) (candidates []string) {
	family, err := c.api.Family(c.ctx, familyName)
	if err != nil {
		return nil
	}
	if name, _, hasValue := strings.Cut(typed, "="); hasValue {
		schema := decodeOptionSchema(family, name)
		if schema.Type == "boolean" {
			return []string{name + "=true", name + "=false"}
		}
		return mapSlice(schema.Enum, func(v model.Value) string { return name + "=" + output.FormatValue(v) })
	}
	for _, name := range sortedKeys(family.Options) {
		if !slices.ContainsFunc(given, func(arg string) bool { return strings.HasPrefix(arg, name+"=") }) {
			candidates = append(candidates, name+"=\t"+decodeOptionSchema(family, name).Description)
		}
	}
	return candidates
}
