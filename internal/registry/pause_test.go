package registry_test

import (
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/model"
)

func TestPauseOverridesAManifestUntilItsValueChanges(t *testing.T) {
	const (
		empty  = "{}"
		paused = "{locations: {edge: {paused: true}}}"
	)
	f := newFixture(t)
	manifest := f.manifestOptions("/m/s.yaml")
	for i, step := range []struct {
		isFromManifest bool
		text           string
		isPaused       bool
		action         model.Action
	}{
		{true, empty, false, model.ActionUpdate},
		{false, paused, true, model.ActionUpdate},
		{true, empty, true, model.ActionNone},
		{true, "{log_level: debug}", true, model.ActionUpdate},
		{true, empty, true, model.ActionUpdate},
		{false, empty, false, model.ActionUpdate},
		{false, paused, true, model.ActionUpdate},
		// The manifest adopts the pause, and so can end it.
		{true, paused, true, model.ActionUpdate},
		{true, empty, false, model.ActionUpdate},
		{true, paused, true, model.ActionUpdate},
		{false, empty, false, model.ActionUpdate},
		{true, paused, false, model.ActionNone},
	} {
		options := lo.Ternary(step.isFromManifest, manifest, noOptions)
		result, err := f.putSettings(step.text, options)
		require.NoError(t, err, "step %d", i)
		require.Equal(t, step.action, result.Action, "step %d", i)
		require.Equal(t, "/m/s.yaml", result.Document.Source, "step %d", i)
		require.Equal(t, step.isPaused, f.registry.Settings(f.readState()).Paused("edge"), "step %d", i)
	}

	for _, text := range []string{"{log_level: warn, locations: {edge: {paused: true}}}", "{locations: {edge: {values: {paused: true}}}}"} {
		f.requireErrorCode(getError(f.putSettings(text, noOptions)), model.CodeConflict, "/m/s.yaml")
	}
}

func TestPauseOutlivesTheManifestThatItOverrides(t *testing.T) {
	f := newFixture(t)
	manifest := f.manifestOptions("/m/s.yaml")
	lo.Must(f.putSettings("{}", manifest))
	lo.Must(f.putSettings("{locations: {edge: {paused: true}}}", noOptions))
	lo.Must(f.registry.DeleteSettings(t.Context(), admin, manifest))
	require.True(t, f.registry.Settings(f.readState()).Paused("edge"))
	lo.Must(f.putSettings("{}", manifest))
	require.True(t, f.registry.Settings(f.readState()).Paused("edge"))
}
