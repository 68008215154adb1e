package registry

import (
	"maps"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/model"
)

// recordPauseOverrides returns Settings.OverriddenPauses after the API has replaced old, which a manifest owns, with doc.
func recordPauseOverrides(stored map[string]*bool, old, doc *model.Settings) map[string]*bool {
	overrides := map[string]*bool{}
	for name, location := range old.Locations {
		overrides[name] = location.Paused
	}
	for name := range doc.Locations {
		overrides[name] = old.Locations[name].Paused
	}
	maps.Copy(overrides, stored)
	maps.DeleteFunc(overrides, func(name string, inManifest *bool) bool {
		return record.EqualJSON(inManifest, doc.Locations[name].Paused)
	})
	return overrides
}

// applyPauseOverrides copies the overridden pauses from old into doc, which is from a
// manifest, unless the manifest's value has changed. It returns the overrides that remain.
func applyPauseOverrides(stored map[string]*bool, old, doc *model.Settings) map[string]*bool {
	overrides := map[string]*bool{}
	for name, inManifest := range stored {
		location := doc.Locations[name]
		if !record.EqualJSON(inManifest, location.Paused) {
			continue
		}
		overrides[name] = inManifest
		if location.Paused = old.Locations[name].Paused; location.Paused == nil && len(location.Values) == 0 {
			delete(doc.Locations, name)
		} else {
			doc.Locations[name] = location
		}
	}
	return overrides
}
