package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/patch"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/model"
)

func newUnsetCommand(c *commandContext) *cobra.Command {
	var labels, ports, secrets []string
	var idleTimeout bool
	cmd := newInstanceCommand(c, "unset INSTANCE [OPTION ...]", "Return options to their defaults, or remove labels and pins",
		"regent unset cache memory_mb\nregent unset cache --label team --port redis",
		func(ref model.Ref, options []string) error {
			p := patch.Patch{}
			for _, name := range options {
				if err := checkOptionExists(c, ref, splitOptionPath(name)[1]); err != nil {
					return err
				}
				p.Set(patch.Null, splitOptionPath(name)...)
			}
			for section, keys := range map[string][]string{"labels": labels, "ports": ports, "secrets": secrets} {
				for _, key := range keys {
					p.Set(patch.Null, section, key)
				}
			}
			if idleTimeout {
				p.Set(patch.Null, "idle_timeout")
			}
			return patchInstance(c, ref, p)
		})
	cmd.ValidArgsFunction = completeFamilyKeys(c, func(f *model.Family) map[string]model.Value { return f.Options })
	cmd.Flags().StringArrayVarP(&labels, "label", "l", nil, "remove the label with this `KEY`")
	cmd.Flags().StringArrayVar(&ports, "port", nil, "unpin the port with this `NAME`")
	cmd.Flags().StringArrayVar(&secrets, "secret", nil, "remove the secret with this `NAME`")
	cmd.Flags().BoolVar(&idleTimeout, "idle-timeout", false, "never suspend the instance")
	return addWaitFlags(c, cmd)
}

// checkOptionExists rejects an unknown option, whose removal a merge patch would silently accept.
func checkOptionExists(c *commandContext, ref model.Ref, name string) error {
	inst, err := c.api.Instance(c.ctx, ref)
	if err != nil || inst.Options[name] != nil {
		return err
	}
	family, err := c.api.Family(c.ctx, ref.Family)
	if err != nil || family.Options[name] != nil {
		return err
	}
	return fmt.Errorf("family %s has no option %q%s", ref.Family, name, document.Suggest(name, sortedKeys(family.Options)))
}
