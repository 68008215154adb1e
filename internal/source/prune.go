package source

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/kind"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/model"
)

// pruneCandidate is a stored document that no manifest file defines any more.
type pruneCandidate struct {
	key       model.Key
	path      string
	directory *directory
	// err is why the document was not deleted.
	err error
}

func (c *pruneCandidate) Error() string {
	return fmt.Sprintf("%s was removed from %s, and is not deleted yet: %v", c.key, c.path, c.err)
}

var errInvalidFile = model.Errorf(model.CodeConflict, "that file has an invalid document, which may be this one misspelt")

// getPruneTime returns when the directories will have been unchanged for PruneDelay within this term.
func (l *syncLoop) getPruneTime() time.Time {
	if l.startedAt.After(l.scanned.changedAt) {
		return l.startedAt.Add(l.cfg.PruneDelay)
	}
	return l.scanned.changedAt.Add(l.cfg.PruneDelay)
}

// prune deletes the stored documents that no file defines, in reverse dependency
// order. It deletes nothing unless every directory is fully parsed.
func (l *syncLoop) prune(ctx context.Context, directories []*directory) error {
	if slices.ContainsFunc(directories, func(dir *directory) bool { return !dir.isFullyParsed() }) {
		return nil
	}
	// Without file system events the last scan may be stale, and a deletion must not depend on it.
	if l.scan(isNeverTouched); l.getLatestScan() != l.scanned {
		return nil
	}
	state, err := l.cfg.Store.ReadLinearizable(ctx)
	if err != nil {
		return err
	}
	invalidFiles := map[string]bool{}
	for _, d := range l.documents {
		if code := model.CodeOf(d.err); code == model.CodeInvalid || code == model.CodeNotFound {
			invalidFiles[d.doc.Path] = true
		}
	}
	failures, hasSkipped := map[model.Key]*pruneCandidate{}, false
	for _, k := range slices.Backward(kind.All()) {
		var candidates []*pruneCandidate
		for key, path := range listManifestOwned(state, k) {
			i := slices.IndexFunc(directories, func(dir *directory) bool { return dir.owns(path) })
			switch {
			case l.documents[key] != nil || i < 0:
			case directories[i].shouldApply():
				candidates = append(candidates, &pruneCandidate{key: key, path: path, directory: directories[i]})
			default:
				hasSkipped = true
			}
		}
		forEachParallel(ctx, candidates, func(_ int, c *pruneCandidate) {
			var action model.Action
			if c.err = errInvalidFile; !invalidFiles[c.path] {
				options := registry.Options{Manifest: &registry.Manifest{Path: c.path, Term: l.writer}}
				action, c.err = k.DeleteFromRegistry(ctx, l.cfg.Registry, auth.ManifestPrincipal, c.key.Ref, options)
			}
			var previousErr error
			if previous := l.pruneFailures[c.key]; previous != nil {
				previousErr = previous.err
			}
			if isResultChanged(action, c.err, previousErr) {
				l.logAudit("delete", c.key, c.path, action, c.err)
			}
		})
		for _, c := range candidates {
			if c.err != nil {
				failures[c.key] = c
			} else {
				c.directory.hasChanges = true
			}
		}
	}
	l.pruneFailures, l.needsPrune = failures, hasSkipped || len(failures) > 0
	return ctx.Err()
}
