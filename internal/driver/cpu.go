package driver

import (
	"maps"
	"sync"
	"time"
)

// cpuTotalTTL is how long a total is kept after its last sample, so that a few missed samples do not reset it.
const cpuTotalTTL = time.Hour

// CPUAccumulator integrates CPU time for engines that report only a rate. Its zero value is ready to use.
type CPUAccumulator struct {
	mu           sync.Mutex
	totals       map[string]cpuTotal
	lastEviction time.Time
}

type cpuTotal struct {
	seconds   float64
	sampledAt time.Time
}

// Add adds cores multiplied by the time since key's last sample, or by window for the first sample, and returns the total.
func (a *CPUAccumulator) Add(key string, at time.Time, window time.Duration, cores float64) (seconds float64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.totals == nil {
		a.totals = map[string]cpuTotal{}
	}
	if at.Sub(a.lastEviction) > cpuTotalTTL {
		maps.DeleteFunc(a.totals, func(_ string, t cpuTotal) bool { return at.Sub(t.sampledAt) > cpuTotalTTL })
		a.lastEviction = at
	}
	total, known := a.totals[key]
	if !known {
		total.sampledAt = at.Add(-window)
	}
	if at.After(total.sampledAt) {
		total = cpuTotal{seconds: total.seconds + max(cores, 0)*at.Sub(total.sampledAt).Seconds(), sampledAt: at}
	}
	a.totals[key] = total
	return total.seconds
}
