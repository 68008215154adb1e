package store

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/regent-cp/regent/model"
)

// A backup is gzipped JSON lines: a backupHeader, then one backupRecord for each key.
type backupHeader struct {
	Kind     string    `json:"kind"`
	Format   int       `json:"format"`
	Cluster  string    `json:"cluster"`
	Revision uint64    `json:"revision"`
	Epoch    uint64    `json:"epoch"`
	Taken    time.Time `json:"taken"`
	Records  int       `json:"records"`
}

type backupRecord struct {
	// Key starts with backupStatePrefix or backupArchivePrefix.
	Key   string          `json:"key"`
	Value json.RawMessage `json:"value"`
}

const (
	backupKind          = "RegentBackup"
	backupStatePrefix   = "state/"
	backupArchivePrefix = "archive/"
	// maxRevisionRate exceeds the writes per second of any store. It bounds the revisions that were assigned, and
	// lost, after a backup was taken.
	maxRevisionRate = 100_000
	maxBackupAge    = 10 * 365 * 24 * time.Hour
	// maxBackupCounter keeps a restored revision or epoch far from overflow.
	maxBackupCounter = 1 << 62
)

// clusterIDPattern matches every id from newID. The id becomes part of names on the engines.
var clusterIDPattern = regexp.MustCompile(`^[a-z0-9]{1,32}$`)

var errRestoreSuperseded = model.Errorf(model.CodeConflict, "another restore has started; this one changed nothing")

// Backup writes a consistent snapshot of the store, uncached tables included. Secrets stay encrypted. It writes
// nothing until it has read and checked everything. Tables come from the cache, so a running controller can back up a
// store whose journal is corrupt.
func (s *Store) Backup(ctx context.Context, w io.Writer) error {
	state, err := s.ReadLinearizable(ctx)
	if err != nil {
		return err
	}
	h, records, err := s.readBackupRecords(ctx, state)
	if err != nil {
		return newUnavailableError(err)
	}
	zw := gzip.NewWriter(w)
	lines := json.NewEncoder(zw)
	lines.SetEscapeHTML(false) // Escaping could take a line past the limit of a restore.
	err = lines.Encode(backupHeader{backupKind, h.Format, h.Cluster, h.Revision, h.Epoch, time.Now().UTC(), len(records)})
	for i := 0; i < len(records) && err == nil; i++ {
		err = lines.Encode(records[i])
	}
	if err != nil {
		return fmt.Errorf("write the backup: %w", err)
	}
	return zw.Close()
}

// readBackupRecords returns the uncached and the cached records at one commit, in key order.
func (s *Store) readBackupRecords(ctx context.Context, state *State) (head, []backupRecord, error) {
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout)
	defer cancel()
	archivePrefix := state.head.archivePrefix()
	h, pairs, err := s.listWithHead(ctx, archivePrefix)
	if err != nil {
		return h, nil, err
	}
	cached, err := s.replayToHead(ctx, state, h)
	if err != nil {
		return h, nil, err
	}
	records := make([]backupRecord, 0, len(pairs)+cached.Len())
	for _, p := range pairs {
		if err := checkJSON(p.Value); err != nil {
			return h, nil, fmt.Errorf("the key %s cannot be read, so correct or delete it: %w", p.Key, err)
		}
		records = append(records, backupRecord{backupArchivePrefix + p.Key[len(archivePrefix):], p.Value})
	}
	for e := range scanTree(cached, "", "") {
		records = append(records, backupRecord{backupStatePrefix + e.key, e.value})
	}
	return h, records, nil
}

// replayToHead returns a copy of state's records, with the journal applied up to the later head h.
func (s *Store) replayToHead(ctx context.Context, state *State, h head) (*tree, error) {
	if h.Generation != state.head.Generation {
		return nil, errReloading
	}
	journal, err := s.readJournal(ctx, state.head.Sequence+1, h)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	cached, commit := state.records.Copy(), state.head.Commit
	s.mu.Unlock()
	for _, next := range journal {
		if next.head.Parent != commit {
			break
		}
		next.applyTo(cached)
		commit = next.head.Commit
	}
	if commit != h.Commit {
		return nil, errReloading
	}
	return cached, nil
}

