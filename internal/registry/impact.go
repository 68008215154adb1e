package registry

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/regent-cp/regent/internal/quota"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/render"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

const (
	// maxListedInstances limits each list of instances in an error.
	maxListedInstances = 100
	// maxAttempts limits the retries that concurrent writes cause.
	maxAttempts = 16
)

// errConcurrentUpdate means that a family or the Settings document changed between the validation of a write and its commit.
var errConcurrentUpdate = model.Errorf(model.CodeConflict, "families or settings changed concurrently in each of %d attempts: try again", maxAttempts)

// impactAnalysis validates new templates against the instances of their families.
type impactAnalysis struct {
	registry *Registry
	// templates holds the new template of each affected family.
	templates map[string]render.Template
	// listRestarts is set only in a dry run, since it renders each instance twice.
	listRestarts bool

	state   *store.State
	impacts map[string]instanceImpact
	// ignoreChanges makes validateInTxn accept instances that have changed since state.
	ignoreChanges bool

	// The summary of impacts. quotaDeltas is keyed by tenant.
	restarts    []model.Restart
	quotaDeltas map[string]quota.Usage
	err         error
}

// instanceImpact is the effect of a new template on one instance. Zero values are not stored in impacts.
type instanceImpact struct {
	err        error
	quotaDelta quota.Usage
	restart    *model.Restart
}

// errStaleImpact means that an affected instance changed after it was checked.
var errStaleImpact = errors.New("an affected instance has changed")

// analyzeImpact validates each instance in state whose family is a key of templates.
func (r *Registry) analyzeImpact(ctx context.Context, state *store.State, templates map[string]render.Template, opts Options) (*impactAnalysis, error) {
	analysis := &impactAnalysis{registry: r, templates: templates, listRestarts: opts.DryRun, state: state, impacts: map[string]instanceImpact{}}
	if len(templates) == 0 {
		return analysis, nil
	}
	for key := range record.Instances.Keys(state, "") {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		analysis.analyzeInstance(state, key)
	}
	return analysis, nil
}

// writeWithImpact commits fn, which must call analysis.validateInTxn. If an affected instance
// changes first, it validates that instance again, outside the committer, and retries.
//
// The last attempt ignores such changes, so that busy tenants cannot starve an
// admin. The rollout validates each instance again, in Repin, before it changes the pin.
func writeWithImpact[T any](ctx context.Context, analysis *impactAnalysis, opts Options, fn func(*store.Txn) (Result[T], error)) (Result[T], error) {
	for attempt := 1; ; attempt++ {
		analysis.ignoreChanges = attempt == maxAttempts
		analysis.refresh()
		if result, err := commitWrite(ctx, analysis.registry, opts, fn); !errors.Is(err, errStaleImpact) {
			return result, err
		}
	}
}

// refresh validates the instances that have changed since a.state, and summarizes a.impacts.
func (a *impactAnalysis) refresh() {
	if len(a.templates) == 0 {
		return
	}
	current := a.registry.cfg.Store.CachedState()
	for key := range record.ListChangedInstances(current, a.state, "") {
		a.analyzeInstance(current, key)
	}
	a.state = current
	if a.err = a.summarize(); len(a.impacts) > 0 {
		a.registry.quotas.Refresh()
	}
}

func (a *impactAnalysis) analyzeInstance(v store.View, key string) {
	t, affected := a.templates[model.RefFromKey(key).Family]
	if !affected {
		return
	}
	delete(a.impacts, key)
	old := record.Instances.Get(v, key)
	if old == nil || old.Deleting {
		return
	}
	next := *old
	w, err := a.registry.renderer.RenderAndValidate(v, t, &next)
	impact := instanceImpact{err: err}
	if err == nil {
		impact.quotaDelta = quota.ComputeDelta(v, old, &next, record.ShouldRun(v, old))
	}
	if a.listRestarts {
		impact.restart = a.registry.renderer.PredictRestart(v, old, &next, w)
	}
	if impact != (instanceImpact{}) {
		a.impacts[key] = impact
	}
}

// validateInTxn fails if the change makes an instance invalid or exceeds a quota, and otherwise returns the restarts.
func (a *impactAnalysis) validateInTxn(tx *store.Txn) ([]model.Restart, error) {
	if len(a.templates) > 0 && !a.ignoreChanges {
		for key := range record.ListChangedInstances(tx, a.state, "") {
			if _, affected := a.templates[model.RefFromKey(key).Family]; affected {
				return nil, errStaleImpact
			}
		}
	}
	if a.err != nil {
		return nil, a.err
	}
	for _, tenant := range slices.Sorted(maps.Keys(a.quotaDeltas)) {
		if err := a.registry.quotas.Check(tx, tenant, a.quotaDeltas[tenant]); err != nil {
			return nil, err
		}
	}
	return a.restarts, nil
}

// summarize sets a.restarts and a.quotaDeltas, and fails if the change makes an instance invalid.
func (a *impactAnalysis) summarize() error {
	var fieldErrors []model.FieldError
	a.restarts, a.quotaDeltas = nil, map[string]quota.Usage{}
	for _, key := range slices.Sorted(maps.Keys(a.impacts)) {
		impact, ref := a.impacts[key], model.RefFromKey(key)
		if impact.err != nil {
			if code := model.CodeOf(impact.err); code == "" || code == model.CodeUnavailable {
				return impact.err
			}
			fieldErrors = append(fieldErrors, model.FieldError{Field: "instance " + formatInstanceName(ref), Message: impact.err.Error()})
		}
		if impact.restart != nil {
			a.restarts = append(a.restarts, *impact.restart)
		}
		// Instances are repinned one at a time, so the quota that one frees may not be free yet when another needs it.
		a.quotaDeltas[ref.Tenant] = a.quotaDeltas[ref.Tenant].Add(impact.quotaDelta.DropDecreases())
	}
	if len(fieldErrors) > 0 {
		return &model.Error{
			Code: model.CodeInvalid, Fields: fieldErrors[:min(len(fieldErrors), maxListedInstances)],
			Message: fmt.Sprintf("the change would %smake %d of the instances invalid", formatRestarts(a.restarts), len(fieldErrors)),
		}
	}
	return nil
}

func formatInstanceName(ref model.Ref) string { return fmt.Sprintf("%s of tenant %s", ref, ref.Tenant) }

// formatRestarts describes a dry run's restarts in an error message, since an error has no preview.
func formatRestarts(restarts []model.Restart) string {
	if len(restarts) == 0 {
		return ""
	}
	var names []string
	for _, r := range restarts[:min(len(restarts), maxListedInstances)] {
		names = append(names, formatInstanceName(r.Ref))
	}
	if more := len(restarts) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	return "restart " + strings.Join(names, ", ") + ", and "
}

// retryOnConflict calls attempt with the latest state, up to maxAttempts times while it returns errConcurrentUpdate.
func retryOnConflict[T any](ctx context.Context, r *Registry, attempt func(*store.State) (Result[T], error)) (result Result[T], err error) {
	for range maxAttempts {
		var state *store.State
		if state, err = r.readState(ctx); err != nil {
			break
		}
		if result, err = attempt(state); !errors.Is(err, errConcurrentUpdate) {
			break
		}
	}
	return result, err
}
