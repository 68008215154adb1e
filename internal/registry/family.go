package registry

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/regent-cp/regent/configs"
	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/render"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

// Seed returns a store.Config.Seed that writes the data key and the shipped families.
func Seed(keys *secret.Keyring) func(*store.Txn) error {
	return func(tx *store.Txn) error {
		for name, data := range configs.Families() {
			doc := new(model.Family)
			if err := document.Decode(name, data, doc); err != nil {
				return fmt.Errorf("reading a shipped family: %w", err)
			}
			doc, compiled, err := prepareFamily(doc)
			if err != nil {
				return fmt.Errorf("shipped family %s: %w", name, err)
			}
			putFamily(tx, &record.Family{Name: doc.Name, Revision: tx.Revision(), Source: model.SourceShipped, UsesValues: compiled.UsesValues()}, doc)
		}
		return keys.Wrap(tx)
	}
}

// prepareFamily validates input, and returns it as it is stored, and compiled.
func prepareFamily(input *model.Family) (*model.Family, *render.CompiledFamily, error) {
	doc := *input
	doc.Kind, doc.Revision, doc.Source, doc.Status = model.KindFamily, 0, "", nil
	if err := cmp.Or(validation.ValidateKind(input.Kind, model.KindFamily), model.CheckName("name", doc.Name), validation.ValidateSize(doc, validation.MaxDocumentSize)); err != nil {
		return nil, nil, err
	}
	compiled, err := render.CompileFamily(&doc)
	return &doc, compiled, err
}

func putFamily(tx *store.Txn, f *record.Family, doc *model.Family) {
	record.Families.Put(tx, f.Name, f)
	record.FamilyRevisions.Put(tx, record.RevisionKey(f.Name, f.Revision), doc)
}

func getFamilyRevision(v store.View, f *record.Family) *model.Family {
	if f == nil {
		return nil
	}
	return record.FamilyRevisions.Get(v, record.RevisionKey(f.Name, f.Revision))
}

// PutFamily creates a family or saves a new revision, which the leader then rolls
// out. It fails if the revision would make an instance invalid or exceed a quota.
func (r *Registry) PutFamily(ctx context.Context, caller auth.Principal, input *model.Family, opts Options) (Result[model.Family], error) {
	if err := caller.Authorize(model.RoleAdmin); err != nil {
		return Result[model.Family]{}, err
	}
	doc, compiled, err := prepareFamily(input)
	if err != nil {
		return Result[model.Family]{}, validation.WithSubject("family "+input.Name, err)
	}
	result, err := retryOnConflict(ctx, r, func(state *store.State) (Result[model.Family], error) {
		return r.tryPutFamily(ctx, state, doc, compiled, opts)
	})
	return result, validation.WithSubject("family "+doc.Name, err)
}

func (r *Registry) tryPutFamily(ctx context.Context, state *store.State, doc *model.Family, compiled *render.CompiledFamily, opts Options) (zero Result[model.Family], err error) {
	old, settings := record.Families.Get(state, doc.Name), record.LiveSettings.Get(state, "")
	changes := Diff(getFamilyRevision(state, old), doc)
	next := *cmp.Or(old, &record.Family{Name: doc.Name})
	if err := opts.checkIfMatch(next.Revision); err != nil {
		return zero, err
	}
	if next.Source, err = opts.resolveOwner(next.Source, len(changes) > 0); err != nil {
		return zero, err
	}
	templates := map[string]render.Template{}
	if len(changes) > 0 {
		templates[doc.Name] = render.Template{CompiledFamily: compiled, Values: getLatestValues(state)}
	}
	analysis, err := r.analyzeImpact(ctx, state, templates, opts)
	if err != nil {
		return zero, err
	}
	instances := countInstances(state, "")
	return writeWithImpact(ctx, analysis, opts, func(tx *store.Txn) (Result[model.Family], error) {
		if record.Families.Get(tx, doc.Name) != old || record.LiveSettings.Get(tx, "") != settings {
			return zero, errConcurrentUpdate
		}
		restarts, err := analysis.validateInTxn(tx)
		if err != nil {
			return zero, err
		}
		next, action := next, model.ActionUpdate
		switch {
		case len(changes) > 0:
			next.Revision, next.UsesValues = opts.getNextRevision(tx, next.Revision), compiled.UsesValues()
			putFamily(tx, &next, doc)
		case next.Source != old.Source:
			record.Families.Put(tx, next.Name, &next)
		default:
			action = model.ActionNone
		}
		if old == nil {
			action = model.ActionCreate
		}
		return Result[model.Family]{Document: newFamilyDocument(tx, &next, instances), Action: action, Preview: newPreview(changes, restarts)}, nil
	})
}

