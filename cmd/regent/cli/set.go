package cli

import (
	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/model"
)

func newSetCommand(c *commandContext) *cobra.Command {
	var spec specFlags
	cmd := newInstanceCommand(c, "set INSTANCE [OPTION=VALUE ...]", "Change an instance's options, labels or ports",
		`regent set cache memory_mb=512
regent set cache policy=allkeys-lru --dry-run
regent set cache --updates manual --label team=search`,
		func(ref model.Ref, options []string) error {
			p, err := buildSpecPatch(c, ref.Family, options, &spec)
			if err != nil {
				return err
			}
			return patchInstance(c, ref, p)
		})
	cmd.ValidArgsFunction = completeAfterInstance(c, func(ref model.Ref, given []string, typed string) []string {
		return completeOptions(c, ref.Family, given, typed)
	})
	spec.addTo(cmd)
	return addWaitFlags(c, cmd)
}
