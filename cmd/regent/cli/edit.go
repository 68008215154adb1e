package cli

import (
	"fmt"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/cmd/regent/cli/patch"
	"github.com/regent-cp/regent/model"
)

// maxEditAttempts limits the attempts of an edit that conflicts with concurrent writes.
const maxEditAttempts = 5

// editDocument reads a document, patches it, and saves it if its revision is unchanged.
// A document that has never been saved has revision 0.
func editDocument[T any](c *commandContext, name string, p patch.Patch, read func() (*T, uint64, error), save func(*T, client.WriteOptions) (*client.Result[T], error)) error {
	for attempt := 1; ; attempt++ {
		doc, revision, err := read()
		if err != nil {
			return err
		}
		if doc, err = patch.Apply(doc, p); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		result, err := save(doc, client.WriteOptions{DryRun: c.dryRun, IfMatch: revision, CreateOnly: revision == 0})
		if err == nil {
			return printWriteResult(c, name, result)
		}
		if model.CodeOf(err) != model.CodeChanged || attempt == maxEditAttempts {
			return err
		}
	}
}
