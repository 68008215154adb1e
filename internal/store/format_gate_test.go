package store

import (
	"testing"

	"github.com/regent-cp/regent/model"
)

func TestFormatGateWaitsForOlderControllers(t *testing.T) {
	self, old := model.Controller{Name: "a", MaxStoreFormat: Format}, model.Controller{Name: "b"}
	upgraded := model.Controller{Name: "b", MaxStoreFormat: Format}
	// phase is a list of controllers that is observed pollCount times.
	type phase struct {
		pollCount   int
		controllers []model.Controller
	}
	alone, mixed := []model.Controller{self}, []model.Controller{self, old}
	// In each case the gate must open at the last poll, and at no earlier one.
	for name, phases := range map[string][]phase{
		"replaced under its name":      {{3 * restartGracePolls, mixed}, {5, alone}, {1, []model.Controller{self, upgraded}}},
		"removed":                      {{1, mixed}, {restartGracePolls, alone}},
		"restarted, then removed":      {{1, mixed}, {restartGracePolls - 1, alone}, {1, mixed}, {restartGracePolls, alone}},
		"never observed":               {{restartGracePolls, alone}},
		"restarting at the first poll": {{restartGracePolls - 1, alone}, {1, mixed}, {1, []model.Controller{self, upgraded}}},
		"one name used by both":        {{2 * restartGracePolls, []model.Controller{old, upgraded}}, {1, []model.Controller{upgraded}}},
	} {
		gate := formatGate{remainingPolls: map[string]int{}, startupPolls: restartGracePolls}
		for i, p := range phases {
			for poll := 1; poll <= p.pollCount; poll++ {
				expected := i == len(phases)-1 && poll == p.pollCount
				if _, open := gate.observe(p.controllers); open != expected {
					t.Fatalf("%s: open is %t at poll %d of phase %d", name, open, poll, i)
				}
			}
		}
	}
}
