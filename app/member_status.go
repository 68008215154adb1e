package app

import (
	"maps"
	"slices"
	"sync"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// problemKind identifies the source of a problem. A controller reports at most one problem of each kind.
type problemKind int

const (
	problemSecretsKey problemKind = iota
	problemReload
)

// memberReporter publishes this controller's entry in `regent status`, through the lock.
type memberReporter struct {
	lock store.Lock

	mu       sync.Mutex
	self     model.Controller
	problems map[problemKind]string
}

func (r *memberReporter) setLocations(names []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.self.Locations = slices.Sorted(slices.Values(names))
	r.lock.Announce(r.self)
}

func (r *memberReporter) setClusterID(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.self.ClusterID = id
	r.lock.Announce(r.self)
}

// reportProblem sets the problem of a kind, or clears it if err is nil. It reports whether the problem changed.
func (r *memberReporter) reportProblem(kind problemKind, err error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.problems[kind]
	if err != nil {
		r.problems[kind] = err.Error()
	} else {
		delete(r.problems, kind)
	}
	if r.problems[kind] == before {
		return false
	}
	r.self.Problems = slices.Sorted(maps.Values(r.problems))
	r.lock.Announce(r.self)
	return true
}
