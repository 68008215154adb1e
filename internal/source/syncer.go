// Package source keeps the documents in manifest directories applied.
//
// Every controller watches its own copy of the directories. The leader writes
// their documents to the registry, unless its copy may be older than the one last applied.
package source

import (
	"cmp"
	"path/filepath"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/notify"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/source/manifest"
	"github.com/regent-cp/regent/internal/store"
)

// Config configures a Syncer.
type Config struct {
	Store    *store.Store
	Registry *registry.Registry
	// Directories holds absolute paths.
	Directories []string
	// DataDir is where the controller stores the digest history of the directories.
	DataDir string
	// PruneDelay is how long the directories must stay unchanged before a deletion. The default is 3 s.
	PruneDelay time.Duration
	Log        *zap.Logger
	Audit      *zap.Logger
}

// Syncer scans one controller's manifest directories, and applies them while that controller leads.
type Syncer struct {
	cfg     Config
	history *digestHistory
	// changed wakes the sync loop after a change of the files or of the directories' records.
	changed notify.Signal

	mu     sync.Mutex
	latest *scanResult
	// snapshots is the last scan. It is newer than latest if files were touched but not changed.
	snapshots []*manifest.Snapshot
}

// scanResult holds a snapshot of every directory, in the order of the config.
type scanResult struct {
	snapshots []*manifest.Snapshot
	// changedAt is when a scan first found this content.
	changedAt time.Time
}

// New returns a Syncer. It does not read the directories.
func New(cfg Config) *Syncer {
	cfg.PruneDelay = cmp.Or(cfg.PruneDelay, 3*time.Second)
	paths := make([]string, len(cfg.Directories))
	for i, path := range cfg.Directories {
		paths[i] = filepath.Clean(path)
	}
	cfg.Directories = paths
	return &Syncer{cfg: cfg, history: loadDigestHistory(cfg.DataDir, paths, cfg.Log), changed: notify.NewSignal()}
}

func isNeverTouched(string) bool { return false }

// scan rereads the directories, and notifies the sync loop if their content changed.
func (s *Syncer) scan(touched func(path string) bool) []*manifest.Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snapshots, changed := make([]*manifest.Snapshot, len(s.cfg.Directories)), s.latest == nil
	for i, path := range s.cfg.Directories {
		var previous *manifest.Snapshot
		if s.snapshots != nil {
			previous = s.snapshots[i]
		}
		snapshots[i] = manifest.Scan(path, previous, touched)
		changed = changed || snapshots[i].Digest != previous.Digest || (snapshots[i].Err == nil) != (previous.Err == nil)
		s.history.add(path, snapshots[i].Digest)
	}
	if s.snapshots = snapshots; changed {
		s.latest = &scanResult{snapshots: snapshots, changedAt: time.Now()}
		s.changed.Notify()
	}
	return snapshots
}

// getLatestScan returns the last scan that differed from the one before it.
func (s *Syncer) getLatestScan() *scanResult {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest
}
