package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
)

func newValidateCommand(c *commandContext) *cobra.Command {
	cmd := newFilesCommand(c, "validate", "Check the documents in files, with no controller", "regent validate -f manifests/", func(results []*documentResult) error {
		validator := newValidator(results)
		for _, r := range results {
			r.Note, r.err = r.doc.Kind.Validate(validator, r.doc.Object)
		}
		return printResults(c, results, fmt.Sprintf("%d of %s valid", len(results)-len(filterResults(results, hasFailed)), output.FormatCount(len(results), "document")))
	})
	cmd.Long = cmd.Short + `.

An instance is checked against its family in the same files, or else against the
shipped family of that name. Locations, quotas and stored secrets need "regent diff".`
	cmd.Annotations = map[string]string{annotationOffline: "true"}
	return cmd
}
