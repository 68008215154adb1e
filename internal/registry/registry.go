// Package registry is the only write path for users' changes, whether they come
// from the API or from a manifest. It checks validity, ownership and quota,
// keeps history, and assembles documents from what is stored.
//
// Each method that takes an auth.Principal requires the role that docs/api.md
// lists for its route. The other methods authorize nothing.
package registry

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/regent-cp/regent/internal/admission"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/quota"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/render"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Config holds the dependencies of a Registry.
type Config struct {
	Store *store.Store
	Keys  *secret.Keyring
	// Defaults holds the settings from the controller's config.
	Defaults model.Settings
	// NoOverlay ignores the Settings document, except for its values.
	NoOverlay bool
}

// Registry reads and writes users' documents. It is safe for concurrent use.
// What it returns shares maps with the store, and must not be modified.
type Registry struct {
	cfg            Config
	locations      atomic.Pointer[locationIndex]
	cachedSettings atomic.Pointer[effectiveSettings]
	renderer       *render.Renderer
	quotas         *quota.Tracker

	// instanceLocks is keyed by instance, and the other pools by tenant.
	instanceLocks, pendingWrites, queuedBytes, rollbackReads *admission.Pool
}

// New returns a Registry with no locations.
func New(cfg Config) *Registry {
	r := &Registry{cfg: cfg, quotas: quota.NewTracker(cfg.Store)}
	r.instanceLocks = admission.NewPool(1, admission.Unlimited)
	r.rollbackReads = admission.NewPool(maxRollbackReads, admission.Unlimited)
	r.pendingWrites = admission.NewPool(maxPendingWrites, admission.Unlimited)
	r.queuedBytes = admission.NewPool(maxQueuedBytes, admission.Unlimited)
	r.renderer = render.New(cfg.Keys, func(name string) (model.Engine, render.WorkloadValidator) {
		l, _ := r.getLocation(name)
		return l.Engine, l.Driver
	})
	r.SetLocations(nil)
	return r
}

// Location is a location in this controller's config.
type Location struct {
	Name    string
	Aliases []string
	Engine  model.Engine
	Driver  render.WorkloadValidator
	// TrustTenants lets every tenant run code there even if it is not isolated.
	TrustTenants bool
}

// locationIndex holds each location by its name and by each alias.
type locationIndex map[string]Location

// SetLocations replaces the configured locations.
func (r *Registry) SetLocations(all []Location) {
	byName := locationIndex{}
	for _, l := range all {
		byName[l.Name] = l
		for _, alias := range l.Aliases {
			byName[alias] = l
		}
	}
	r.locations.Store(&byName)
}

func (r *Registry) getLocation(name string) (Location, bool) {
	l, ok := (*r.locations.Load())[name]
	return l, ok
}

// LocationName resolves an alias. It returns a name that is not configured unchanged, with false.
func (r *Registry) LocationName(name string) (string, bool) {
	l, ok := r.getLocation(name)
	return cmp.Or(l.Name, name), ok
}

// Locations returns the configured locations, sorted by name, as the leader last observed them.
func (r *Registry) Locations(v store.View) []model.Location {
	docs, settings := []model.Location{}, r.Settings(v)
	for name, l := range *r.locations.Load() {
		if name != l.Name {
			continue
		}
		observed := cmp.Or(record.Locations.Get(v, name), &record.Location{Reason: "the leader has not reached it yet"})
		docs = append(docs, model.Location{
			Name: name, Aliases: l.Aliases, Engine: l.Engine, Paused: settings.Paused(name),
			Healthy: observed.Reachable, Reason: observed.Reason, Traits: observed.Traits, Foreign: observed.Foreign, Capabilities: observed.Capabilities,
		})
	}
	slices.SortFunc(docs, func(a, b model.Location) int { return strings.Compare(a.Name, b.Name) })
	return docs
}

func (r *Registry) suggestLocation(name string) string {
	return document.Suggest(name, slices.Collect(maps.Keys(*r.locations.Load())))
}

func newNotFoundError(kind, name, hint string) error {
	return model.Errorf(model.CodeNotFound, "there is no %s %q%s", kind, name, hint)
}
