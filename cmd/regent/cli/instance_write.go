package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/cmd/regent/cli/patch"
	"github.com/regent-cp/regent/cmd/regent/cli/wait"
	"github.com/regent-cp/regent/model"
)

// failureLogLines is how many lines of a replica's log are printed with a failure.
const failureLogLines = 10

// writeInstance calls write, waits until the instance has settled, and prints the result.
func writeInstance(c *commandContext, write func(client.WriteOptions) (*client.InstanceResult, error)) error {
	result, err := write(c.getWriteOptions())
	if err != nil {
		return err
	}
	inst := result.Document
	if c.dryRun || c.noWait {
		return printWriteResult(c, output.FormatRef(inst.Ref()), result)
	}
	if inst, err = c.newWaiter().WaitForInstance(c.ctx, inst, wait.IsSettled); err != nil {
		return err
	}
	failure := checkInstanceFailure(c, inst)
	return errors.Join(failure, c.stdout.Print(inst, func() {
		if failure == nil {
			printInstanceResult(c, inst, result.Action)
		}
	}))
}

func patchInstance(c *commandContext, ref model.Ref, p patch.Patch) error {
	if len(p) == 0 {
		return errors.New("nothing to change: name an option, or see --help for the flags")
	}
	return writeInstance(c, func(o client.WriteOptions) (*client.InstanceResult, error) {
		return c.api.PatchInstance(c.ctx, ref, p, o)
	})
}

// checkInstanceFailure returns an error with the reason if a settled change has failed.
func checkInstanceFailure(c *commandContext, inst *model.Instance) error {
	status, name := inst.Status, output.FormatRef(inst.Ref())
	switch {
	case status.State == model.StateStopped, status.State == model.StateSuspended, status.Pending == model.PendingPaused:
		return nil
	case status.Pending == model.PendingReverted, status.Pending == model.PendingInvalid:
		return fmt.Errorf("%s is %s without the change: %s", name, status.State, status.PendingReason)
	case status.State == model.StateRunning:
		return nil
	}
	message := fmt.Sprintf("%s is %s: %s", name, status.State, cmp.Or(status.Reason, status.PendingReason, "no reason is given"))
	// The reason may already end with the replica's output, which is not repeated.
	if lines := readLogTail(c, inst); lines != "" && !strings.Contains(message, lines[strings.LastIndexByte(lines, '\n')+1:]) {
		message += "\nLast lines of its log:\n  " + strings.ReplaceAll(lines, "\n", "\n  ")
	}
	return errors.New(message)
}

// readLogTail returns the end of the log of the first replica that is not ready, or "" if it cannot be read.
func readLogTail(c *commandContext, inst *model.Instance) string {
	i := slices.IndexFunc(inst.Status.Replicas, func(r model.ReplicaStatus) bool { return !r.Ready })
	if i < 0 || inst.Status.State == model.StateUnknown {
		return ""
	}
	log, err := c.api.Logs(c.ctx, inst.Ref(), client.LogOptions{Replica: inst.Status.Replicas[i].Index, Tail: failureLogLines})
	if err != nil {
		return ""
	}
	defer log.Close()
	text, _ := io.ReadAll(io.LimitReader(log, 16<<10))
	return strings.TrimSpace(string(text))
}

// printInstanceResult prints an instance's state after a change and, if it is running, its endpoints or outputs.
func printInstanceResult(c *commandContext, inst *model.Instance, action model.Action) {
	status, remark := inst.Status, ""
	if action == model.ActionNone {
		remark = " (nothing changed)"
	}
	c.stdout.PrintLine(output.GetStateStyle(string(status.State)), "%s is %s%s", output.FormatRef(inst.Ref()), status.State, remark)
	if reason := cmp.Or(status.PendingReason, status.Reason); reason != "" {
		c.stdout.PrintLine(output.Yellow, "%s", reason)
	}
	if status.State != model.StateRunning {
		return
	}
	// Outputs may hold secrets, which must not reach a CI log unless requested.
	family, err := c.api.Family(c.ctx, inst.Family)
	if err == nil && len(family.Secrets) == 0 && !family.Workload.EnvSecrets {
		if outputs, _ := c.api.Outputs(c.ctx, inst.Ref()); len(outputs) > 0 {
			printValues(c, outputs)
			return
		}
	}
	for _, port := range sortedKeys(status.Endpoints) {
		c.stdout.PrintFields(port, strings.Join(status.Endpoints[port], " "))
	}
	if err == nil && len(family.Outputs) > 0 && action == model.ActionCreate {
		c.stderr.PrintLine(output.Faint, "For connection details: regent connect %s", formatInstanceArguments(c, inst.Ref()))
	}
}

// formatInstanceArguments returns the command-line arguments that select an instance.
func formatInstanceArguments(c *commandContext, ref model.Ref) string {
	if c.tenant == "" {
		return ref.String()
	}
	return ref.String() + " --tenant " + c.tenant
}
