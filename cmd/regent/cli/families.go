package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/cmd/regent/cli/wait"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/model"
)

func newFamiliesCommand(c *commandContext) *cobra.Command {
	deleteCommand := newCommand("delete FAMILY", "Delete a family that has no instances", "regent families delete memcached", func(args []string) error {
		result, err := deleteWithConfirmation(c, "Delete the family "+args[0]+"?",
			func(f *model.Family) uint64 { return f.Revision },
			func(o client.WriteOptions) (*client.Result[model.Family], error) {
				return c.api.DeleteFamily(c.ctx, args[0], o)
			})
		if err != nil {
			return err
		}
		return printWriteResult(c, "family "+args[0], result)
	})
	subcommands := []*cobra.Command{newFamiliesShowCommand(c), newFamiliesRolloutCommand(c), newFamiliesResumeCommand(c), addYesFlag(c, addDryRunFlag(c, deleteCommand))}
	for _, sub := range subcommands {
		setCompletion(c, completeFamilies, sub)
	}
	return newCollectionCommand("families", "List the kinds of service on offer, and manage their rollouts", "regent families\nregent families show redis", func() error {
		families, err := c.api.Families(c.ctx)
		if err != nil {
			return err
		}
		return printList(c, families, "There are no families.", func(families []model.Family) *output.Table {
			t := output.NewTable("FAMILY", "INSTANCES", "STATE", "DESCRIPTION")
			for _, f := range families {
				t.AddRow(f.Name, strconv.Itoa(f.Status.Instances), output.FormatRolloutState(f.Status.Rollout), output.FirstLine(f.Description))
			}
			return t.HideColumnIfAll("STATE", string(model.RolloutDone))
		})
	}, subcommands...)
}

func newFamiliesShowCommand(c *commandContext) *cobra.Command {
	var shipped bool
	cmd := newCommand("show FAMILY", "Show a family's options, or print the family as this release ships it",
		"regent families show redis\nregent families show redis --shipped | regent diff -f -",
		func(args []string) error {
			if shipped {
				return printShippedFamily(c, args[0])
			}
			family, err := c.api.Family(c.ctx, args[0])
			if err != nil {
				return err
			}
			return c.stdout.Print(family, func() { printFamily(c, family) })
		})
	cmd.Aliases = []string{"get"}
	cmd.Flags().BoolVar(&shipped, "shipped", false, "print the YAML that the controller's release ships")
	return cmd
}

func printShippedFamily(c *commandContext, name string) error {
	text, err := c.api.ShippedFamily(c.ctx, name)
	if err != nil {
		return err
	}
	if c.format != output.FormatJSON {
		c.stdout.PrintValue(string(text))
		return nil
	}
	var family model.Family
	if err := document.Decode(name, text, &family); err != nil {
		return err
	}
	return c.stdout.Encode(family)
}

func printFamily(c *commandContext, f *model.Family) {
	c.stdout.PrintFields(
		"Family", f.Name,
		"Description", strings.TrimSpace(f.Description),
		"Secrets", strings.Join(sortedKeys(f.Secrets), ", "),
		"Outputs", strings.Join(sortedKeys(f.Outputs), ", "),
		"Ports", strings.Join(sortedKeys(f.Workload.Ports), ", "),
		"Volumes", strings.Join(sortedKeys(f.Workload.Volumes), ", "),
		"Instances", strconv.Itoa(f.Status.Instances),
		"Rollout", output.FormatRollout(f.Status.Rollout),
		"Source", f.Source,
	)
	t := output.NewTable("OPTION", "TYPE", "DEFAULT", "DESCRIPTION")
	for _, name := range sortedKeys(f.Options) {
		o := decodeOptionSchema(f, name)
		notes := []string{strings.TrimSpace(o.Description)}
		if o.Enum != nil {
			notes = append(notes, "One of "+strings.Join(mapSlice(o.Enum, output.FormatValue), ", ")+".")
		}
		if o.Minimum != nil {
			notes = append(notes, "At least "+output.FormatValue(o.Minimum)+".")
		}
		if o.Maximum != nil {
			notes = append(notes, "At most "+output.FormatValue(o.Maximum)+".")
		}
		if o.Immutable {
			notes = append(notes, "Fixed at creation.")
		}
		t.AddRow(name, o.Type, cmp.Or(output.FormatValue(o.Default), "(required)"), strings.TrimSpace(strings.Join(notes, " ")))
	}
	c.stdout.PrintSection(t)
}

func newFamiliesRolloutCommand(c *commandContext) *cobra.Command {
	cmd := newCommand("rollout FAMILY", "Follow the rollout of a family's latest change until it ends", "regent families rollout redis",
		func(args []string) error {
			// Fail at once if the API is unavailable now. The wait retries through later outages.
			if _, err := c.api.Family(c.ctx, args[0]); err != nil {
				return err
			}
			return waitAndPrintRollout(c, args[0])
		})
	cmd.Flags().BoolVar(&c.noWait, "no-wait", false, "print the progress so far, and return")
	addTimeoutFlag(c, cmd)
	return cmd
}

func newFamiliesResumeCommand(c *commandContext) *cobra.Command {
	return addWaitFlags(c, newCommand("resume FAMILY", "Continue a halted rollout", "regent families resume redis", func(args []string) error {
		result, err := c.api.ResumeFamily(c.ctx, args[0], c.getWriteOptions())
		if err != nil {
			return err
		}
		if c.dryRun {
			return printWriteResult(c, "family "+args[0], result)
		}
		return waitAndPrintRollout(c, args[0])
	}))
}

func waitAndPrintRollout(c *commandContext, name string) error {
	family, err := c.newWaiter().WaitForFamily(c.ctx, name, func(f *model.Family) bool { return c.noWait || wait.HasRolloutEnded(f) })
	if err != nil {
		return err
	}
	rollout, halted := family.Status.Rollout, checkRolloutHalted(family)
	return cmp.Or(c.stdout.Print(rollout, func() {
		if halted == nil {
			c.stdout.PrintLine(output.Plain, "family %s: %s", name, output.FormatRollout(rollout))
		}
	}), halted)
}

func checkRolloutHalted(f *model.Family) error {
	if f.Status.Rollout.State != model.RolloutHalted {
		return nil
	}
	return fmt.Errorf("family %s: %s\nApply a fix, or go on with \"regent families resume %s\"", f.Name, output.FormatRollout(f.Status.Rollout), f.Name)
}
