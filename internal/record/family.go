package record

import (
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Family points at a family's latest revision. The registry writes it.
type Family struct {
	Name     string `json:"name"`
	Revision uint64 `json:"revision"`
	Source   string `json:"source"`
	// UsesValues is true if the latest revision reads location.values.
	UsesValues bool `json:"uses_values,omitempty"`
	// Resumed is the store revision at which an admin last resumed the rollout.
	Resumed uint64 `json:"resumed,omitempty"`
}

// Settings is the Settings document without the locations' values.
type Settings struct {
	model.Settings
	// Values is the revision of the locations' values, or 0 if there never were any.
	Values uint64 `json:"values,omitempty"`
	// OverriddenPauses holds the manifest's value of paused, or nil if it has none, for each location that has
	// since been paused or resumed through the API. Applying the same manifest again does not undo that. Format 2.
	OverriddenPauses map[string]*bool `json:"overridden_pauses,omitempty"`
}

// Values holds what templates see as location.values, by location.
type Values map[string]map[string]model.Value

// Rollout is the progress of moving a family's instances to Target. The leader
// writes it, and the registry deletes it with the family.
type Rollout struct {
	model.RolloutStatus
	Target Pin `json:"target"`
	// LastGoodPin is the last earlier Target whose rollout was done.
	LastGoodPin Pin `json:"good"`
	// Resumed is the last Family.Resumed that the leader has applied.
	Resumed uint64 `json:"resumed,omitempty"`
	// UnmonitoredCount counts the instances that were repinned without a wait for their readiness.
	UnmonitoredCount int `json:"passed,omitempty"`
	// InFlight holds the keys of the instances that are restarting for it.
	InFlight []string `json:"in_flight,omitempty"`
	// Failures holds the keys of the instances that failed. The first
	// AcknowledgedFailureCount of them failed before the rollout was resumed.
	Failures                 []string `json:"failures,omitempty"`
	AcknowledgedFailureCount int      `json:"forgiven,omitempty"`
}

// GetLatestPin returns the pin that the family's instances are moving to.
func GetLatestPin(v store.View, f *Family) Pin {
	pin := Pin{Family: f.Revision}
	if s := LiveSettings.Get(v, ""); s != nil && f.UsesValues {
		pin.Values = s.Values
	}
	return pin
}

// GetRolloutPolicy returns the policy of the family revision that a pin names.
func GetRolloutPolicy(v store.View, family string, pin Pin) model.RolloutPolicy {
	return ValueOrZero(FamilyRevisions.Get(v, RevisionKey(family, pin.Family))).Rollout
}

// GetPinForNewInstance returns a new instance's pin: the latest, unless its rollout is halted.
func GetPinForNewInstance(v store.View, f *Family) Pin {
	if GetRolloutStatus(v, f).State == model.RolloutHalted {
		return Rollouts.Get(v, f.Name).LastGoodPin
	}
	return GetLatestPin(v, f)
}

// GetRolloutStatus returns a family's rollout as the API serves it. A change that the
// leader has not processed yet has the state running.
func GetRolloutStatus(v store.View, f *Family) model.RolloutStatus {
	r := Rollouts.Get(v, f.Name)
	if r == nil || r.Target != GetLatestPin(v, f) || r.Resumed != f.Resumed {
		return model.RolloutStatus{State: model.RolloutRunning}
	}
	return r.RolloutStatus
}
