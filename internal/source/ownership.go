package source

import (
	"context"
	"fmt"
	"iter"

	"github.com/regent-cp/regent/internal/kind"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// listManifestOwned yields each document of kind k that a file owns, with that file's path.
func listManifestOwned(v store.View, k kind.Kind) iter.Seq2[model.Key, string] {
	return func(yield func(model.Key, string) bool) {
		for ref, source := range k.ListSources(v) {
			if record.IsManifestSource(source) && !yield(model.Key{Kind: k.Name(), Ref: ref}, source) {
				return
			}
		}
	}
}

// releaseDirectory transfers the documents of a directory that is no longer configured to the API, and deletes its record.
func (l *syncLoop) releaseDirectory(ctx context.Context, dir *directory) error {
	state, err := l.cfg.Store.ReadLinearizable(ctx)
	if err != nil {
		return err
	}
	for _, k := range kind.All() {
		for key, path := range listManifestOwned(state, k) {
			if !dir.owns(path) {
				continue
			}
			if err := l.writer.Write(ctx, func(tx *store.Txn) error { k.TransferToAPI(tx, key.Ref); return nil }); err != nil {
				return fmt.Errorf("transferring %s to the API: %w", key, err)
			}
			l.logAudit("disown", key, path, model.ActionUpdate, nil)
		}
	}
	return l.writer.Write(ctx, func(tx *store.Txn) error { record.Sources.Delete(tx, dir.id); return nil })
}
