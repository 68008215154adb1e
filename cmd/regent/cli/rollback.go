package cli

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/model"
)

func newRollbackCommand(c *commandContext) *cobra.Command {
	return addWaitFlags(c, newInstanceCommand(c, "rollback INSTANCE [REVISION]", "Return an instance to the previous revision, or to one in its history",
		"regent rollback cache\nregent rollback cache 41",
		func(ref model.Ref, rest []string) (err error) {
			var revision uint64
			if len(rest) > 0 {
				if revision, err = strconv.ParseUint(rest[0], 10, 64); err != nil || revision == 0 {
					return fmt.Errorf(`%q is not a revision: "regent history %s" lists them`, rest[0], ref)
				}
			}
			return writeInstance(c, func(o client.WriteOptions) (*client.InstanceResult, error) {
				return c.api.Rollback(c.ctx, ref, revision, o)
			})
		}))
}
