package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/model"
)

func newSecretsCommand(c *commandContext) *cobra.Command {
	show := newInstanceCommand(c, "show INSTANCE [SECRET]", "Print an instance's secrets, or the bare value of one",
		"regent secrets show cache\nregent secrets show cache password",
		func(ref model.Ref, rest []string) error {
			values, err := c.api.Secrets(c.ctx, ref)
			if err != nil {
				return err
			}
			if inst, err := c.api.Instance(c.ctx, ref); err == nil && inst.Status.Pending != "" && len(values) > 0 {
				c.stderr.PrintLine(output.Yellow, "These are the latest values. Replicas may still use earlier ones: %s", output.FirstLine(inst.Status.PendingReason))
			}
			return printNamedValues(c, ref, "secret", values, rest)
		})
	show.Aliases = []string{"get"}

	var path string
	set := newInstanceCommand(c, "set INSTANCE SECRET", "Set a secret from a prompt, standard input or a file",
		"regent secrets set cache password\nregent secrets set cache password --from-file password.txt",
		func(ref model.Ref, rest []string) error {
			if strings.Contains(rest[0], "=") {
				return errors.New("a secret's value is never an argument, which other users can see: use the prompt, standard input or --from-file")
			}
			value, err := c.prompter.ReadSecret(c.ctx, rest[0], path)
			if err != nil {
				return err
			}
			return writeInstance(c, func(o client.WriteOptions) (*client.InstanceResult, error) {
				return c.api.PutSecrets(c.ctx, ref, map[string]string{rest[0]: value}, o)
			})
		})
	set.Flags().StringVar(&path, "from-file", "-", "the `file` that holds the value; - is standard input")

	rotate := newInstanceCommand(c, "rotate INSTANCE [SECRET ...]", "Generate the named secrets anew, or all generated ones",
		"regent secrets rotate cache",
		func(ref model.Ref, selected []string) error {
			return writeInstance(c, func(o client.WriteOptions) (*client.InstanceResult, error) {
				return c.api.RotateSecrets(c.ctx, ref, selected, o)
			})
		})

	var cmd *cobra.Command
	cmd = newCommand("secrets", "Show, set and rotate an instance's secrets", "regent secrets show cache\nregent secrets rotate cache",
		func([]string) error { return cmd.Help() })
	cmd.AddCommand(show, addWaitFlags(c, set), addWaitFlags(c, rotate))
	cmd.Annotations = map[string]string{annotationHelpOnly: "true"}
	for _, sub := range cmd.Commands() {
		sub.ValidArgsFunction = completeFamilyKeys(c, func(f *model.Family) map[string]model.SecretSpec { return f.Secrets })
	}
	return cmd
}
