package nomad

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/rollingupdate"
	"github.com/regent-cp/regent/model"
)

// What a shell exits with when it cannot run a program.
const (
	exitNotRunnable = 126
	exitNotFound    = 127
)

// volumeRegistrationTimeout bounds how long a node takes to tell the servers of a new volume.
const volumeRegistrationTimeout = 30 * time.Second

// failure is the most recent error of an allocation.
type failure struct {
	task, reason string
	at           time.Time
}

// classifyFailure returns the allocation's most recent error. failed is true if the workload caused it, so
// that a retry will not help.
func classifyFailure(a *allocation) (_ failure, failed bool) {
	setup := setupTaskName(a.task)
	if state := a.TaskStates[setup]; state != nil {
		if exits := listExitEvents(state); len(exits) > 0 && !isSuccessfulExit(exits[0]) {
			last := exits[0]
			return failure{setup, "setup " + describeExit(last), time.Unix(0, last.Time)}, last.Type == api.TaskTerminated || isUnrunnable(last)
		}
	}
	exits := listExitEvents(a.state())
	if len(exits) == 0 {
		return failure{a.task, cmp.Or(describePending(a), a.ClientDescription), time.Unix(0, a.CreateTime)}, false
	}
	last := exits[0]
	return failure{a.task, describeExit(last), time.Unix(0, last.Time)}, isUnrunnable(last) || a.crashes.IsCrashLoop()
}

// observeCrashes updates a.crashes from the main task's events and the last probe result.
func (a *allocation) observeCrashes(now time.Time) {
	state := rollingupdate.ProcessState{Ready: a.probeResult.ready}
	var startTime int64
	for _, e := range a.state().Events {
		switch e.Type {
		case api.TaskStarted:
			startTime = e.Time
		case api.TaskTerminated:
			state.PreviousUptime = time.Duration(e.Time - cmp.Or(startTime, e.Time))
			if e.Time > a.lastCrashTime {
				a.totalCrashes, a.lastCrashTime = a.totalCrashes+1, e.Time
			}
		}
	}
	if a.isRunning() {
		state.Uptime = now.Sub(a.state().StartedAt)
	}
	state.TotalCrashes = a.totalCrashes
	a.crashes.Observe(state, now)
}

// isUnrunnable reports whether the program or image cannot run. It is false for errors of a node or a
// registry, which Nomad retries.
func isUnrunnable(exit *api.TaskEvent) bool {
	if exit.Type == api.TaskTerminated {
		return exit.ExitCode == exitNotRunnable || exit.ExitCode == exitNotFound
	}
	return exit.Type == api.TaskFailedValidation || driver.IsWorkloadError(exit.DisplayMessage)
}

// listExitEvents returns the events at which a task exited or could not start, latest first.
func listExitEvents(state *api.TaskState) []*api.TaskEvent {
	var exits []*api.TaskEvent
	for _, e := range slices.Backward(state.Events) {
		switch e.Type {
		case api.TaskTerminated, api.TaskDriverFailure, api.TaskSetupFailure, api.TaskFailedValidation:
			exits = append(exits, e)
		}
	}
	return exits
}

func isSuccessfulExit(e *api.TaskEvent) bool {
	return e.Type == api.TaskTerminated && e.ExitCode == 0 && e.Signal == 0
}

func describeExit(e *api.TaskEvent) string {
	switch {
	case e.Type != api.TaskTerminated:
		return driver.FormatStartFailure(e.DisplayMessage)
	case e.Details["oom_killed"] == "true":
		return driver.OutOfMemory
	case e.Signal != 0:
		return fmt.Sprintf("was killed by signal %d", e.Signal)
	}
	return driver.FormatExit(e.ExitCode)
}

func describeLastExit(state *api.TaskState) string {
	if exits := listExitEvents(state); len(exits) > 0 {
		return describeExit(exits[0])
	}
	return ""
}

// describePending returns Nomad's latest message about a task that does not run, such as the image that it is pulling.
func describePending(a *allocation) string {
	events, setup := a.state().Events, cmp.Or(a.TaskStates[setupTaskName(a.task)], &api.TaskState{})
	switch {
	case a.isRunning() || describeLastExit(a.state()) != "":
		return describeLastExit(a.state())
	case setup.State == "running":
		return "setup is running"
	case len(setup.Events) > 0 && (setup.State != "dead" || setup.Failed):
		return "setup: " + setup.Events[len(setup.Events)-1].DisplayMessage
	case len(events) > 0:
		return events[len(events)-1].DisplayMessage
	}
	return ""
}

// buildInstallHint returns the installation hint of a required program that a failed replica could not find, or "".
func buildInstallHint(g *api.TaskGroup, f failure, output string) string {
	if g == nil {
		return ""
	}
	var requires []model.Requirement
	_ = json.Unmarshal([]byte(g.Meta[metaRequires]), &requires) // The key is absent if the workload requires nothing.
	if findMainTask(g).Driver == Exec {
		if strings.HasSuffix(output, dropFailureMessage+"\n") {
			return ": " + dropFailureMessage
		}
		requires = append(requires, entrypointRequirements...)
	}
	for line := range strings.Lines(output + "\n" + f.reason) {
		for _, r := range requires {
			if strings.Contains(line, r.Program+": not found") || strings.Contains(line, r.Program+`": executable file not found`) {
				return strings.TrimSpace(fmt.Sprintf(": %s is not installed. %s", r.Program, r.Hint))
			}
		}
	}
	return ""
}

// describePlacementFailure formats the scheduler's metrics. transient is true if the job may only be
// waiting for a node to register a new volume.
func describePlacementFailure(m *api.AllocationMetric, jobAge time.Duration) (reason string, transient bool) {
	if m == nil {
		return "", false
	}
	if m.NodesExhausted == 0 && m.ConstraintFiltered["missing compatible host volumes"] > 0 && jobAge < volumeRegistrationTimeout {
		return "waiting for the node to offer the volume", true
	}
	var causes []string
	for _, dimension := range sortedKeys(m.DimensionExhausted) {
		causes = append(causes, fmt.Sprintf("%s exhausted on %s", dimension, formatNodeCount(m.DimensionExhausted[dimension])))
	}
	for _, constraint := range sortedKeys(m.ConstraintFiltered) {
		causes = append(causes, fmt.Sprintf("%s on %s", constraint, formatNodeCount(m.ConstraintFiltered[constraint])))
	}
	for _, quota := range m.QuotaExhausted {
		causes = append(causes, "quota "+quota)
	}
	return "Nomad cannot place it: " + cmp.Or(strings.Join(causes, "; "), "no node of its pool and datacenters is eligible"), false
}

func formatNodeCount(n int) string {
	if n == 1 {
		return "1 node"
	}
	return fmt.Sprintf("%d nodes", n)
}
