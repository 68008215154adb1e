package model

import "cmp"

// Settings holds the settings that an admin can change without a restart.
type Settings struct {
	Kind Kind `json:"kind,omitempty"`
	Tuning
	Locations map[string]LocationSettings `json:"locations,omitempty"`

	Revision uint64 `json:"revision,omitempty"`
	Source   string `json:"source,omitempty"`
}

// Tuning holds the settings that apply everywhere.
type Tuning struct {
	LogLevel string `json:"log_level,omitempty"`
	// Backoff limits the delay before a failed driver call is retried.
	Backoff Backoff `json:"backoff,omitzero"`
	// Concurrency limits the concurrent driver calls of each agent.
	Concurrency int `json:"concurrency,omitempty"`
}

// Backoff is a retry delay that doubles from Min to Max.
type Backoff struct {
	Min Duration `json:"min,omitempty"`
	Max Duration `json:"max,omitempty"`
}

// LocationSettings holds the settings of one location.
type LocationSettings struct {
	// Paused makes Regent observe the location and change nothing there.
	Paused *bool `json:"paused,omitempty"`
	// Values is what templates see as location.values.
	Values map[string]Value `json:"values,omitempty"`
}

// Over returns t with each zero field taken from base.
func (t Tuning) Over(base Tuning) Tuning {
	return Tuning{
		LogLevel:    cmp.Or(t.LogLevel, base.LogLevel),
		Backoff:     Backoff{Min: cmp.Or(t.Backoff.Min, base.Backoff.Min), Max: cmp.Or(t.Backoff.Max, base.Backoff.Max)},
		Concurrency: cmp.Or(t.Concurrency, base.Concurrency),
	}
}

// Paused reports whether the location is paused.
func (s *Settings) Paused(location string) bool {
	paused := s.Locations[location].Paused
	return paused != nil && *paused
}
