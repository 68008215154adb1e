package cli

import (
	"fmt"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/model"
)

// deleteWithConfirmation asks question, then sends a deletion on the condition
// that its document still has the revision that it had before the question.
func deleteWithConfirmation[T any](c *commandContext, question string, getRevision func(*T) uint64,
	send func(client.WriteOptions) (*client.Result[T], error),
) (*client.Result[T], error) {
	if !c.prompter.NeedsConfirmation() {
		return send(c.getWriteOptions())
	}
	preview, err := send(client.WriteOptions{DryRun: true})
	if err != nil || preview.Action == model.ActionNone {
		return preview, err
	}
	if err := c.prompter.Confirm(c.ctx, "%s", question); err != nil {
		return nil, err
	}
	result, err := send(client.WriteOptions{IfMatch: getRevision(preview.Document)})
	if model.CodeOf(err) == model.CodeChanged {
		return nil, fmt.Errorf("nothing was deleted, since it changed before you answered: %w", err)
	}
	return result, err
}

// waitForDeletion waits for a deletion that the leader performs asynchronously, then prints the result.
func waitForDeletion[T any](c *commandContext, name string, result *client.Result[T], isDeleted func() (bool, error)) error {
	if c.noWait && !c.dryRun {
		return c.stdout.Print(result.Document, func() { c.stdout.PrintLine(output.Plain, "%s is being deleted", name) })
	}
	if !c.dryRun {
		if err := c.newWaiter().Poll(c.ctx, func() (bool, string, error) {
			done, err := isDeleted()
			return done, name + " is being deleted", err
		}); err != nil {
			return err
		}
	}
	return printWriteResult(c, name, result)
}
