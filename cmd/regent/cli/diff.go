package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/wait"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/model"
)

func newDiffCommand(c *commandContext) *cobra.Command {
	differs := false
	cmd := newFilesCommand(c, "diff", "Show what apply would change, and what it would restart", "regent diff -f manifests/", func(results []*documentResult) error {
		c.dryRun = true
		err := previewDocuments(c, results)
		differs = slices.ContainsFunc(results, (*documentResult).isChanged)
		return err
	})
	cmd.Long = cmd.Short + ".\n\nThe exit status is 0 if nothing would change, 1 if something would, and 2 on an error."
	cmd.Annotations = map[string]string{annotationDiffStatus: "true"}
	cmd.PostRunE = func(*cobra.Command, []string) error {
		if differs && c.stdout.Err() == nil {
			return &exitError{status: 1}
		}
		return nil
	}
	return cmd
}

// previewDocuments sends every document as a dry run, and prints what would change.
func previewDocuments(c *commandContext, results []*documentResult) error {
	if err := putDocuments(c, "comparing", results); err != nil {
		return err
	}
	if err := previewDependents(c, results); err != nil {
		return err
	}
	for _, r := range filterResults(results, (*documentResult).isChanged) {
		if !c.stdout.IsStructured() {
			c.stdout.PrintPreview(r.Document, r.Preview, r.Note == "")
		}
	}
	return printResults(c, results, formatSummary(results, "%d to create, %d to update, %d unchanged"))
}

// previewDependents previews locally the instances that were rejected only because a
// dry run does not save the family or tenant from the same files.
func previewDependents(c *commandContext, results []*documentResult) error {
	unsaved := map[model.Key]bool{}
	for _, r := range filterResults(results, (*documentResult).isChanged) {
		unsaved[r.doc.Key()] = true
	}
	isUnsaved := func(k model.Kind, name string) bool { return unsaved[model.Key{Kind: k, Ref: model.Ref{Name: name}}] }
	dependents := filterResults(results, func(r *documentResult) bool {
		inst, isInstance := r.doc.Object.(*model.Instance)
		return isInstance && hasFailed(r) && model.CodeOf(r.err) != model.CodeConflict &&
			(isUnsaved(model.KindFamily, inst.Family) || isUnsaved(model.KindTenant, cmp.Or(inst.Tenant, c.tenant)))
	})
	validator := newValidator(results)
	specs := map[*documentResult]*model.InstanceSpec{}
	missing := map[string]bool{}
	for _, r := range dependents {
		inst := r.doc.Object.(*model.Instance)
		name := inst.Family
		if !validator.HasFamily(name) && !missing[name] {
			// The server's family may differ from the shipped one.
			family, err := c.api.Family(c.ctx, name)
			if missing[name] = err != nil; err == nil {
				validator.Add(family)
			}
		}
		if !missing[name] {
			specs[r], r.err = validator.NormalizeInstance(inst)
		}
	}
	return forEachParallel(c, "comparing", slices.DeleteFunc(dependents, hasFailed), func(ctx context.Context, r *documentResult) error {
		r.Preview = &model.Preview{Action: model.ActionCreate}
		var before *model.InstanceSpec
		if live, err := c.api.Instance(ctx, r.doc.Object.(*model.Instance).Ref()); err == nil {
			before, r.Preview.Action = &live.InstanceSpec, model.ActionUpdate
		} else if wait.IsTransient(err) {
			return err
		}
		r.Action, r.Preview.Changes = r.Preview.Action, registry.Diff(fillDefaults(before), fillDefaults(specs[r]))
		r.Note = "checked only against the files, since its family or tenant is not applied yet"
		return nil
	})
}

// fillDefaults returns a copy of spec with explicit defaults, so that an omitted default is not a difference.
func fillDefaults(spec *model.InstanceSpec) *model.InstanceSpec {
	if spec == nil {
		return nil
	}
	full := *spec
	full.Active, full.Updates = new(spec.IsActive()), cmp.Or(spec.Updates, model.UpdatesAutomatic)
	return &full
}
