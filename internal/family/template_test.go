package family

import (
	"slices"
	"strings"
	"testing"

	"cel.dev/cel-go/cel"
)

// joinTokens is the inverse of cut.
func joinTokens(tokens []token) string {
	var text strings.Builder
	for _, p := range tokens {
		if p.isExpression {
			text.WriteString("${" + p.text + "}")
		} else {
			text.WriteString(strings.ReplaceAll(p.text, "${", "$${"))
		}
	}
	return text.String()
}

func FuzzTemplateText(f *testing.F) {
	for _, seed := range []string{
		"", "text", "a${b}c${d}", "$${a} $a $$ $$${b} {} $", "${", "${}", "${'}", `${"\`, `${"}"}${'\'}'}${r'\'}${"""}"a"""}`,
		`{"a": {"b": 1}}.a.b`, `r'\' + "}"`, `br"\" + b'\''`, `'''a'}''' + ''`, `R"""\"""`, "a.`b-c`", "a // '\n",
	} {
		f.Add(seed)
	}
	env, err := cel.NewEnv(cel.OptionalTypes())
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, text string) {
		tokens, err := tokenizeTemplate(text)
		if joined := joinTokens(tokens); err == nil && joined != text {
			t.Errorf("the pieces of %q join to %q", text, joined)
		}

		var literal strings.Builder
		tokens, err = tokenizeTemplate(strings.ReplaceAll(text, "${", "$${"))
		for _, p := range tokens {
			literal.WriteString(p.text)
		}
		if err != nil || literal.String() != text || slices.ContainsFunc(tokens, func(p token) bool { return p.isExpression }) {
			t.Errorf("escaped, %q is cut into %+v, %v", text, tokens, err)
		}

		// CEL's parser is the oracle for where an expression ends. A template has no CEL comments.
		if len(text) > 200 || strings.Contains(text, "//") {
			return
		}
		if _, issues := env.Parse(text); issues.Err() == nil {
			tokens, err = tokenizeTemplate("${" + text + "}'}")
			if expected := []token{{text: text, isExpression: true}, {text: "'}"}}; err != nil || !slices.Equal(tokens, expected) {
				t.Errorf("the expression %q is cut into %+v, %v", text, tokens, err)
			}
		}
	})
}
