package registry

import (
	"context"
	"errors"
	"fmt"

	"github.com/regent-cp/regent/internal/admission"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Options holds the preconditions and the origin of a write.
type Options struct {
	// DryRun makes every check, and changes nothing.
	DryRun bool
	// IfMatch is the revision that the document must have. 0 means that it must not exist.
	IfMatch *uint64
	// Manifest is set if the write comes from a file rather than the API.
	Manifest *Manifest

	// estimatedBytes estimates the bytes that the write stores, beyond baseWriteSize.
	estimatedBytes int
}

// Manifest is the file that a write comes from.
type Manifest struct {
	Path string
	// TakeOver transfers to the file a document that the API owns.
	TakeOver bool
	// Term fences the write, so that a deposed leader's copy changes nothing.
	Term Writer
}

// Writer commits a change to the store.
type Writer interface {
	Write(ctx context.Context, fn func(*store.Txn) error) error
}

// Result is what a write did.
type Result[T any] struct {
	// Document is as the write left it, or as a deletion found it.
	Document *T
	Action   model.Action
	// Preview is set by a dry run.
	Preview *model.Preview
}

// errDryRun makes the store discard a write that has passed every check.
var errDryRun = errors.New("dry run")

// The limits of one tenant's writes on one controller. Writes past them wait outside the store's queue.
const (
	// maxPendingWrites limits the instance writes between validation and commit.
	maxPendingWrites = 128
	// maxQueuedBytes limits the store's queue to about two commits ahead of another tenant's write.
	maxQueuedBytes = 2 * store.MaxBytes
	baseWriteSize  = 1 << 10
	// maxRollbackReads limits the rollbacks that read and decode a history.
	maxRollbackReads = 2
)

func acquireLease(ctx context.Context, pool *admission.Pool, key string, weight int) (admission.Lease, error) {
	lease, err := pool.Acquire(ctx, key, int64(weight))
	if err != nil {
		err = newCanceledError(err)
	}
	return lease, err
}

func newCanceledError(cause error) error {
	return fmt.Errorf("%w: %w", model.Errorf(model.CodeUnavailable, "the write was canceled in the queue"), cause)
}

// getState returns the cached state, and blocks only before the store's first load.
func (r *Registry) getState(ctx context.Context) (*store.State, error) {
	if state := r.cfg.Store.CachedState(); state != nil {
		return state, nil
	}
	return r.readState(ctx)
}

// readState returns the latest state, and releases the request's CPU slot.
func (r *Registry) readState(ctx context.Context) (*store.State, error) {
	admission.ReleaseSlot(ctx)
	return r.cfg.Store.ReadLinearizable(ctx)
}

// commitWrite commits fn, which must not validate or render: it delays every other commitWrite.
// A dry run takes the same path, up to the commit itself.
func commitWrite[T any](ctx context.Context, r *Registry, opts Options, fn func(*store.Txn) (Result[T], error)) (Result[T], error) {
	var writer Writer = r.cfg.Store
	if opts.Manifest != nil {
		writer = opts.Manifest.Term
	} else {
		lease, err := acquireLease(ctx, r.queuedBytes, admission.GetTenant(ctx), baseWriteSize+opts.estimatedBytes)
		if err != nil {
			return Result[T]{}, err
		}
		defer lease.Release()
	}
	admission.ReleaseSlot(ctx)
	var result Result[T]
	err := writer.Write(ctx, func(tx *store.Txn) (err error) {
		tx.MarkUsed()
		if result, err = fn(tx); err == nil && opts.DryRun {
			return errDryRun
		}
		return err
	})
	switch {
	case errors.Is(err, errDryRun):
		if result.Preview == nil {
			result.Preview = newPreview(nil, nil)
		}
		result.Preview.Action = result.Action
	case err != nil:
		return Result[T]{}, err
	default:
		result.Preview = nil
	}
	return result, nil
}

func newPreview(changes []model.Change, restarts []model.Restart) *model.Preview {
	return &model.Preview{Changes: append([]model.Change{}, changes...), Restarts: append([]model.Restart{}, restarts...)}
}

// getNextRevision returns the revision of the written document. A dry run keeps current.
func (o Options) getNextRevision(tx *store.Txn, current uint64) uint64 {
	if o.DryRun {
		return current
	}
	return tx.Revision()
}

// checkIfMatch checks IfMatch against a document's revision, which is 0 if there is no document.
func (o Options) checkIfMatch(revision uint64) error {
	switch {
	case o.IfMatch == nil || *o.IfMatch == revision:
		return nil
	case *o.IfMatch == 0:
		return model.Errorf(model.CodeChanged, "it already exists, at revision %d", revision)
	case revision == 0:
		return model.Errorf(model.CodeChanged, "it does not exist, so it is not at revision %d", *o.IfMatch)
	}
	return model.Errorf(model.CodeChanged, "it is at revision %d, not %d: read it again", revision, *o.IfMatch)
}

// resolveOwner returns a document's source after a write, or fails if the writer
// does not own the document. The API may write any document back unchanged.
func (o Options) resolveOwner(source string, changes bool) (string, error) {
	switch {
	case o.Manifest != nil && source == model.SourceAPI && !o.Manifest.TakeOver:
		return "", model.Errorf(model.CodeConflict,
			"the API owns it: delete it there, or give it to the file with `regent sources accept --take-over`")
	case o.Manifest != nil:
		return o.Manifest.Path, nil
	case !changes:
		return source, nil
	case record.IsManifestSource(source):
		return "", model.Errorf(model.CodeConflict, "the manifest %s owns it: change it there", source)
	}
	return model.SourceAPI, nil
}

// checkDeletable checks the preconditions of deleting a document.
func (o Options) checkDeletable(revision uint64, source string) error {
	if err := o.checkIfMatch(revision); err != nil {
		return err
	}
	_, err := o.resolveOwner(source, true)
	return err
}
