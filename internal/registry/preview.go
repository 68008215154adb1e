package registry

import (
	"maps"
	"slices"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// buildPreview returns the result of a dry run, except for its Action.
func (p *pendingWrite) buildPreview(v store.View) *model.Preview {
	var from, to *record.Revision
	var inherited *model.InheritedState
	if p.old != nil {
		from = newHistoryEntry(p.old)
	} else {
		storage := record.GetStorage(v, &p.next)
		retained := record.ValueOrZero(record.ValueOrZero(storage).Released)
		// A retained secret is a change only if the write replaces it.
		from = &record.Revision{Secrets: (&record.Instance{Secrets: retained.Secrets}).GetSecretVersions()}
		inherited = p.describeInheritedState(v, storage, retained)
	}
	if !p.next.Deleting {
		to = newHistoryEntry(&p.next)
	}
	preview := newPreview(diffRevisions(from, to), nil)
	preview.Inherits = inherited
	if restart := p.predictRestart(v); restart != nil {
		preview.Restarts = append(preview.Restarts, *restart)
	}
	if p.next.Purge && p.storage != nil {
		preview.Destroys = listVolumes(v, p.storage)
	}
	return preview
}

// describeInheritedState returns what a new instance takes over, or nil. storage may be nil.
func (p *pendingWrite) describeInheritedState(v store.View, storage *record.Storage, retained record.RetainedState) *model.InheritedState {
	if storage == nil && p.orphan == nil {
		return nil
	}
	inherited := &model.InheritedState{Orphan: record.ValueOrZero(p.orphan).ID, ImmutableOptions: maps.Clone(retained.ImmutableOptions)}
	if storage != nil {
		inherited.Volumes = listVolumes(v, storage)
	}
	// The family may have made an option mutable, or removed it, since the deletion.
	maps.DeleteFunc(inherited.ImmutableOptions, func(name string, _ model.Value) bool { return p.next.ImmutableOptions[name] == nil })
	for _, name := range slices.Sorted(maps.Keys(retained.Secrets)) {
		if retained.Secrets[name].SameVersion(p.next.Secrets[name]) {
			inherited.Secrets = append(inherited.Secrets, name)
		}
	}
	return inherited
}

// predictRestart returns the restart that the write would cause, or nil.
func (p *pendingWrite) predictRestart(v store.View) *model.Restart {
	switch held := p.getHeldWorkloadHash(); {
	case p.restart && record.ShouldRun(v, p.old):
		return &model.Restart{Ref: p.old.Ref, Causes: []string{"restart"}}
	case held == "" || p.workload == nil || !p.willRun():
		return p.registry.renderer.PredictRestart(v, p.old, &p.next, p.workload)
	case held == p.workload.Hash():
		return nil
	}
	return &model.Restart{Ref: p.old.Ref, Causes: []string{"the end of its hold"}}
}

// newPurgePreview returns the preview of a write that only destroys volumes.
func newPurgePreview(volumes ...model.ListedVolume) *model.Preview {
	preview := newPreview(nil, nil)
	preview.Destroys = volumes
	return preview
}
