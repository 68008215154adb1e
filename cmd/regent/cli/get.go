package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/model"
)

func newGetCommand(c *commandContext) *cobra.Command {
	cmd := newInstanceCommand(c, "get INSTANCE", "Show an instance and its status", "regent get cache\nregent get edge/redis/cache -o yaml",
		func(ref model.Ref, _ []string) error {
			inst, err := c.api.Instance(c.ctx, ref)
			if err != nil {
				return err
			}
			return c.stdout.Print(inst, func() { printInstance(c, inst) })
		})
	cmd.SuggestFor = []string{"describe", "show", "inspect"}
	return cmd
}

func printInstance(c *commandContext, inst *model.Instance) {
	status := inst.Status
	hash, idle := status.CurrentHash, ""
	if status.ExpectedHash != hash {
		hash = fmt.Sprintf("%s (expected %s)", cmp.Or(hash, "none"), cmp.Or(status.ExpectedHash, "none"))
	}
	if inst.IdleTimeout != 0 {
		idle = inst.IdleTimeout.String()
	}
	c.stdout.PrintFields(
		"Instance", inst.Ref().String(),
		"Tenant", inst.Tenant,
		"State", string(status.State),
		"Reason", status.Reason,
		"Pending", status.PendingReason,
		"Endpoints", formatPairs(status.Endpoints, func(all []string) string { return output.MarkIfStale(status, strings.Join(all, " ")) }),
		"Options", formatPairs(inst.Options, output.FormatValue),
		"Labels", formatPairs(inst.Labels, func(v string) string { return v }),
		"Pinned ports", formatPairs(inst.Ports, strconv.Itoa),
		"Updates", string(inst.Updates),
		"Idle timeout", idle,
		"Hash", hash,
		"Revision", strconv.FormatUint(inst.Revision, 10),
		"Source", inst.Source,
		"ID", inst.ID,
	)
	t := output.NewTable("REPLICA", "STATE", "RESTARTS", "NODE", "PID", "HASH")
	for _, r := range status.Replicas {
		state := "unready"
		if r.Ready {
			state = "ready"
		}
		t.AddRow(strconv.Itoa(r.Index), output.MarkIfStale(status, state), strconv.Itoa(r.Restarts), r.Node, strconv.Itoa(r.PID), r.Hash)
	}
	c.stdout.PrintSection(t.HideColumnIfAll("PID", "0"))
}

// formatPairs returns one name=value on each line, sorted by name.
func formatPairs[V any](m map[string]V, format func(V) string) string {
	var lines []string
	for _, name := range sortedKeys(m) {
		lines = append(lines, name+"="+output.Escape(format(m[name]), ""))
	}
	return strings.Join(lines, "\n")
}
