package source

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/kind"
	"github.com/regent-cp/regent/internal/reconcile"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/source/manifest"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

const (
	// maxConcurrentWrites is how many writes are in flight at once, so that they share commits.
	maxConcurrentWrites = 64
	// A failed sync is retried after retryDelayFactor times its own duration, within these limits.
	retryDelayFactor = 10
	minRetryDelay    = 500 * time.Millisecond
	maxRetryDelay    = 10 * time.Second
)

// syncLoop is the state of Syncer.Apply during one term.
type syncLoop struct {
	*Syncer
	writer    registry.Writer
	startedAt time.Time

	// scanned and records are the inputs of the last sync.
	scanned *scanResult
	records []*record.Source
	// digests holds the digest that this term has stored for each directory, by record id.
	digests   map[string]string
	documents map[model.Key]*documentState
	// needsPrune is true while the store may hold a document that no file defines.
	needsPrune bool
	// pruned is the scan for which PruneDelay last elapsed.
	pruned *scanResult
	// pruneFailures holds the documents that the last prune could not delete.
	pruneFailures map[model.Key]*pruneCandidate
	// retryAt is when the last sync is retried. It is zero if nothing failed.
	retryAt time.Time
}

// documentState is a document in a manifest directory, and the result of writing it.
type documentState struct {
	doc       manifest.Document
	key       model.Key
	directory *directory
	// isDuplicate is true if another document has the same key. Neither is written.
	isDuplicate bool
	isApplied   bool
	err         error
}

// Apply keeps the directories' documents applied until ctx is cancelled or the
// store stops. Every write goes through writer.
func (s *Syncer) Apply(ctx context.Context, writer registry.Writer) {
	loop := &syncLoop{Syncer: s, writer: writer, startedAt: time.Now(), needsPrune: true}
	s.scan(isNeverTouched)
	if err := (reconcile.Group{loop, reconcile.RunnableFunc(s.watchRecords)}).Run(ctx); err != nil {
		s.cfg.Log.Warn("manifest sync stopped: the store watch failed", zap.Error(err))
	}
}

// watchRecords notifies the sync loop when a directory's record changes, as it does on `regent sources accept`.
func (s *Syncer) watchRecords(ctx context.Context) error {
	return reconcile.Watch(ctx, s.cfg.Store, nil, func(change reconcile.Change) error {
		isSourceKey := func(key string) bool { _, ok := record.Sources.Match(key); return ok }
		if change.Previous == nil || slices.ContainsFunc(change.Keys, isSourceKey) {
			s.changed.Notify()
		}
		return nil
	})
}

// Run implements reconcile.Runnable.
func (l *syncLoop) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		if l.needsSync() {
			l.syncAndScheduleRetry(ctx)
		}
		var timer <-chan time.Time
		if at, ok := l.getNextSyncTime(); ok {
			timer = time.After(time.Until(at))
		}
		select {
		case <-ctx.Done():
		case <-l.changed:
		case <-timer:
		}
	}
	return nil
}

func (l *syncLoop) needsSync() bool {
	if l.getLatestScan() != l.scanned || !slices.Equal(listRecords(l.cfg.Store.CachedState()), l.records) {
		return true
	}
	at, ok := l.getNextSyncTime()
	return ok && !time.Now().Before(at)
}

// getNextSyncTime returns the time of the next retry or prune, if either is pending.
func (l *syncLoop) getNextSyncTime() (time.Time, bool) {
	at := l.retryAt
	if pruneAt := l.getPruneTime(); l.needsPrune && l.pruned != l.scanned && (at.IsZero() || pruneAt.Before(at)) {
		at = pruneAt
	}
	return at, !at.IsZero()
}

