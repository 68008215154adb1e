package family

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"
)

// maxPatternSize is the limit on a regular expression's instructions.
const maxPatternSize = 50_000

// pattern is a regular expression, with the program that chargeMatch simulates.
type pattern struct {
	*regexp.Regexp
	program *syntax.Prog
}

func compilePattern(source string, b *budget) (*pattern, error) {
	program, err := chargePattern(source, b)
	if err != nil {
		return nil, err
	}
	compiled, err := regexp.Compile(source)
	return &pattern{compiled, program}, err
}

var (
	caseFoldingFlag = regexp.MustCompile(`\(\?[a-zA-Z]*i`)
	// nonASCIIRange captures the end of a range, unless that is a hexadecimal escape.
	nonASCIIRange = regexp.MustCompile(`-(?:\\x\{|([^\x00-\x7f]))`)

	errPatternCost = errors.New(describeCostLimit("compiling the regular expression"))
)

// chargePattern charges b for compiling source, and returns the program that package regexp runs for it.
func chargePattern(source string, b *budget) (*syntax.Prog, error) {
	// The parser copies a table for each Unicode class, and folds a range rune by rune.
	const byteCost, unicodeClassCost, maxFoldedRangeCost, instructionCost = 8, 2000, 100_000, 8
	cost := byteCost*len(source) + unicodeClassCost*(strings.Count(source, `\p`)+strings.Count(source, `\P`))
	if b.charge(cost) && caseFoldingFlag.MatchString(source) {
		for _, match := range nonASCIIRange.FindAllStringSubmatch(source, -1) {
			if end, width := utf8.DecodeRuneInString(match[1]); width > 0 {
				b.charge(min(int(end), maxFoldedRangeCost))
			} else {
				b.charge(maxFoldedRangeCost)
			}
		}
	}
	if b.isExceeded() {
		return nil, errPatternCost
	}
	parsed, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		return nil, err
	}
	size := estimateInstructionCount(parsed)
	if size > maxPatternSize {
		return nil, fmt.Errorf("the regular expression has %d instructions, and the limit is %d", size, maxPatternSize)
	}
	if !b.charge(instructionCost * size) {
		return nil, errPatternCost
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err == nil && !b.charge(getOnePassCost(program)) {
		return nil, errPatternCost
	}
	return program, err
}

// estimateInstructionCount counts the instructions of re, with repetitions expanded.
func estimateInstructionCount(re *syntax.Regexp) int {
	count := 1
	if re.Op == syntax.OpLiteral {
		count = len(re.Rune)
	}
	for _, sub := range re.Sub {
		count += estimateInstructionCount(sub)
	}
	return count * max(1, re.Min, re.Max)
}

// getOnePassCost returns the cost of package regexp's one-pass analysis, which
// copies each instruction's character class, and skips a long program.
func getOnePassCost(program *syntax.Prog) int {
	const maxOnePassInstructions, runesPerUnit = 999, 4
	if len(program.Inst) > maxOnePassInstructions {
		return 0
	}
	runeCount := 0
	for _, instruction := range program.Inst {
		runeCount += len(instruction.Rune)
	}
	return runeCount / runesPerUnit
}
