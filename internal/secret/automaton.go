package secret

import (
	"bytes"
	"math"
	"sort"
)

// automaton is an Aho-Corasick automaton that builds each state when the input
// first reaches it. A log seldom contains a secret, so most states are never built
// (see BenchmarkNewMasker). No maintained library builds lazily and matches a stream.
type automaton struct {
	// patterns is sorted, and has no duplicate and no empty string.
	patterns []string
	states   []state
	// labels has the byte that leads to each state from its parent.
	labels []byte
	// rootChildren has rootState for a byte that starts no pattern.
	rootChildren [256]int32
	// startPairs is a filter of the first two bytes of the patterns. It has a
	// bit set for each first byte, at the second byte modulo 64.
	startPairs [256]uint64
}

// state stands for a prefix of some pattern.
type state struct {
	// depth is the length of the prefix.
	depth int32
	// start and end delimit the patterns with the prefix until the state is built,
	// and then its children in states.
	start, end int32
	// failure is the state of the prefix's longest proper suffix, or unbuilt.
	failure int32
	// matchLength is the length of the longest pattern that ends the prefix.
	matchLength int32
}

const (
	rootState = 0
	unbuilt   = -1
)

func newAutomaton(patterns []string) *automaton {
	a := &automaton{patterns: patterns, states: []state{{end: int32(len(patterns))}}, labels: []byte{0}}
	a.build(rootState, rootState)
	for child := a.states[rootState].start; child < a.states[rootState].end; child++ {
		a.rootChildren[a.labels[child]] = child
	}
	// A line break may be inside wrapped base64, so skipNonMatching stops at one, and at a first byte before one.
	a.startPairs['\r'], a.startPairs['\n'] = math.MaxUint64, math.MaxUint64
	for _, pattern := range patterns {
		if len(pattern) == 1 {
			a.startPairs[pattern[0]] = math.MaxUint64
		} else {
			a.startPairs[pattern[0]] |= 1<<(pattern[1]%64) | 1<<'\r' | 1<<'\n'
		}
	}
	return a
}

// skipNonMatching returns the length of a prefix of text that has no line break, and in which
// no pattern starts. It excludes the last byte. BenchmarkMaskReader's ordinary log justifies it.
func (a *automaton) skipNonMatching(text []byte) int {
	for i := 1; i < len(text); i++ {
		if a.startPairs[text[i-1]]&(1<<(text[i]%64)) != 0 {
			return i - 1
		}
	}
	return len(text) - 1
}

// step returns the state that follows index on the byte c. Both states are built.
func (a *automaton) step(index int32, c byte) int32 {
	for ; index != rootState; index = a.states[index].failure {
		s := &a.states[index]
		if i := bytes.IndexByte(a.labels[s.start:s.end], c); i >= 0 {
			child := s.start + int32(i)
			if a.states[child].failure == unbuilt {
				a.build(child, a.step(s.failure, c))
			}
			return child
		}
	}
	child := a.rootChildren[c]
	if a.states[child].failure == unbuilt {
		a.build(child, rootState)
	}
	return child
}

// build completes the state at index, and appends its children unbuilt.
func (a *automaton) build(index, failure int32) {
	s := a.states[index]
	s.failure, s.matchLength = failure, a.states[failure].matchLength
	if s.start < s.end && len(a.patterns[s.start]) == int(s.depth) {
		s.matchLength = s.depth
		s.start++
	}
	firstChild := int32(len(a.states))
	for s.start < s.end {
		patterns := a.patterns[s.start:s.end]
		label := patterns[0][s.depth]
		count := int32(sort.Search(len(patterns), func(i int) bool { return patterns[i][s.depth] > label }))
		a.states = append(a.states, state{depth: s.depth + 1, start: s.start, end: s.start + count, failure: unbuilt})
		a.labels = append(a.labels, label)
		s.start += count
	}
	s.start, s.end = firstChild, int32(len(a.states))
	a.states[index] = s
}

// skipLeaves returns the first state with children on the failure path from index, or rootState.
func (a *automaton) skipLeaves(index int32) int32 {
	for index != rootState && a.states[index].start == a.states[index].end {
		index = a.states[index].failure
	}
	return index
}