// DeleteFamily deletes a family that has no instances.
func (r *Registry) DeleteFamily(ctx context.Context, caller auth.Principal, name string, opts Options) (Result[model.Family], error) {
	return r.updateFamilyRecord(ctx, caller, name, opts, func(tx *store.Txn, f *record.Family) (model.Action, error) {
		if err := opts.checkDeletable(f.Revision, f.Source); err != nil {
			return "", err
		}
		if n := countInstances(tx, "")[name]; n > 0 {
			return "", model.Errorf(model.CodeConflict, "it is in use: delete its instances first (%d)", n)
		}
		record.Families.Delete(tx, name)
		record.Rollouts.Delete(tx, name)
		return model.ActionDelete, nil
	})
}

// ResumeFamily resumes a halted rollout. It does nothing to a rollout in any other state.
func (r *Registry) ResumeFamily(ctx context.Context, caller auth.Principal, name string, opts Options) (Result[model.Family], error) {
	return r.updateFamilyRecord(ctx, caller, name, opts, func(tx *store.Txn, f *record.Family) (model.Action, error) {
		if err := opts.checkIfMatch(f.Revision); err != nil || record.GetRolloutStatus(tx, f).State != model.RolloutHalted {
			return model.ActionNone, err
		}
		f.Resumed = tx.Revision()
		record.Families.Put(tx, name, f)
		return model.ActionUpdate, nil
	})
}

// updateFamilyRecord calls change in a transaction, with a copy of the family's record. It requires the role admin.
func (r *Registry) updateFamilyRecord(ctx context.Context, caller auth.Principal, name string, opts Options, change func(*store.Txn, *record.Family) (model.Action, error)) (Result[model.Family], error) {
	if err := caller.Authorize(model.RoleAdmin); err != nil {
		return Result[model.Family]{}, err
	}
	state, err := r.readState(ctx)
	if err != nil {
		return Result[model.Family]{}, err
	}
	instances := countInstances(state, "")
	return commitWrite(ctx, r, opts, func(tx *store.Txn) (Result[model.Family], error) {
		stored := record.Families.Get(tx, name)
		if stored == nil {
			return Result[model.Family]{}, newFamilyNotFoundError(tx, caller, name)
		}
		f := *stored
		action, err := change(tx, &f)
		return Result[model.Family]{Document: newFamilyDocument(tx, &f, instances), Action: action}, validation.WithSubject("family "+name, err)
	})
}

// Family returns a family that the caller may use.
func (r *Registry) Family(v store.View, caller auth.Principal, name string) (*model.Family, error) {
	if err := caller.Authorize(model.RoleViewer); err != nil {
		return nil, err
	}
	f := record.Families.Get(v, name)
	if f == nil || !mayUseFamily(v, caller, name) {
		return nil, newFamilyNotFoundError(v, caller, name)
	}
	return newVisibleFamilyDocument(v, caller, f, countVisibleInstances(v, caller)), nil
}

// Families returns the families that the caller may use, by name.
func (r *Registry) Families(v store.View, caller auth.Principal) []*model.Family {
	docs, instances := []*model.Family{}, countVisibleInstances(v, caller)
	for name, f := range record.Families.Scan(v, "") {
		if mayUseFamily(v, caller, name) {
			docs = append(docs, newVisibleFamilyDocument(v, caller, f, instances))
		}
	}
	return docs
}

// newVisibleFamilyDocument omits the rollout's details unless the caller is an admin, since they name other tenants' instances.
func newVisibleFamilyDocument(v store.View, caller auth.Principal, f *record.Family, instances map[string]int) *model.Family {
	doc := newFamilyDocument(v, f, instances)
	if !caller.IsAdmin() {
		doc.Status.Rollout = model.RolloutStatus{State: doc.Status.Rollout.State}
	}
	return doc
}

func newFamilyDocument(v store.View, f *record.Family, instances map[string]int) *model.Family {
	doc := *getFamilyRevision(v, f)
	doc.Revision, doc.Source = f.Revision, f.Source
	doc.Status = &model.FamilyStatus{Instances: instances[f.Name], Rollout: record.GetRolloutStatus(v, f)}
	return &doc
}

func mayUseFamily(v store.View, caller auth.Principal, name string) bool {
	tenant := getTenant(v, caller.DefaultTenant())
	return caller.IsAdmin() || caller.HasRole(model.RoleViewer) && tenant != nil && (len(tenant.Families) == 0 || slices.Contains(tenant.Families, name))
}

func newFamilyNotFoundError(v store.View, caller auth.Principal, name string) error {
	names := slices.DeleteFunc(slices.Collect(record.Families.Keys(v, "")), func(n string) bool { return !mayUseFamily(v, caller, n) })
	return newNotFoundError("family", name, document.Suggest(name, names))
}

func countVisibleInstances(v store.View, caller auth.Principal) map[string]int {
	tenant, _ := caller.AuthorizeTenant("") // It cannot fail for an empty name and a caller with a role.
	return countInstances(v, tenant)
}

// countInstances counts the instances of a tenant, or of all if it is "", by family. It decodes no record.
func countInstances(v store.View, tenant string) map[string]int {
	counts := map[string]int{}
	for key := range record.Instances.Keys(v, record.GetTenantPrefix(tenant)) {
		counts[model.RefFromKey(key).Family]++
	}
	return counts
}
