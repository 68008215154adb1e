package model

import "time"

// RolloutPolicy controls how a change of a family is rolled out to its instances.
type RolloutPolicy struct {
	// MaxParallel is how many instances may restart at once. The default is 1.
	MaxParallel int `json:"max_parallel,omitempty"`
	// MaxFailures is how many may fail before the rollout halts.
	MaxFailures int `json:"max_failures,omitempty"`
	// Deadline is how long each replica has to become ready after a change.
	Deadline Duration `json:"deadline,omitempty"`
	// Revert restores the last good workload after a failed change. The default is true.
	Revert *bool `json:"revert,omitempty"`
}

// Parallel returns MaxParallel or its default.
func (p RolloutPolicy) Parallel() int { return max(p.MaxParallel, 1) }

// EffectiveDeadline returns Deadline or its default.
func (p RolloutPolicy) EffectiveDeadline() time.Duration { return p.Deadline.Or(2 * time.Minute) }

// Reverts returns Revert or its default.
func (p RolloutPolicy) Reverts() bool { return p.Revert == nil || *p.Revert }

// FamilyStatus is the observed state of a family.
type FamilyStatus struct {
	Instances int           `json:"instances"`
	Rollout   RolloutStatus `json:"rollout"`
}

// RolloutState summarizes a rollout.
type RolloutState string

// The states of a rollout.
const (
	RolloutDone    RolloutState = "done"
	RolloutRunning RolloutState = "running"
	RolloutHalted  RolloutState = "halted"
)

// RolloutStatus is the progress of a family's latest change.
type RolloutStatus struct {
	State  RolloutState `json:"state"`
	Reason string       `json:"reason,omitempty"`
	// Each instance is counted in one of these five.
	Updated  int `json:"updated"`
	Updating int `json:"updating"`
	Waiting  int `json:"waiting"`
	Skipped  int `json:"skipped"`
	Failed   int `json:"failed"`
}
