package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/model"
)

func newEventsCommand(c *commandContext) *cobra.Command {
	return newInstanceCommand(c, "events INSTANCE", "List what has happened to an instance, and why", "regent events cache",
		func(ref model.Ref, _ []string) error {
			events, err := c.api.Events(c.ctx, ref)
			if err != nil {
				return err
			}
			return printList(c, events, "Nothing has happened yet.", func(events []model.Event) *output.Table {
				t := output.NewTable("TIME", "TYPE", "MESSAGE")
				for _, e := range events {
					t.AddRow(output.FormatTime(e.Time), e.Type, strings.ReplaceAll(e.Message, "\n", " | "))
				}
				return t
			})
		})
}
