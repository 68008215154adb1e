//go:build linux

package logfile

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/clock"
)

// Rotator keeps every registered log within MaxBytes. The zero value is ready to use.
type Rotator struct {
	mu sync.Mutex
	// files is indexed by deployment ID and path.
	files map[string]map[string]*File
}

// Register returns the File for a path, and adds it to a deployment's logs if it is new.
func (r *Rotator) Register(deploymentID, path string) *File {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.files == nil {
		r.files = map[string]map[string]*File{}
	}
	if r.files[deploymentID] == nil {
		r.files[deploymentID] = map[string]*File{}
	}
	if r.files[deploymentID][path] == nil {
		r.files[deploymentID][path] = &File{path: path, removed: make(chan struct{})}
	}
	return r.files[deploymentID][path]
}

// Unregister drops a deployment's logs. Their followers get EOF at the end of the file.
func (r *Rotator) Unregister(deploymentID string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.files[deploymentID] {
		close(l.removed)
	}
	delete(r.files, deploymentID)
}

// Run trims every log once a second, and growing logs fastPollCount times a second, until ctx ends.
func (r *Rotator) Run(ctx context.Context, log *zap.Logger) {
	const fastPollCount = 20
	for clock.Sleep(ctx, time.Second) {
		for growing := r.trimAll(log); len(growing) > 0; growing = r.trimAll(log) {
			for range fastPollCount {
				if !clock.Sleep(ctx, time.Second/fastPollCount) {
					return
				}
				for _, l := range growing {
					l.Trim(log)
				}
			}
		}
	}
}

// trimAll returns the logs that are large and growing.
func (r *Rotator) trimAll(log *zap.Logger) []*File {
	var all []*File
	r.mu.Lock()
	for _, files := range r.files {
		all = slices.AppendSeq(all, maps.Values(files))
	}
	r.mu.Unlock()
	return slices.DeleteFunc(all, func(l *File) bool { return !l.Trim(log) })
}
