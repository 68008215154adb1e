package document

import (
	"bytes"
	"math"
	"regexp"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/regent-cp/regent/model"
)

// MaxRequestTokens limits the keys and values of a JSON request body, and the
// result of countIndicators for a YAML one. No JSON of 128 KiB has more keys and values.
const MaxRequestTokens = 1 << 16

// nodeCost is what each visited node takes from the budget, in addition to its text.
const nodeCost = 4

// limits bounds the work of decoding one input.
type limits struct {
	// maxTokens bounds the syntax tree, which takes several hundred bytes for each token.
	maxTokens int
	// maxBudget bounds the size in bytes of the input with its aliases expanded.
	maxBudget int
}

var (
	fileLimits    = limits{maxTokens: math.MaxInt, maxBudget: math.MaxInt}
	requestLimits = limits{maxTokens: MaxRequestTokens, maxBudget: 2 << 20}
)

// computeBudget is proportional to inputSize, so that many small inputs cost no more than one large input.
func (l limits) computeBudget(inputSize int) int {
	return min(l.maxBudget, min(1<<20, 64*inputSize)+16*inputSize)
}

var tagDirective = regexp.MustCompile(`(?:^|[\n\r\x{85}\x{2028}\x{2029}\x{feff}])%TAG[ \t]`)

// checkYAML rejects input for which the YAML library would allocate too much.
// The library builds a whole tree before it returns, and has no size limit.
func (d *decoder) checkYAML(data []byte) error {
	// The library reports invalid encodings.
	text, _, _ := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data)
	// The library copies the prefix of a %TAG directive into every node that uses it.
	if bytes.Contains(text, []byte("%TAG")) && tagDirective.Match(text) {
		return d.newMalformedError(0, "%TAG directives are not supported")
	}
	if len(text) > d.maxTokens && countIndicators(text) > d.maxTokens {
		return model.Errorf(model.CodeTooLarge, "the document has more than %d YAML tokens, counted by its commas, colons, quotes and other indicators", d.maxTokens)
	}
	return nil
}

// countIndicators bounds the token count of text up to a small factor: only a
// plain scalar has no indicator, and two of those need one between them.
func countIndicators(text []byte) (count int) {
	for i, c := range text {
		switch c {
		case '-', '#', '.':
			// A run, such as a horizontal rule in a comment, is at most one token.
			if i == 0 || text[i-1] != c {
				count++
			}
		case '?', ',':
			count += 2 // Each can add both a key and a value.
		case ':', '[', ']', '{', '}', '&', '*', '!', '|', '>', '\'', '"', '%':
			count++
		}
	}
	return count
}
