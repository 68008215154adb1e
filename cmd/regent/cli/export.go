package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/kind"
	"github.com/regent-cp/regent/model"
)

func newExportCommand(c *commandContext) *cobra.Command {
	var filter model.InstanceFilter
	cmd := newCommand("export", "Print the documents that you may apply", "regent export > platform.yaml\nregent export --tenant search --family redis",
		func([]string) error {
			identity, err := c.api.WhoAmI(c.ctx)
			if err != nil {
				return err
			}
			includeCluster := identity.Role == model.RoleAdmin && c.tenant+filter.Location+filter.Family == ""
			var documents []kind.Object
			for _, k := range kind.All() {
				if k.Scope() == kind.ScopeCluster && !includeCluster {
					continue
				}
				objects, err := k.Export(c.ctx, c.api, filter)
				if err != nil {
					return err
				}
				documents = append(documents, objects...)
			}
			if len(documents) == 0 {
				if err := checkFilter(c, filter); err != nil {
					return err
				}
			}
			return printDocuments(c, documents)
		})
	cmd.Long = `Print the documents that you may apply, so that applying them changes nothing.

An admin who gives no filter gets the settings, tenants and families as well as the
instances. Secrets and tokens are never included: "regent backup" saves those.`
	addFilterFlags(c, cmd, &filter)
	return cmd
}

// printDocuments writes one stream, in either format, that apply reads.
func printDocuments(c *commandContext, documents []kind.Object) error {
	if c.format == output.FormatJSON {
		return c.stdout.Encode(append([]kind.Object{}, documents...))
	}
	out := c.stdout.NewBuffer()
	return cmp.Or(document.WriteYAMLStream(out, documents...), out.Flush())
}
