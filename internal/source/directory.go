package source

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/source/manifest"
	"github.com/regent-cp/regent/internal/store"
)

// directory is a configured manifest directory and its record, during one sync.
type directory struct {
	// Snapshot is nil if the directory has a record but is not in this leader's config.
	*manifest.Snapshot
	id     string
	record record.Source
	// isHeld is true if this copy may be older than the one last applied.
	isHeld bool
	// hasChanges is true once the sync has changed or deleted a document.
	hasChanges bool
	errs       []error
}

// matchRecords matches the configured directories with the stored records. Controllers
// may keep their copies at different paths, so it matches by path, then digest, then order.
func (s *Syncer) matchRecords(v store.View, snapshots []*manifest.Snapshot) []*directory {
	var directories []*directory
	for id, source := range record.Sources.Scan(v, "") {
		directories = append(directories, &directory{id: id, record: *source})
	}
	unmatched := slices.Clone(snapshots)
	for _, matches := range []func(*directory, string) bool{
		func(dir *directory, path string) bool { return dir.record.Path == path },
		func(dir *directory, path string) bool { return slices.Contains(dir.record.Former, path) },
		func(dir *directory, path string) bool { return s.history.has(path, dir.record.Digest) },
		func(*directory, string) bool { return true },
	} {
		unmatched = slices.DeleteFunc(unmatched, func(snapshot *manifest.Snapshot) bool {
			i := slices.IndexFunc(directories, func(dir *directory) bool { return dir.Snapshot == nil && matches(dir, snapshot.Path) })
			if i >= 0 {
				directories[i].Snapshot = snapshot
			}
			return i >= 0
		})
	}
	for i, snapshot := range unmatched {
		directories = append(directories, &directory{Snapshot: snapshot, id: fmt.Sprintf("%016x-%03d", v.Revision(), i)})
	}
	for _, dir := range directories {
		if dir.Snapshot != nil {
			appliedDigest := dir.record.Digest
			dir.isHeld = appliedDigest != "" && !s.history.has(dir.Path, appliedDigest) && (dir.record.Accepted == nil || dir.Digest == "")
		}
	}
	return directories
}

// shouldApply reports whether the directory's documents are to be written.
func (dir *directory) shouldApply() bool {
	return dir.Snapshot != nil && !dir.isHeld && dir.Digest != ""
}

// updateRecord sets the record's path to this copy's, and its digest too if the copy is applied.
func (dir *directory) updateRecord() {
	r := &dir.record
	if r.Path != "" && r.Path != dir.Path && !slices.Contains(r.Former, r.Path) {
		r.Former = append(slices.Clip(r.Former), r.Path)
	}
	r.Path = dir.Path
	if dir.shouldApply() {
		r.Digest = dir.Digest
	}
}

// owns reports whether a document with this source came from the directory, under any leader.
func (dir *directory) owns(source string) bool {
	isWithin := func(path string) bool { return strings.HasPrefix(source, path+string(filepath.Separator)) }
	return isWithin(dir.record.Path) || slices.ContainsFunc(dir.record.Former, isWithin)
}

// isFullyParsed reports whether every document in the directory is known. Otherwise
// a document that appears to be removed may have moved to an unreadable file.
func (dir *directory) isFullyParsed() bool {
	return dir.Snapshot == nil ||
		!dir.isHeld && dir.Err == nil && !slices.ContainsFunc(dir.Files, func(file *manifest.File) bool { return file.Err != nil })
}
