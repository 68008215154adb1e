package rollingupdate

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestCrashCounter(t *testing.T) {
	type step struct {
		second      int64
		state       ProcessState
		isCrashLoop bool
	}
	unready := func(crashes int) ProcessState { return ProcessState{TotalCrashes: crashes} }
	ready := func(crashes int) ProcessState { return ProcessState{TotalCrashes: crashes, Ready: true} }
	for name, steps := range map[string][]step{
		"the third crash starts a loop, however slow": {{0, unready(0), false}, {100, unready(2), false}, {200, unready(3), true}},
		"a loop ends after CrashResetTime of readiness": {
			{0, unready(3), true}, {100, ready(3), true}, {104, ready(3), true}, {105, ready(3), false}, {106, unready(5), false},
		},
		"a failed check restarts that time": {{0, ready(3), true}, {3, unready(3), true}, {4, ready(3), true}, {8, ready(3), true}},
		"a crash restarts that time":        {{0, ready(3), true}, {3, ready(4), true}, {7, ready(4), true}},
		"crashes of stable runs do not add up": {
			{0, ready(0), false}, {10, ready(1), false}, {20, ready(2), false}, {30, ready(3), false}, {40, unready(4), false},
		},
		"a new leader finds a loop":              {{0, ProcessState{TotalCrashes: 9, PreviousUptime: time.Second}, true}},
		"a new leader finds a recovered replica": {{0, ProcessState{TotalCrashes: 9, Ready: true, Uptime: CrashResetTime}, false}},
		"a new leader finds old crashes":         {{0, ProcessState{TotalCrashes: 9, Uptime: time.Hour}, false}},
		"a new leader finds one recent crash": {
			{0, ProcessState{TotalCrashes: 9, PreviousUptime: time.Hour}, false}, {1, unready(10), false}, {2, unready(11), true},
		},
	} {
		var counter CrashCounter
		for _, s := range steps {
			counter.Observe(s.state, time.Unix(s.second, 0))
			assert.Equal(t, s.isCrashLoop, counter.IsCrashLoop(), "%s, at second %d", name, s.second)
			assert.False(t, counter.IsCrashLoop() && counter.IsStable(), "%s, at second %d", name, s.second)
		}
	}
}
