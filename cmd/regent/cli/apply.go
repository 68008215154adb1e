package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/cmd/regent/cli/wait"
	"github.com/regent-cp/regent/model"
)

func newApplyCommand(c *commandContext) *cobra.Command {
	cmd := newFilesCommand(c, "apply", "Create or update the documents in files, in whatever order they come",
		"regent apply -f cache.yaml\nregent apply -f manifests/ --no-wait",
		func(results []*documentResult) error {
			if c.dryRun {
				return previewDocuments(c, results)
			}
			err := applyDocuments(c, results)
			for _, r := range results {
				inst, isInstance := r.saved.(*model.Instance)
				switch {
				case r.isChanged() && !c.stdout.IsStructured():
					c.stdout.PrintLine(output.Plain, "%s %s", r.Document, output.FormatAction(r.Action))
				case r.Action == model.ActionNone && isInstance && isUnhealthy(inst.Status):
					// Reapplying an unchanged document must not suggest that a failed instance has recovered.
					r.Note = "unchanged, and " + string(inst.Status.State) + ": " + output.FormatReason(inst.Status)
				}
			}
			if err == nil && !c.noWait {
				err = waitForDocuments(c, filterResults(results, (*documentResult).isChanged))
			}
			return errors.Join(err, printResults(c, results, formatSummary(results, "%d created, %d updated, %d unchanged")))
		})
	cmd.Long = cmd.Short + `.

Nothing is written if a file cannot be read. A document that is refused does not
stop the others. Nothing is ever deleted.`
	return addWaitFlags(c, cmd)
}

func isUnhealthy(status *model.InstanceStatus) bool {
	return status != nil && (status.State == model.StateFailed || status.State == model.StateDegraded || status.Pending == model.PendingReverted)
}

// applyDocuments retries the rejected documents while others succeed: a family may be
// valid only once its instances have changed, and a quota once another document has shrunk.
func applyDocuments(c *commandContext, results []*documentResult) error {
	for len(results) > 0 {
		if err := putDocuments(c, "applying", results); err != nil || !slices.ContainsFunc(results, (*documentResult).isChanged) {
			return err
		}
		results = filterResults(results, hasFailed)
	}
	return nil
}

// waitForDocuments waits for families' rollouts, then for instances, and records each failure in the document's result.
func waitForDocuments(c *commandContext, results []*documentResult) error {
	w := c.newWaiter()
	for _, r := range selectKind(results, model.KindFamily) {
		var family *model.Family
		if family, r.err = w.WaitForFamily(c.ctx, r.doc.Key().Ref.Name, wait.HasRolloutEnded); r.err == nil {
			r.err = checkRolloutHalted(family)
		}
	}
	instances := selectKind(results, model.KindInstance)
	if len(instances) > 1 {
		// The progress of each instance would overwrite the overall count.
		w = w.WithoutProgress()
	}
	return forEachParallel(c, "waiting for instances", instances, func(ctx context.Context, r *documentResult) error {
		inst, err := w.WaitForInstance(c.ctx, r.saved.(*model.Instance), wait.IsSettled)
		if r.err = err; err == nil {
			if r.err = checkInstanceFailure(c, inst); r.err == nil {
				r.Note = inst.Status.PendingReason
			}
		}
		return ctx.Err()
	})
}
