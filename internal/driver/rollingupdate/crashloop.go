package rollingupdate

import "time"

const (
	// MinReadyTime is how long the process of a replica with no check must run
	// before the replica is ready, so that a program which exits at once never is.
	// A driver adds the time by which its engine may misreport a start or an exit.
	MinReadyTime = 300 * time.Millisecond

	// CrashLoopThreshold is the number of consecutive crashes that is a crash loop.
	// A crash is an exit of the main process that the driver did not request,
	// whatever its status.
	CrashLoopThreshold = 3

	// CrashResetTime is how long a replica must stay ready for its count of
	// consecutive crashes to return to zero, which ends a crash loop.
	CrashResetTime = 5 * time.Second
)

// IsCrashLoop reports whether a replica is in a crash loop, and so driver.Failed
// even while its check passes. consecutiveCrashes counts the crashes since the
// replica last stayed ready for CrashResetTime.
func IsCrashLoop(consecutiveCrashes int) bool { return consecutiveCrashes >= CrashLoopThreshold }

// assumedStableTime is the length of a run that a CrashCounter takes for stable if it did not observe its readiness.
const assumedStableTime = time.Minute

// ProcessState is what an engine reports about the main process of a replica.
type ProcessState struct {
	// TotalCrashes counts all crashes of the pod or allocation.
	TotalCrashes int
	// Ready is true if the check passes, or with no check after MinReadyTime.
	Ready bool
	// Uptime is the length of the current run, or 0 between runs.
	Uptime time.Duration
	// PreviousUptime is the length of the run that ended with the latest crash.
	PreviousUptime time.Duration
}

// CrashCounter counts the consecutive crashes of one pod or allocation, for a driver
// whose engine restarts processes by itself. The zero value is ready to use.
type CrashCounter struct {
	initialized        bool
	total, consecutive int
	// readySince is zero while the process is not ready.
	readySince time.Time
	stable     bool
}

// Observe records the state at the time now. The driver calls it on every change
// of state, and periodically during a crash loop, whose end causes no event.
func (c *CrashCounter) Observe(state ProcessState, now time.Time) {
	if !c.initialized {
		c.initialize(state, now)
	}
	// The previous state lasted until now, so it is evaluated first.
	if !c.readySince.IsZero() && now.Sub(c.readySince) >= CrashResetTime {
		c.consecutive, c.stable = 0, true
	}
	if state.TotalCrashes > c.total {
		c.consecutive += state.TotalCrashes - c.total
		c.total, c.readySince, c.stable = state.TotalCrashes, time.Time{}, false
	}
	if !state.Ready {
		c.readySince = time.Time{}
	} else if c.readySince.IsZero() {
		c.readySince = now
	}
}

// initialize estimates the history that a new leader has not observed. Engines
// keep no record of past readiness, so it uses the lengths of the last two runs.
func (c *CrashCounter) initialize(state ProcessState, now time.Time) {
	c.initialized, c.total = true, state.TotalCrashes
	switch {
	case state.Uptime >= assumedStableTime:
		c.stable = true
	case state.PreviousUptime >= assumedStableTime:
		c.consecutive = min(1, state.TotalCrashes)
	default:
		c.consecutive = state.TotalCrashes
	}
	if state.Ready {
		c.readySince = now.Add(-state.Uptime)
	}
}

// IsCrashLoop reports whether the process was in a crash loop at the last Observe.
func (c *CrashCounter) IsCrashLoop() bool { return IsCrashLoop(c.consecutive) }

// IsStable reports whether the current run has stayed ready for CrashResetTime, which ends any earlier failure.
func (c *CrashCounter) IsStable() bool { return c.stable }
