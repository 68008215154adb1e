package family

import (
	"regexp/syntax"
	"unicode/utf8"
)

// Package regexp cannot be interrupted, and instructions × length overestimates
// its work a hundredfold for a bounded repetition such as [^\n]{0,200}. So
// chargeMatch first simulates the NFA, and charges as it goes for each pair of an
// instruction and a text offset that is reachable. Each of regexp's engines
// visits such a pair at most once.

const (
	// stepsPerUnit is how many instructions one unit runs, in the simulation and
	// again in the match. BenchmarkWorstCase measures both.
	stepsPerUnit = 8
	// stepsPerRune is the overhead of advancing by one rune.
	stepsPerRune = 3
	endOfText    = -1
)

// nfaSimulator holds the buffers that a budget's simulations reuse.
type nfaSimulator struct {
	// visitedAt has, for each instruction, the generation in which it last ran.
	visitedAt []int
	// generation increases with each text offset of each simulation.
	generation int
	// threads has the instructions to run at this offset, and nextThreads those for the next.
	threads, nextThreads []uint32
}

// chargeMatch charges for matching program against text, and reports whether the total is within costLimit.
func (b *budget) chargeMatch(program *syntax.Prog, text string) bool {
	s := &b.simulator
	if len(s.visitedAt) < len(program.Inst) {
		s.visitedAt = make([]int, len(program.Inst))
	}
	s.threads = s.threads[:0]
	isAnchored := program.StartCond()&syntax.EmptyBeginText != 0
	stepCount, hasMatched := stepsPerUnit, false
	for previous := rune(endOfText); ; {
		current, width := utf8.DecodeRuneInString(text)
		if width == 0 {
			current = endOfText
		}
		// After a match no thread starts, but the backtracking engine may still follow those that have.
		if previous == endOfText || !isAnchored && !hasMatched {
			s.threads = append(s.threads, uint32(program.Start))
		}
		count, matched := s.runThreads(program, previous, current)
		stepCount, hasMatched = stepCount+stepsPerRune+count, hasMatched || matched
		if !b.charge(stepCount / stepsPerUnit) {
			return false
		}
		if width == 0 || len(s.threads) == 0 && (isAnchored || hasMatched) {
			return true
		}
		stepCount, previous, text = stepCount%stepsPerUnit, current, text[width:]
	}
}

// runThreads runs each thread at the offset between previous and current, and keeps those that consume current.
func (s *nfaSimulator) runThreads(program *syntax.Prog, previous, current rune) (stepCount int, matched bool) {
	// A larger class is searched by bisection, and a folded rune through Unicode's tables.
	const maxLinearSearchRunes, slowMatchSteps = 8, 3
	s.generation++
	assertions := syntax.EmptyOpContext(previous, current)
	stack, next := s.threads, s.nextThreads[:0]
	for len(stack) > 0 {
		pc := stack[len(stack)-1]
		if stack = stack[:len(stack)-1]; s.visitedAt[pc] == s.generation {
			continue
		}
		s.visitedAt[pc] = s.generation
		stepCount++
		switch instruction := &program.Inst[pc]; instruction.Op {
		case syntax.InstAlt, syntax.InstAltMatch:
			stack = append(stack, instruction.Out, instruction.Arg)
		case syntax.InstCapture, syntax.InstNop:
			stack = append(stack, instruction.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(instruction.Arg)&^assertions == 0 {
				stack = append(stack, instruction.Out)
			}
		case syntax.InstMatch:
			matched = true
		case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
			if len(instruction.Rune) > maxLinearSearchRunes || syntax.Flags(instruction.Arg)&syntax.FoldCase != 0 {
				stepCount += slowMatchSteps
			}
			if instruction.MatchRune(current) {
				next = append(next, instruction.Out)
			}
		}
	}
	s.threads, s.nextThreads = next, stack
	return stepCount, matched
}
