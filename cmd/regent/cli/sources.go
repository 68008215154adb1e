package cli

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/model"
)

func newSourcesCommand(c *commandContext) *cobra.Command {
	var acceptance model.Acceptance
	accept := newCommand("accept [DIRECTORY]", "Let the leader apply its copy of a manifest directory that is held, or of all",
		"regent sources accept\nregent sources accept /etc/regent/manifests --take-over",
		func(args []string) error {
			name := "every manifest directory"
			if len(args) > 0 {
				name, acceptance.Source = args[0], args[0]
			}
			if err := c.prompter.Confirm(c.ctx, "Apply the leader's copy of %s, which may undo newer changes?", name); err != nil {
				return err
			}
			result, err := c.api.AcceptSource(c.ctx, acceptance, c.getWriteOptions())
			if err != nil {
				return err
			}
			return c.stdout.Print(result.Document, func() { c.stdout.PrintLine(output.Plain, `Accepted %s. "regent sources" shows the result.`, name) })
		})
	accept.Flags().BoolVar(&acceptance.TakeOver, "take-over", false, "also give its files the documents that the API owns")
	setCompletion(c, func(*commandContext, []string, string) []string {
		status, err := c.api.Status(c.ctx)
		if err != nil {
			return nil
		}
		return mapSlice(status.Sources, func(source model.SourceStatus) string { return source.Path })
	}, accept)
	return newCollectionCommand("sources", "List the manifest directories that the leader keeps applied", "regent sources", func() error {
		status, err := c.api.Status(c.ctx)
		if err != nil {
			return err
		}
		err = printList(c, status.Sources, "No manifest directory is configured, or you are not an admin.", newSourceTable)
		for _, message := range listSourceErrors(status.Sources) {
			c.stderr.PrintLine(output.Yellow, "%s", message)
		}
		return err
	}, addYesFlag(c, accept))
}

func newSourceTable(sources []model.SourceStatus) *output.Table {
	t := output.NewTable("SOURCE", "STATE", "DOCUMENTS", "APPLIED", "NOTE")
	for _, source := range sources {
		state := "broken"
		if source.Held {
			state = "held"
		} else if source.Ready {
			state = "ready"
		} else if source.ErrorCount == 0 {
			state = "unready"
		}
		t.AddRow(source.Path, state, strconv.Itoa(source.Documents), output.FormatTime(source.AppliedAt), source.Reason)
	}
	return t
}

func listSourceErrors(sources []model.SourceStatus) (messages []string) {
	for _, source := range sources {
		messages = append(messages, source.Errors...)
		if more := source.ErrorCount - len(source.Errors); more > 0 {
			messages = append(messages, fmt.Sprintf("%s has %s", source.Path, output.FormatCount(more, "more error")))
		}
	}
	return messages
}
