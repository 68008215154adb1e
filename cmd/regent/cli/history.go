package cli

import (
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/model"
)

func newHistoryCommand(c *commandContext) *cobra.Command {
	return newInstanceCommand(c, "history INSTANCE", "List an instance's last revisions, newest first", "regent history cache",
		func(ref model.Ref, _ []string) error {
			revisions, err := c.api.History(c.ctx, ref)
			if err != nil {
				return err
			}
			return printList(c, revisions, "No revisions are kept.", func(revisions []model.Revision) *output.Table {
				t := output.NewTable("REVISION", "TIME", "BY", "ACTION", "CHANGES")
				for _, r := range revisions {
					t.AddRow(strconv.FormatUint(r.Revision, 10), output.FormatTime(r.Time), r.By, r.Action, strings.Join(mapSlice(r.Changes, output.FormatChange), "; "))
				}
				return t
			})
		})
}
