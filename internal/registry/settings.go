package registry

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/render"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

// builtInTuning holds the values of the settings that neither the config nor the Settings document sets.
var builtInTuning = model.Tuning{
	LogLevel:    "info",
	Backoff:     model.Backoff{Min: model.Duration(500 * time.Millisecond), Max: model.Duration(time.Minute)},
	Concurrency: 32,
}

// effectiveSettings caches the result of Settings, with the inputs that it was computed from.
type effectiveSettings struct {
	model.Settings
	stored    *record.Settings
	locations *locationIndex
}

// Settings returns the effective settings: the document over the config over the
// built-in defaults. It omits location values, which instances read through their
// pins. With a nil v there is no document.
func (r *Registry) Settings(v store.View) *model.Settings {
	var stored *record.Settings
	if state, isState := v.(*store.State); v != nil && (!isState || state != nil) && !r.cfg.NoOverlay {
		stored = record.LiveSettings.Get(v, "")
	}
	configured := r.locations.Load()
	if e := r.cachedSettings.Load(); e != nil && e.stored == stored && e.locations == configured {
		return &e.Settings
	}
	e := &effectiveSettings{stored: stored, locations: configured}
	e.Settings = model.Settings{Kind: model.KindSettings, Tuning: builtInTuning, Locations: map[string]model.LocationSettings{}}
	r.overlaySettings(&e.Settings, &r.cfg.Defaults)
	if stored != nil {
		r.overlaySettings(&e.Settings, &stored.Settings)
	}
	e.Backoff.Max = max(e.Backoff.Min, e.Backoff.Max)
	r.cachedSettings.Store(e)
	return &e.Settings
}

func (r *Registry) overlaySettings(base, over *model.Settings) {
	base.Tuning, base.Revision = over.Over(base.Tuning), over.Revision
	for name, l := range over.Locations {
		if name, _ = r.LocationName(name); l.Paused != nil {
			base.Locations[name] = model.LocationSettings{Paused: l.Paused}
		}
	}
}

func getLatestValues(v store.View) record.Values {
	if s := record.LiveSettings.Get(v, ""); s != nil && s.Values != 0 {
		return *record.ValueRevisions.Get(v, record.RevisionKey("", s.Values))
	}
	return nil
}

// SettingsDocument returns the Settings document as it was saved, or an empty one. The caller must require the role admin.
func (r *Registry) SettingsDocument(v store.View) *model.Settings {
	doc := cmp.Or(record.LiveSettings.Get(v, ""), new(record.Settings)).Settings
	doc.Kind = model.KindSettings
	for name, values := range getLatestValues(v) {
		doc.Locations = record.WithEntry(doc.Locations, name, model.LocationSettings{Paused: doc.Locations[name].Paused, Values: values})
	}
	return &doc
}

// PutSettings replaces the Settings document. A change to a location's values is
// checked and rolled out like a change to each family that reads values.
func (r *Registry) PutSettings(ctx context.Context, caller auth.Principal, doc *model.Settings, opts Options) (Result[model.Settings], error) {
	if err := caller.Authorize(model.RoleAdmin); err != nil {
		return Result[model.Settings]{}, err
	}
	if err := cmp.Or(validation.ValidateSettings(doc), validation.ValidateBackoff(doc.Over(r.cfg.Defaults.Over(builtInTuning)).Backoff)); err != nil {
		return Result[model.Settings]{}, validation.WithSubject("settings", err)
	}
	return r.saveSettings(ctx, doc, model.ActionUpdate, opts)
}

// DeleteSettings restores every default.
func (r *Registry) DeleteSettings(ctx context.Context, caller auth.Principal, opts Options) (Result[model.Settings], error) {
	if err := caller.Authorize(model.RoleAdmin); err != nil {
		return Result[model.Settings]{}, err
	}
	return r.saveSettings(ctx, new(model.Settings), model.ActionDelete, opts)
}

func (r *Registry) saveSettings(ctx context.Context, input *model.Settings, action model.Action, opts Options) (Result[model.Settings], error) {
	result, err := retryOnConflict(ctx, r, func(state *store.State) (Result[model.Settings], error) {
		return r.trySaveSettings(ctx, state, input, action, opts)
	})
	return result, validation.WithSubject("settings", err)
}