// Restore replaces the whole store, cluster id included, with a backup. The
// data goes into a new generation, and one last transaction switches over, so
// a restore that fails or is killed changes nothing. It works on a wiped
// store. Unless force is set, it refuses a store that users have written to.
func (s *Store) Restore(ctx context.Context, r io.Reader, force bool) error {
	return s.RestoreAndMerge(ctx, r, force, s.merge)
}

// RestoreAndMerge is Restore with another merge than Config.Merge. It may be nil.
func (s *Store) RestoreAndMerge(ctx context.Context, r io.Reader, force bool, merge MergeFunc) error {
	lines, header, err := openBackup(r)
	if err != nil {
		return err
	}
	job := &restoreJob{store: s, force: force, merge: merge, taken: header.Taken}
	if err = job.begin(ctx, header); err != nil {
		return err
	}
	if err = job.stageRecords(ctx, lines, header.Records); err == nil {
		err = job.switchGeneration(ctx)
	}
	if err != nil {
		job.discardGeneration(ctx)
		return err
	}
	job.waitForCache(ctx)
	if job.staged.head.Journal.isFullCompactionPending() {
		_ = s.FinishFullCompaction(ctx) // The restore is done, and later commits finish a full compaction that fails here.
	}
	return nil
}

// newInvalidBackupError returns a CodeInvalid error. reason must not quote the input, which may contain secrets.
func newInvalidBackupError(reason string, args ...any) error {
	return model.Errorf(model.CodeInvalid, "this is not a complete backup of Regent: "+reason, args...)
}

func openBackup(r io.Reader) (*bufio.Scanner, backupHeader, error) {
	var header backupHeader
	zr, err := gzip.NewReader(r)
	if err != nil {
		return nil, header, newInvalidBackupError("%v", err)
	}
	lines := bufio.NewScanner(zr)
	lines.Buffer(nil, 2*MaxBytes)
	lines.Scan()
	err = json.Unmarshal(lines.Bytes(), &header)
	switch {
	case header.Kind == backupKind && header.Format > Format:
		return nil, header, model.Errorf(model.CodeInvalid, "the backup has format %d, above %d: %v", header.Format, Format, ErrNewerFormat)
	case lines.Err() != nil:
		return nil, header, newInvalidBackupError("%v", lines.Err())
	case err != nil || header.Kind != backupKind || header.Format < oldestFormat:
		return nil, header, newInvalidBackupError("line 1 is not a backup header")
	case !clusterIDPattern.MatchString(header.Cluster) || max(header.Revision, header.Epoch) > maxBackupCounter:
		return nil, header, newInvalidBackupError("the cluster id, revision or epoch in line 1 is out of range")
	}
	return lines, header, nil
}

// parseBackupRecord drops the decoders' errors, which quote their input.
func (s *Store) parseBackupRecord(line []byte) (backupRecord, error) {
	var r backupRecord
	if json.Unmarshal(line, &r) != nil || len(r.Value) == 0 {
		return r, errors.New("it is not a JSON object with a key and a value")
	}
	key, isCached := strings.CutPrefix(r.Key, backupStatePrefix)
	if !isCached && !strings.HasPrefix(key, backupArchivePrefix) {
		return r, fmt.Errorf("its key starts with neither %s nor %s", backupStatePrefix, backupArchivePrefix)
	}
	// What the cache already holds is not decoded again.
	if isCached && s.checkValue(s.CachedState().reuseValue(keyValue{key, &storedValue{value: r.Value}})) != nil {
		return r, errors.New("its value does not have the type of its table")
	}
	return r, checkKey(strings.TrimPrefix(key, backupArchivePrefix))
}

// put writes the record as it is.
func (r backupRecord) put(tx *Txn) error {
	if key, isCached := strings.CutPrefix(r.Key, backupStatePrefix); isCached {
		tx.setRecord(keyValue{key, &storedValue{value: r.Value}})
	} else {
		tx.addUncachedOp(Op{Verb: Set, Key: strings.TrimPrefix(r.Key, backupArchivePrefix), Value: r.Value})
	}
	return nil
}