func (l *syncLoop) syncAndScheduleRetry(ctx context.Context) {
	start := time.Now()
	shouldRetry, err := l.sync(ctx)
	delay := max(minRetryDelay, min(retryDelayFactor*time.Since(start), maxRetryDelay))
	if err != nil && ctx.Err() == nil {
		l.cfg.Log.Warn("manifest sync failed", zap.Strings("directories", l.cfg.Directories), zap.Duration("retry_in", delay), zap.Error(err))
	}
	if l.retryAt = (time.Time{}); shouldRetry || err != nil {
		l.retryAt = time.Now().Add(delay)
	}
}

func listRecords(v store.View) (sources []*record.Source) {
	for _, source := range record.Sources.Scan(v, "") {
		sources = append(sources, source)
	}
	return sources
}

// sync applies the directories to the store, and reports whether any write or deletion should be retried.
func (l *syncLoop) sync(ctx context.Context) (shouldRetry bool, err error) {
	l.scanned, l.records = l.getLatestScan(), listRecords(l.cfg.Store.CachedState())
	if !time.Now().Before(l.getPruneTime()) {
		l.pruned = l.scanned
	}
	state, err := l.cfg.Store.ReadLinearizable(ctx)
	if err != nil {
		return true, err
	}
	l.records = listRecords(state)
	if slices.ContainsFunc(l.records, func(s *record.Source) bool { return s.Accepted != nil }) {
		// An acceptance covers the files as they are now, which the watcher may not have scanned yet.
		l.scan(isNeverTouched)
		l.scanned = l.getLatestScan()
	}
	directories := l.matchRecords(state, l.scanned.snapshots)
	if err := l.recordDigests(ctx, directories); err != nil {
		return true, err
	}
	l.collectDocuments(directories)
	for l.putDocuments(ctx) {
	}
	if l.needsPrune && l.pruned == l.scanned {
		if err := l.prune(ctx, directories); err != nil {
			return true, err
		}
	}
	for _, d := range l.documents {
		if d.err != nil && !d.isDuplicate {
			shouldRetry = true
			d.directory.errs = append(d.directory.errs, fmt.Errorf("%s: %w", d.doc.Position(), d.err))
		}
	}
	return shouldRetry || len(l.pruneFailures) > 0, l.saveStatuses(ctx, directories)
}

// recordDigests stores each directory's digest before any of its documents, so
// that the next leader cannot mistake an older copy for the one last applied.
func (l *syncLoop) recordDigests(ctx context.Context, directories []*directory) error {
	digests := map[string]string{}
	for _, dir := range directories {
		if dir.Snapshot == nil {
			continue
		}
		before := dir.record
		if before.Digest != l.digests[dir.id] {
			// The store was restored or the term is new, so the stored documents are unknown.
			l.documents, l.needsPrune = nil, true
		}
		if dir.updateRecord(); dir.record.Path != before.Path || dir.record.Digest != before.Digest {
			if err := l.saveRecord(ctx, dir, false); err != nil {
				return err
			}
		}
		digests[dir.id] = dir.record.Digest
	}
	l.digests = digests
	return nil
}

// saveRecord stores a directory's record. It keeps the stored acceptance, unless
// clearAcceptance is true and this sync has processed that same acceptance.
func (l *syncLoop) saveRecord(ctx context.Context, dir *directory, clearAcceptance bool) error {
	return l.writer.Write(ctx, func(tx *store.Txn) error {
		next := dir.record
		if stored := record.Sources.Get(tx, dir.id); stored != nil {
			if next.Accepted = stored.Accepted; clearAcceptance && reflect.DeepEqual(stored.Accepted, dir.record.Accepted) {
				next.Accepted = nil
			}
		}
		record.Sources.Put(tx, dir.id, &next)
		return nil
	})
}

