//go:build linux

package host

import (
	"time"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/host/internal/process"
	"github.com/regent-cp/regent/internal/driver/rollingupdate"
)

const (
	replicaStateFile = "run.json"

	minRestartDelay = 100 * time.Millisecond
	maxRestartDelay = 30 * time.Second
)

// replicaState is the content of run.json: what the next daemon needs to adopt a replica.
type replicaState struct {
	driver.WorkloadVersion
	// BootID, PID and StartTime identify the main process. PID is 0 while there is none.
	BootID    string      `json:"boot"`
	PID       int         `json:"pid,omitempty"`
	StartTime uint64      `json:"started,omitempty"`
	Processes process.Set `json:"brood"`
	Bind      string      `json:"bind"`
	// Ports is a copy of the slot's, for recovery from a corrupt deployment file.
	Ports map[string]int `json:"ports,omitempty"`
	// HasMountNamespace is true if the process was started in its own mount namespace.
	HasMountNamespace bool `json:"enclosed,omitempty"`
	// OOMKillBaseline is the cgroup's count of OOM kills before the process started.
	OOMKillBaseline int64 `json:"oom_kills,omitempty"`

	InSetup   bool `json:"in_setup,omitempty"`
	SetupDone bool `json:"set_up,omitempty"`
	Ready     bool `json:"ready,omitempty"`
	Restarts  int  `json:"restarts,omitempty"`
	// Crashes counts those since the replica last stayed ready for rollingupdate.CrashResetTime.
	Crashes int `json:"crashes,omitempty"`
	// StartFailures counts the consecutive starts that failed before the workload's command ran.
	StartFailures int    `json:"failures,omitempty"`
	Reason        string `json:"reason,omitempty"`
}

func (s *replicaState) isFailed() bool {
	return rollingupdate.IsCrashLoop(s.Crashes) || s.StartFailures > 0
}

// computeRestartDelay returns 0 after the first crash, and then an exponential backoff.
// It depends on the stored counts alone, so a restart of the daemon does not reset it.
func (s *replicaState) computeRestartDelay() time.Duration {
	failureCount := max(s.Crashes-1, 0) + s.StartFailures
	if failureCount == 0 {
		return 0
	}
	return min(minRestartDelay<<min(failureCount-1, 16), maxRestartDelay)
}
