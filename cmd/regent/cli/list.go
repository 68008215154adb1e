package cli

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/model"
)

func newListCommand(c *commandContext) *cobra.Command {
	var filter model.InstanceFilter
	var state string
	var watch bool
	cmd := newCommand("list", "List instances",
		"regent list\nregent list --family redis --state failed\nregent list --label team=search --watch",
		func([]string) error {
			filter.State = model.State(state)
			switch {
			case watch && c.stdout.IsStructured():
				return watchEvents(c, filter)
			case watch:
				return watchTable(c, filter)
			}
			instances, err := c.api.Instances(c.ctx, filter)
			if err != nil {
				return err
			}
			emptyMessage := "No instance matches."
			if filter.Location+filter.Family+state == "" && filter.Labels == nil {
				emptyMessage = `No instances yet. "regent families" shows what "regent create" can make.`
			}
			if len(instances) == 0 {
				if err := checkFilter(c, filter); err != nil {
					emptyMessage = "No instance matches: " + err.Error()
				}
			}
			return printList(c, instances, emptyMessage, func(instances []model.Instance) *output.Table {
				t := newInstanceTable()
				for i := range instances {
					t.AddRow(formatInstanceRow(&instances[i])...)
				}
				return t.HideColumnIfAll("TENANT", model.DefaultTenant)
			})
		})
	cmd.Aliases, cmd.SuggestFor = []string{"ls"}, []string{"instances", "ps"}
	addFilterFlags(c, cmd, &filter)
	addChoiceFlag(cmd, cmd.Flags(), &state, "state", "", "only those in this state", model.States()...)
	cmd.Flags().StringArrayVarP(&filter.Labels, "label", "l", nil, "only those with this label, as `KEY=VALUE` or KEY")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "go on to print each change; with -o json, one event on each line")
	return cmd
}

func newInstanceTable() *output.Table {
	return output.NewTable("TENANT", "INSTANCE", "STATE", "READY", "RESTARTS", "ENDPOINT", "NOTE")
}

func formatInstanceRow(inst *model.Instance) []string {
	status := inst.Status
	if status == nil {
		return []string{inst.Tenant, inst.Ref().String(), "deleted", "", "", "", ""}
	}
	restarts := 0
	for _, r := range status.Replicas {
		restarts += r.Restarts
	}
	var endpoints []string
	for _, port := range sortedKeys(status.Endpoints) {
		endpoints = append(endpoints, status.Endpoints[port]...)
	}
	if len(endpoints) > 1 {
		endpoints = []string{endpoints[0], "+" + strconv.Itoa(len(endpoints)-1)}
	}
	endpoint := output.MarkIfStale(status, strings.Join(endpoints, ","))
	return []string{inst.Tenant, inst.Ref().String(), string(status.State), output.FormatReadiness(status), strconv.Itoa(restarts), endpoint, output.FormatReason(status)}
}

// watchTable prints the listing, then a row whenever an instance's row changes.
func watchTable(c *commandContext, filter model.InstanceFilter) error {
	t := newInstanceTable()
	// Printed rows cannot be widened, so reserve the width of likely later values.
	t.SetMinWidth("TENANT", len(model.DefaultTenant))
	t.SetMinWidth("INSTANCE", 24)
	t.SetMinWidth("STATE", len(model.StateSuspended))
	t.SetMinWidth("ENDPOINT", len("127.0.0.1:20000"))
	shown := map[model.Ref][]string{}
	synced := false
	for event, err := range c.api.Watch(c.ctx, filter) {
		if err != nil {
			return ignoreInterrupt(err)
		}
		if inst := event.Instance; inst != nil {
			row := formatInstanceRow(inst)
			if slices.Equal(row, shown[inst.Ref()]) {
				continue
			}
			shown[inst.Ref()] = slices.Clone(row)
			if event.Type == model.WatchGone {
				delete(shown, inst.Ref())
				if filter.State != "" || filter.Labels != nil {
					row[2], row[6] = "", "no longer matches"
				}
			}
			t.AddRow(row...)
		}
		if synced = synced || event.Type == model.WatchSynced; synced {
			t.Print(c.stdout)
		}
		if c.stdout.Err() != nil {
			return c.stdout.Err()
		}
	}
	return nil
}

// watchEvents prints the events of the initial listing in one write, then each event as it arrives.
func watchEvents(c *commandContext, filter model.InstanceFilter) error {
	out, synced := c.stdout.NewBuffer(), false
	for event, err := range c.api.Watch(c.ctx, filter) {
		if err == nil {
			err = c.stdout.EncodeStreamItem(out, event)
		}
		if synced = synced || event.Type == model.WatchSynced; synced || err != nil {
			err = cmp.Or(err, out.Flush())
		}
		if err != nil {
			return ignoreInterrupt(err)
		}
	}
	return nil
}
