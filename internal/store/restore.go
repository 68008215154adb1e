package store

import (
	"bufio"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/model"
)

// restoreJob is one call of Store.Restore.
type restoreJob struct {
	store *Store
	force bool
	merge MergeFunc
	// taken is the time of the backup.
	taken time.Time
	// staged is the content of the new generation so far.
	staged *State
	// version is that of restoreKey. Each step swaps it, so a later restore makes an earlier one fail.
	version   uint64
	stepCount int
}

func (r *restoreJob) generation() string { return r.staged.head.Generation }

// runStep runs ops if this is still the latest restore.
func (r *restoreJob) runStep(ctx context.Context, ops ...Op) error {
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout)
	defer cancel()
	r.stepCount++
	mark := Op{Verb: Swap, Key: restoreKey, Value: []byte(r.generation() + " " + strconv.Itoa(r.stepCount)), Version: r.version}
	pairs, err := r.store.backend.Do(ctx, append([]Op{mark}, ops...)...)
	switch {
	case errors.Is(err, ErrConflict):
		return errRestoreSuperseded
	case err != nil:
		return newUnavailableError(err)
	}
	r.version = pairs[0].Version
	return nil
}

func (r *restoreJob) readKey(ctx context.Context, key string) (Pair, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	pair, err := r.store.backend.Get(ctx, key)
	if err != nil {
		return pair, newUnavailableError(err)
	}
	return pair, nil
}

// readCurrentHead returns the head that is to be replaced, which is zero in a wiped store.
func (r *restoreJob) readCurrentHead(ctx context.Context) (head, error) {
	pair, err := r.readKey(ctx, headKey)
	if err != nil || pair.Version == 0 {
		return head{}, err
	}
	h, err := parseHead(pair)
	if err != nil {
		return h, model.Errorf(model.CodeConflict, "%v", err)
	}
	if h.Used && !r.force {
		return h, model.Errorf(model.CodeConflict,
			"the store is in use (cluster %s, revision %d), and only a forced restore drops what it holds", h.Cluster, h.Revision)
	}
	return h, nil
}

// getCachedHead returns the cached head, which remains after the back end is wiped.
func (r *restoreJob) getCachedHead() head {
	if state := r.store.CachedState(); state != nil {
		return state.head
	}
	return head{}
}

// chooseFormat returns the restored store's format. It is never below that of old, or that of the backup, whose
// records may have new fields. It fails if that would lock out an older controller that can open the store now.
func (r *restoreJob) chooseFormat(ctx context.Context, old head, backupFormat int) (int, error) {
	if old.Format >= backupFormat {
		return old.Format, nil
	}
	format, blockers, err := r.store.chooseFormat(ctx)
	if err != nil {
		return 0, newUnavailableError(err)
	}
	if format < backupFormat {
		return 0, newFormatError("this backup", backupFormat, blockers)
	}
	return format, nil
}

// begin supersedes any earlier restore, and deletes the generation that it staged.
func (r *restoreJob) begin(ctx context.Context, header backupHeader) error {
	old, err := r.readCurrentHead(ctx)
	if err != nil {
		return err
	}
	format, err := r.chooseFormat(ctx, old, header.Format)
	if err != nil {
		return err
	}
	// The jump exceeds the sequence numbers of the commits that are made until switchGeneration.
	r.staged = newEmptyState(r.store, format, header.Cluster, max(old.Sequence, r.getCachedHead().Sequence)+revisionJump)
	age, h := min(max(time.Since(header.Taken), 0), maxBackupAge), &r.staged.head
	h.Revision, h.Epoch, h.Used = header.Revision+revisionJump+uint64(age.Seconds()*maxRevisionRate), header.Epoch, true
	mark, err := r.readKey(ctx, restoreKey)
	if err != nil {
		return err
	}
	r.version = mark.Version
	if unfinished, _, ok := strings.Cut(string(mark.Value), " "); ok {
		return r.runStep(ctx, Op{Verb: DeletePrefix, Key: getGenerationPrefix(unfinished)})
	}
	return r.runStep(ctx)
}

