package cli

import (
	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/model"
)

func newProfileCommand(c *commandContext) *cobra.Command {
	return newInstanceCommand(c, "profile INSTANCE", "Say how well an instance's size fits what it has used", "regent profile cache",
		func(ref model.Ref, _ []string) error {
			p, err := c.api.Profile(c.ctx, ref)
			if err != nil {
				return err
			}
			return c.stdout.Print(p, func() {
				formatResources := func(r model.Resources) string {
					return output.FormatCores(r.CPU) + " CPU, " + output.FormatMiB(r.MemoryMB)
				}
				c.stdout.PrintFields("Verdict", string(p.Verdict), "Reason", p.Reason, "Observed", p.Observed.String(),
					"Reserved", formatResources(p.Reserved), "Recommended", output.FormatOptional(p.Recommended, formatResources))
				t := output.NewTable("RESOURCE", "MEDIAN", "P95", "PEAK", "VERDICT")
				addRow := func(name string, d *model.Distribution, format func(float64) string) {
					if d != nil {
						t.AddRow(name, format(d.Median), format(d.P95), format(d.Peak), string(d.Verdict))
					}
				}
				addRow("cpu", p.CPU, output.FormatCores)
				addRow("memory", p.MemoryMB, func(mb float64) string { return output.FormatBytes(int64(mb * (1 << 20))) })
				c.stdout.PrintSection(t)
			})
		})
}