// collectDocuments rebuilds l.documents, and keeps the write result of each unchanged document.
func (l *syncLoop) collectDocuments(directories []*directory) {
	documents := make(map[model.Key]*documentState, len(l.documents))
	for _, dir := range directories {
		if dir.Snapshot == nil {
			continue
		}
		for _, file := range dir.Files {
			for _, doc := range file.Documents {
				d := &documentState{doc: doc, key: doc.Key(), directory: dir}
				d.key.Ref.Location, _ = l.cfg.Registry.LocationName(d.key.Ref.Location)
				if first := documents[d.key]; first != nil {
					first.isDuplicate = true
					dir.errs = append(dir.errs, manifest.NewDuplicateError(first.doc, doc))
					continue
				}
				if old := l.documents[d.key]; old != nil && isSameDocument(old.doc, doc) {
					d.isApplied, d.err = old.isApplied, old.err
				}
				documents[d.key] = d
			}
		}
	}
	for key := range l.documents {
		l.needsPrune = l.needsPrune || documents[key] == nil
	}
	l.documents = documents
}

func isSameDocument(a, b manifest.Document) bool {
	a.Line = b.Line
	return a == b || reflect.DeepEqual(a, b)
}

// putDocuments writes the unapplied documents in dependency order. It reports whether
// to repeat that, because a successful write may have made a rejected document valid.
func (l *syncLoop) putDocuments(ctx context.Context) (shouldRepeat bool) {
	byKind := map[kind.Kind][]*documentState{}
	for _, d := range l.documents {
		if !d.isApplied && !d.isDuplicate && d.directory.shouldApply() {
			byKind[d.doc.Kind] = append(byKind[d.doc.Kind], d)
		}
	}
	var changed, hasFailures bool
	for _, k := range kind.All() {
		documents := byKind[k]
		actions := make([]model.Action, len(documents))
		forEachParallel(ctx, documents, func(i int, d *documentState) {
			accepted := d.directory.record.Accepted
			owner := &registry.Manifest{Path: d.doc.Path, TakeOver: accepted != nil && accepted.TakeOver, Term: l.writer}
			action, err := k.PutInRegistry(ctx, l.cfg.Registry, auth.ManifestPrincipal, d.doc.Object, registry.Options{Manifest: owner})
			if isResultChanged(action, err, d.err) {
				l.logAudit("put", d.key, d.doc.Path, action, err)
			}
			actions[i], d.isApplied, d.err = action, err == nil, err
		})
		for i, d := range documents {
			if hasFailures = hasFailures || !d.isApplied; d.isApplied && actions[i] != model.ActionNone {
				changed, d.directory.hasChanges = true, true
			}
		}
	}
	return changed && hasFailures && ctx.Err() == nil
}

func forEachParallel[T any](ctx context.Context, items []T, do func(int, T)) {
	var group errgroup.Group
	group.SetLimit(maxConcurrentWrites)
	for i, item := range items {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error { do(i, item); return nil })
	}
	_ = group.Wait() // No goroutine returns an error.
}

// saveStatuses stores each directory's status, and releases an unconfigured directory that was accepted or never applied.
func (l *syncLoop) saveStatuses(ctx context.Context, directories []*directory) error {
	for _, dir := range directories {
		if dir.Snapshot == nil && (dir.record.Accepted != nil || dir.record.Digest == "") {
			if err := l.releaseDirectory(ctx, dir); err != nil {
				return err
			}
			continue
		}
		for key, candidate := range l.pruneFailures {
			if l.documents[key] == nil && dir.owns(candidate.path) {
				dir.errs = append(dir.errs, candidate)
			}
		}
		before := dir.record.SourceStatus
		if dir.record.SourceStatus = dir.computeStatus(); dir.record.Accepted == nil && reflect.DeepEqual(before, dir.record.SourceStatus) {
			continue
		}
		if s := dir.record.SourceStatus; !s.Ready {
			l.cfg.Log.Warn("manifest directory is not fully applied", zap.String("directory", s.Path), zap.String("reason", s.Reason), zap.Strings("errors", s.Errors))
		}
		if err := l.saveRecord(ctx, dir, true); err != nil {
			return err
		}
	}
	return nil
}
