package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/model"
)

func newConnectCommand(c *commandContext) *cobra.Command {
	cmd := newInstanceCommand(c, "connect INSTANCE [OUTPUT]", "Print an instance's connection details, secrets included",
		"regent connect cache\nredis-cli -u \"$(regent connect cache url)\"",
		func(ref model.Ref, selected []string) error {
			inst, err := c.api.Instance(c.ctx, ref)
			if err != nil {
				return err
			}
			outputs, err := c.api.Outputs(c.ctx, ref)
			if err != nil {
				return err
			}
			if problem := describeAddressProblem(inst); problem != "" {
				if len(selected) > 0 && isOutputUnavailable(c, inst, outputs, selected[0]) {
					return errors.New(problem)
				}
				if len(selected) == 0 || inst.Status.State == model.StateUnknown {
					c.stderr.PrintLine(output.Yellow, "%s", problem)
				}
			}
			return printNamedValues(c, ref, "output", outputs, selected)
		})
	cmd.SuggestFor = []string{"outputs"}
	cmd.ValidArgsFunction = completeFamilyKeys(c, func(f *model.Family) map[string]string { return f.Outputs })
	return cmd
}

// describeAddressProblem returns why an instance's address is missing or stale, or "" if it is neither.
func describeAddressProblem(inst *model.Instance) string {
	status, name := inst.Status, output.FormatRef(inst.Ref())
	var problem string
	switch {
	case status.State == model.StateUnknown && len(status.Endpoints) > 0:
		problem = fmt.Sprintf("the state of %s is unknown, so its connection details may be stale", name)
	case status.State == model.StateUnknown:
		problem = fmt.Sprintf("the state of %s is unknown, and it has no known address", name)
	case status.State != model.StateRunning && len(status.Endpoints) == 0:
		problem = fmt.Sprintf("%s is %s, so it has no address", name, status.State)
	default:
		return ""
	}
	return strings.TrimSuffix(problem+": "+output.FormatReason(status), ": ")
}

// isOutputUnavailable reports whether outputs lacks a name that is not misspelt. The
// API omits an output that contains an endpoint while no replica is ready.
func isOutputUnavailable(c *commandContext, inst *model.Instance, outputs map[string]string, name string) bool {
	if _, isPresent := outputs[name]; isPresent {
		return false
	}
	family, err := c.api.Family(c.ctx, inst.Family)
	return err != nil || family.Outputs[name] != ""
}
