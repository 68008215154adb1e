package output

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// isUnsafeRune reports whether r can move the cursor, start an escape sequence or reorder a line.
func isUnsafeRune(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && (r == utf8.RuneError || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp))
}

// isPrintableASCII is the fast path for table cells, which the "regent usage" and
// "regent list" rows of TestBench in test/bench measure.
func isPrintableASCII(text string) bool {
	for i := range len(text) {
		if text[i] < ' ' || text[i] > '~' {
			return false
		}
	}
	return true
}

// Escape replaces each unsafe character that is not in keep with its Go escape sequence.
func Escape(text, keep string) string {
	if isPrintableASCII(text) {
		return text
	}
	var b strings.Builder
	b.Grow(len(text))
	for _, r := range text {
		if isUnsafeRune(r) && !strings.ContainsRune(keep, r) {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// EscapeCSVFormula escapes text so that a spreadsheet does not evaluate it as a formula.
func EscapeCSVFormula(text string) string {
	text = Escape(text, "")
	if start := strings.TrimSpace(text); start != "" && strings.Contains("=+-@", start[:1]) {
		return "'" + text
	}
	return text
}