func (r *Registry) trySaveSettings(ctx context.Context, state *store.State, input *model.Settings, action model.Action, opts Options) (zero Result[model.Settings], err error) {
	stored, old := record.LiveSettings.Get(state, ""), r.SettingsDocument(state)
	doc, err := r.normalizeSettings(input, old)
	if err = cmp.Or(err, opts.checkIfMatch(old.Revision)); err != nil {
		return zero, err
	}
	_, values := splitValues(doc)
	hasNewValues := !maps.EqualFunc(getLatestValues(state), values, record.EqualJSON)
	// The API may change only the pauses of a document that a manifest owns.
	isPauseOverride := opts.Manifest == nil && record.IsManifestSource(old.Source) && state.Format() >= 2 &&
		action != model.ActionDelete && doc.Tuning == old.Tuning && !hasNewValues
	storedOverrides := record.ValueOrZero(stored).OverriddenPauses
	var overrides map[string]*bool
	if isPauseOverride {
		overrides = recordPauseOverrides(storedOverrides, old, doc)
	} else if opts.Manifest != nil && old.Source != model.SourceAPI {
		overrides = applyPauseOverrides(storedOverrides, old, doc)
	}
	changes := Diff(old, doc)
	if doc.Source, err = opts.resolveOwner(old.Source, len(changes) > 0 && !isPauseOverride || action == model.ActionDelete); err != nil {
		return zero, err
	}
	// An empty document has no owner, so that a manifest can replace one that the API wrote.
	if action == model.ActionDelete || doc.Source == model.SourceAPI && doc.Tuning == (model.Tuning{}) && len(doc.Locations) == 0 {
		doc.Source = ""
	}
	next, _ := splitValues(doc)
	families, templates := listFamiliesUsingValues(state), map[string]render.Template{}
	if hasNewValues {
		for _, f := range families {
			t, err := r.renderer.GetTemplate(state, f.Name, record.Pin{Family: f.Revision})
			if err != nil {
				return zero, err
			}
			templates[f.Name] = render.Template{CompiledFamily: t.CompiledFamily, Values: values}
		}
	}
	analysis, err := r.analyzeImpact(ctx, state, templates, opts)
	if err != nil {
		return zero, err
	}
	return writeWithImpact(ctx, analysis, opts, func(tx *store.Txn) (Result[model.Settings], error) {
		if record.LiveSettings.Get(tx, "") != stored || !slices.Equal(listFamiliesUsingValues(tx), families) {
			return zero, errConcurrentUpdate
		}
		if len(changes) == 0 && doc.Source == old.Source && maps.EqualFunc(overrides, storedOverrides, record.EqualJSON) {
			return Result[model.Settings]{Document: old, Action: model.ActionNone}, nil
		}
		restarts, err := analysis.validateInTxn(tx)
		if err != nil {
			return zero, err
		}
		next := record.Settings{Settings: next, Values: cmp.Or(stored, new(record.Settings)).Values, OverriddenPauses: overrides}
		next.Revision = opts.getNextRevision(tx, old.Revision)
		if hasNewValues {
			next.Values = tx.Revision()
			record.ValueRevisions.Put(tx, record.RevisionKey("", next.Values), &values)
		}
		record.LiveSettings.Put(tx, "", &next)
		return Result[model.Settings]{Document: r.SettingsDocument(tx), Action: action, Preview: newPreview(changes, restarts)}, nil
	})
}

// normalizeSettings returns input as it would be read back after it replaced old.
func (r *Registry) normalizeSettings(input, old *model.Settings) (*model.Settings, error) {
	doc := *old
	doc.Tuning, doc.Locations = input.Tuning, map[string]model.LocationSettings{}
	for _, given := range slices.Sorted(maps.Keys(input.Locations)) {
		name, configured := r.LocationName(given)
		if _, saved := old.Locations[name]; !configured && !saved {
			return nil, model.Invalid("locations."+given, "there is no such location%s", r.suggestLocation(given))
		}
		if _, isDuplicate := doc.Locations[name]; isDuplicate {
			return nil, model.Invalid("locations."+given, "location %s is given twice, under an alias too", name)
		}
		if l := input.Locations[given]; l.Paused != nil || len(l.Values) > 0 {
			doc.Locations[name] = l
		}
	}
	return &doc, nil
}

// splitValues separates the location values, whose old revisions are kept for pins, from the other settings.
func splitValues(doc *model.Settings) (model.Settings, record.Values) {
	rest, values := *doc, record.Values{}
	rest.Locations = map[string]model.LocationSettings{}
	for name, l := range doc.Locations {
		if l.Paused != nil {
			rest.Locations[name] = model.LocationSettings{Paused: l.Paused}
		}
		if len(l.Values) > 0 {
			values[name] = l.Values
		}
	}
	return rest, values
}

// listFamiliesUsingValues returns the families that read location values.
func listFamiliesUsingValues(v store.View) (families []*record.Family) {
	for _, f := range record.Families.Scan(v, "") {
		if f.UsesValues {
			families = append(families, f)
		}
	}
	return families
}
