package source

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/source/manifest"
)

const (
	// A scan runs debounceDelay after the last event, and at most maxDebounceDelay after the first.
	debounceDelay    = 25 * time.Millisecond
	maxDebounceDelay = 400 * time.Millisecond
	// pollInterval is the interval of checks that have no event, such as of a symlink above a directory.
	pollInterval = 250 * time.Millisecond
	// Network file systems send no events, so the directories are also rescanned after
	// resyncIntervalFactor times the duration of the last scan, within these limits.
	resyncIntervalFactor = 200
	minResyncInterval    = 500 * time.Millisecond
	maxResyncInterval    = 10 * time.Second
)

// watcher is the state of Syncer.Watch.
type watcher struct {
	*Syncer
	// events is nil if no inotify instance could be created.
	events *fsnotify.Watcher
	// walked holds the directories in which any event triggers a scan, and linked the other files that do.
	walked, linked map[string]bool
	roots          []fs.FileInfo
	// touched holds the files with events since the last scan, the first of which came at firstEventAt.
	touched      map[string]bool
	overflowed   bool
	firstEventAt time.Time
	resyncAt     time.Time
	debounce     *time.Timer
	warned       bool
}

// Watch rescans the directories when they change, until ctx is cancelled. It runs on every controller, leader or not.
func (s *Syncer) Watch(ctx context.Context) {
	if len(s.cfg.Directories) == 0 {
		return
	}
	w := &watcher{Syncer: s, touched: map[string]bool{}, roots: make([]fs.FileInfo, len(s.cfg.Directories)), debounce: time.NewTimer(0)}
	defer w.debounce.Stop()
	var events <-chan fsnotify.Event
	var watchErrors <-chan error
	var err error
	if w.events, err = fsnotify.NewWatcher(); err != nil {
		w.warnOnce(err)
	} else {
		defer w.events.Close()
		events, watchErrors = w.events.Events, w.events.Errors
	}
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-events:
			if w.linked[event.Name] || w.walked[event.Name] || w.walked[filepath.Dir(event.Name)] {
				w.touched[event.Name] = true
				w.scheduleScan()
			}
		case err := <-watchErrors:
			w.cfg.Log.Debug("manifest directory watch may have missed events; rereading every file", zap.Error(err))
			w.overflowed = true
			w.scheduleScan()
		case <-w.debounce.C:
			w.rescan()
		case <-ticker.C:
			if w.refreshRoots() || time.Now().After(w.resyncAt) {
				w.scheduleScan()
			}
			if state := s.cfg.Store.CachedState(); state != nil {
				s.history.dropSuperseded(state)
			}
		}
	}
}

func (w *watcher) warnOnce(err error) {
	if !w.warned {
		w.warned = true
		w.cfg.Log.Warn("watching a manifest directory failed; changes are detected only by periodic scans", zap.Strings("directories", w.cfg.Directories), zap.Error(err))
	}
}

func (w *watcher) scheduleScan() {
	if w.firstEventAt.IsZero() {
		w.firstEventAt = time.Now()
	}
	w.debounce.Reset(min(debounceDelay, maxDebounceDelay-time.Since(w.firstEventAt)))
}

// refreshRoots updates w.roots, and reports whether a configured path now resolves to a different directory.
func (w *watcher) refreshRoots() (moved bool) {
	for i, path := range w.cfg.Directories {
		info, _ := os.Stat(path) // Nil if the path does not exist, which the scan reports.
		moved = moved || (info == nil) != (w.roots[i] == nil) || info != nil && !os.SameFile(info, w.roots[i])
		w.roots[i] = info
	}
	return moved
}

func (w *watcher) rescan() {
	start := time.Now()
	w.refreshRoots()
	snapshots := w.scan(func(path string) bool { return w.overflowed || w.touched[path] })
	w.resyncAt = time.Now().Add(min(max(resyncIntervalFactor*time.Since(start), minResyncInterval), maxResyncInterval))
	w.touched, w.overflowed, w.firstEventAt = map[string]bool{}, false, time.Time{}
	// A change between the scan and a new watch has sent no event.
	if w.events != nil && w.updateWatches(snapshots) {
		w.scheduleScan()
	}
}

// updateWatches watches the directories that the snapshots were read from, and reports whether any is new.
func (w *watcher) updateWatches(snapshots []*manifest.Snapshot) (added bool) {
	w.walked, w.linked = map[string]bool{}, map[string]bool{}
	unwatched := map[string]bool{}
	for _, snapshot := range snapshots {
		for _, directory := range snapshot.Directories {
			w.walked[directory], unwatched[directory] = true, true
		}
		for _, file := range snapshot.Linked {
			w.linked[file], unwatched[filepath.Dir(file)] = true, true
		}
	}
	for _, directory := range w.events.WatchList() {
		if !unwatched[directory] {
			_ = w.events.Remove(directory) // The directory may have been deleted.
		}
		delete(unwatched, directory)
	}
	for directory := range unwatched {
		if err := w.events.Add(directory); err == nil {
			added = true
		} else if !errors.Is(err, fs.ErrNotExist) {
			w.warnOnce(err)
		}
	}
	return added
}
