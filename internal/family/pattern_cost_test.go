package family

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// A simulation that dropped a thread would undercharge. Package regexp is the oracle.
func TestSimulationMatchesTheSameTextsAsRegexp(t *testing.T) {
	atoms := []string{"a", "b*", "(a|é)+", "(?i:É)", `[^\n]{0,3}`, ".", "(?s:.)?", "^", "$", "(?m:^)", "(?m:$)", `\b`, `\pL`, "|", "(a*)*"}
	rapid.Check(t, func(t *rapid.T) {
		p, err := compilePattern(strings.Join(rapid.SliceOfN(rapid.SampledFrom(atoms), 0, 5).Draw(t, "atoms"), ""), new(budget))
		require.NoError(t, err)
		text := rapid.SliceOfN(rapid.SampledFrom([]rune("abé \n")), 0, 8).Draw(t, "text")
		s := nfaSimulator{visitedAt: make([]int, len(p.program.Inst))}
		hasMatched, previous := false, rune(endOfText)
		for _, current := range append(text, endOfText) {
			s.threads = append(s.threads, uint32(p.program.Start))
			_, matched := s.runThreads(p.program, previous, current)
			hasMatched, previous = hasMatched || matched, current
		}
		require.Equal(t, p.MatchString(string(text)), hasMatched)
	})
}

func TestMatchCostFollowsTheReachableInstructions(t *testing.T) {
	measureCost := func(source string) int {
		program, err := chargePattern(source, new(budget))
		require.NoError(t, err)
		var b budget
		b.chargeMatch(program, strings.Repeat("a", 8000))
		return b.spent
	}
	require.Less(t, measureCost(`^b(a?){100}`), 10, "an anchored pattern fails at the first rune")
	require.Less(t, measureCost(`a{1,100}`), 200, "no thread starts after a match")
	require.Greater(t, measureCost(`a{100}b`), 8000*100/stepsPerUnit, "a thread starts at each offset")
	require.Greater(t, measureCost(`(a*){100}b|`), 8000*100/stepsPerUnit, "threads outlive a match of lower priority")
}
