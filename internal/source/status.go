package source

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/regent-cp/regent/model"
)

// These limit the size of a directory's status in the store.
const (
	maxListedErrors = 20
	maxErrorLength  = 1000
)

// computeStatus returns the directory's status after a sync.
func (dir *directory) computeStatus() model.SourceStatus {
	s := model.SourceStatus{Path: dir.record.Path, Held: dir.isHeld, AppliedAt: dir.record.AppliedAt}
	if dir.Snapshot == nil {
		s.Reason = "it is not in the leader's config, so its documents stay as they are; `regent sources accept` gives them to the API"
		return s
	}
	if dir.hasChanges {
		s.AppliedAt = time.Now().UTC().Truncate(time.Millisecond)
	}
	errs := slices.Clone(dir.errs)
	for _, file := range dir.Files {
		s.Documents += len(file.Documents)
		if file.Err != nil {
			errs = append(errs, file.Err)
		}
	}
	if dir.Err != nil {
		errs = append(errs, dir.Err)
	}
	for _, err := range errs {
		s.Errors = append(s.Errors, truncateError(err))
	}
	slices.Sort(s.Errors)
	s.ErrorCount, s.Errors = len(errs), s.Errors[:min(len(errs), maxListedErrors)]
	switch {
	case dir.Err != nil:
		s.Reason = "the directory cannot be read, so nothing is deleted"
	case dir.Digest == "" && dir.record.Digest != "":
		s.Reason = "the directory is empty, so nothing is deleted"
	case dir.isHeld:
		s.Reason = fmt.Sprintf("the leader's copy may be older than the one last applied (%.8s), which it has never held: "+
			"bring it up to date, or apply it with `regent sources accept`", dir.record.Digest)
	case !dir.isFullyParsed():
		s.Reason = "a file is broken or empty, so nothing is deleted"
	case len(errs) > 0:
		s.Reason = "some documents are refused"
	default:
		s.Ready = true
	}
	return s
}

func truncateError(err error) string {
	text := err.Error()
	return strings.ToValidUTF8(text[:min(len(text), maxErrorLength)], "?")
}
