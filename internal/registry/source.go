package registry

import (
	"context"
	"slices"
	"strings"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// ListSources returns the status of each manifest directory, sorted by path. The caller must require the role admin.
func ListSources(v store.View) []model.SourceStatus {
	sources := []model.SourceStatus{}
	for _, source := range record.Sources.Scan(v, "") {
		sources = append(sources, source.SourceStatus)
	}
	slices.SortFunc(sources, func(a, b model.SourceStatus) int { return strings.Compare(a.Path, b.Path) })
	return sources
}

// AcceptSource requests that the leader apply its copy of the directory a.Source, or of every directory if that is empty.
func (r *Registry) AcceptSource(ctx context.Context, caller auth.Principal, a model.Acceptance, opts Options) (Result[model.Acceptance], error) {
	if err := caller.Authorize(model.RoleAdmin); err != nil {
		return Result[model.Acceptance]{}, err
	}
	return commitWrite(ctx, r, opts, func(tx *store.Txn) (Result[model.Acceptance], error) {
		result := Result[model.Acceptance]{Document: &a, Action: model.ActionNone}
		var others []string
		for _, id := range slices.Collect(record.Sources.Keys(tx, "")) {
			source := *record.Sources.Get(tx, id)
			if a.Source != "" && a.Source != source.Path {
				others = append(others, source.Path)
				continue
			}
			source.Accepted = &record.Acceptance{Revision: tx.Revision(), TakeOver: a.TakeOver}
			record.Sources.Put(tx, id, &source)
			result.Action = model.ActionUpdate
		}
		if a.Source != "" && result.Action == model.ActionNone {
			return result, newNotFoundError("manifest directory", a.Source, document.Suggest(a.Source, others))
		}
		return result, nil
	})
}