// stageRecords commits the records to the new generation, which the head does not reference yet.
func (r *restoreJob) stageRecords(ctx context.Context, lines *bufio.Scanner, expected int) error {
	b, found, last := newBatch(r.staged), 0, ""
	for ; lines.Scan(); found++ {
		record, err := r.store.parseBackupRecord(lines.Bytes())
		switch {
		case lines.Err() != nil: // The line is cut short.
			return newInvalidBackupError("%v", lines.Err())
		case err != nil:
			return newInvalidBackupError("line %d: %v", found+2, err)
		case record.Key <= last:
			return newInvalidBackupError("line %d: its key is out of order", found+2)
		case found >= expected:
			return newInvalidBackupError("it holds more records than its header counts")
		}
		w := &writeRequest{fn: record.put}
		for !b.addWrite(w) {
			if err := r.flushBatch(ctx, b); err != nil {
				return err
			}
			b = newBatch(r.staged)
		}
		if w.result != nil {
			return newInvalidBackupError("line %d: %v", found+2, w.result)
		}
		last = record.Key
	}
	if err := lines.Err(); err != nil {
		return newInvalidBackupError("%v", err)
	}
	if found != expected {
		return newInvalidBackupError("it holds %d of %d records", found, expected)
	}
	return r.flushBatch(ctx, b)
}

func (r *restoreJob) flushBatch(ctx context.Context, b *batch) error {
	err := r.runStep(ctx, b.buildDataOps()...)
	r.staged = &State{head: b.head, records: b.records, store: r.store}
	return err
}

// switchGeneration points the head at the new generation, and deletes the old. The new head has no term and descends
// from no cached state, so every controller reloads and the leader's term ends.
func (r *restoreJob) switchGeneration(ctx context.Context) error {
	for restored := r.staged; ; {
		old, err := r.readCurrentHead(ctx)
		if err == nil {
			err = r.mergePrevious(ctx, old, restored)
		}
		if err != nil {
			return err
		}
		b, seen := newBatch(r.staged), r.getCachedHead()
		b.head.Revision = max(b.head.Revision, old.Revision+revisionJump, seen.Revision+revisionJump)
		b.head.Format = max(b.head.Format, old.Format)
		b.head.Epoch = max(b.head.Epoch, old.Epoch, seen.Epoch)
		ops := append(b.buildCommitOps(old.version), Op{Verb: Delete, Key: restoreKey}, Op{Verb: DeletePrefix, Key: ticketPrefix})
		if old.Generation != "" {
			ops = append(ops, Op{Verb: DeletePrefix, Key: getGenerationPrefix(old.Generation)})
		}
		if err = r.runStep(ctx, ops...); !errors.Is(err, errRestoreSuperseded) {
			return err
		}
		// Either a commit or another restore came first, and only the second stops this one.
		if err = r.enqueueTicket(ctx); err != nil {
			return err
		}
	}
}

// mergePrevious commits the writes of r.merge to the new generation. The cache is read after old, and the
// switch is conditional on old, so no commit falls between the merge and the switch.
func (r *restoreJob) mergePrevious(ctx context.Context, old head, restored *State) error {
	if r.merge == nil {
		return nil
	}
	stale := old.version == 0
	if !stale {
		_, err := r.store.ReadLinearizable(ctx)
		stale = err != nil
	}
	writes := r.merge(Replacement{Previous: r.store.CachedState(), PreviousIsStale: stale, Restored: restored, Taken: r.taken})
	_, err := applyWrites(r.staged, writes, func(b *batch) (*State, error) {
		err := r.flushBatch(ctx, b)
		return r.staged, err
	})
	return err
}

// enqueueTicket joins the commit queue, so that continuous commits cannot starve the restore.
func (r *restoreJob) enqueueTicket(ctx context.Context) error {
	return r.runStep(ctx, Op{Verb: Set, Key: ticketPrefix + r.generation(), Value: []byte(maxTicketTimeout.String())})
}

// discardGeneration deletes the staged data. It has no effect if switchGeneration did commit, which deletes
// restoreKey. If it fails, the next restore deletes the data.
func (r *restoreJob) discardGeneration(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	_ = r.runStep(ctx, Op{Verb: DeletePrefix, Key: getGenerationPrefix(r.generation())}, Op{Verb: Delete, Key: restoreKey})
}

// waitForCache waits until the cache has loaded the new generation. The restore has succeeded even if it times out.
func (r *restoreJob) waitForCache(ctx context.Context) {
	for start := time.Now(); time.Since(start) < bulkTimeout; {
		if _, err := r.store.ReadLinearizable(ctx); err == nil || !clock.Sleep(ctx, retryInterval) {
			return
		}
	}
}
