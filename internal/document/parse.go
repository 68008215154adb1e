package document

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/regent-cp/regent/model"
)

// parse yields the root of each document that is not empty.
func (d *decoder) parse(data []byte) iter.Seq2[*yaml.Node, error] {
	return func(yield func(*yaml.Node, error) bool) {
		if len(data) > MaxSize {
			yield(nil, model.Errorf(model.CodeTooLarge, "%s is larger than %d MiB", cmp.Or(d.name, "the document"), MaxSize>>20))
			return
		}
		if json.Valid(data) && utf8.Valid(data) {
			if root := parseJSONTree(data, d.maxTokens); root == nil {
				yield(nil, model.Errorf(model.CodeTooLarge, "the document has more than %d keys and values", d.maxTokens))
			} else if !isNull(root) {
				yield(root, nil)
			}
			return
		}
		if err := d.checkYAML(data); err != nil {
			yield(nil, err)
			return
		}
		loader, err := yaml.NewLoader(bytes.NewReader(data))
		for err == nil {
			var doc yaml.Node
			if err = loader.Load(&doc); err == nil && len(doc.Content) > 0 && !isNull(doc.Content[0]) && !yield(doc.Content[0], nil) {
				return
			}
		}
		if !errors.Is(err, io.EOF) {
			yield(nil, d.newSyntaxError(err, data))
		}
	}
}

// newSyntaxError rewrites the library's errors, two of which quote the input. That
// input may be a secret that starts with * or !.
func (d *decoder) newSyntaxError(err error, data []byte) error {
	e, ok := errors.AsType[*yaml.LoadError](err)
	switch {
	case !ok:
		return d.newMalformedError(0, "not valid YAML or JSON")
	case strings.HasPrefix(e.Message, "unknown anchor"):
		return d.newMalformedError(e.Mark.Line, "an alias refers to no anchor; quote text that starts with *")
	case e.Stage == yaml.ResolverStage:
		return d.newMalformedError(e.Mark.Line, "a value does not suit its tag; quote text that starts with !")
	case e.Stage == yaml.ReaderStage:
		return d.newMalformedError(e.Mark.Line, "not text in UTF-8, or UTF-16 with a byte order mark: "+e.Message)
	case e.ContextMsg != "" && e.ContextMark.Line != e.Mark.Line:
		e.Message += fmt.Sprintf(", %s from line %d", e.ContextMsg, e.ContextMark.Line)
	}
	return d.newMalformedError(e.Mark.Line, "not valid YAML or JSON: "+e.Message+suggestSyntaxFix(data, e.Mark.Line))
}

var (
	tabIndent = regexp.MustCompile(`^ *\t`)
	// unquotedExpression matches a ${ outside quotes.
	unquotedExpression = regexp.MustCompile(`^(?:[^"']|"[^"]*"|'[^']*')*?\$\{`)
)

// suggestSyntaxFix returns a hint if the text has a common cause of a syntax error on errorLine.
func suggestSyntaxFix(data []byte, errorLine int) string {
	number := 0
	for line := range bytes.Lines(data) {
		switch number++; {
		case number > errorLine:
			return ""
		case bytes.Contains(line, []byte(":\u00a0")): // The parser notices only on the next line.
			return fmt.Sprintf("; line %d has a no-break space after a colon", number)
		case number < errorLine:
		case tabIndent.Match(line):
			return "; indent with spaces, not tabs"
		case unquotedExpression.Match(line):
			return "; put quotes around a value that holds ${...}"
		}
	}
	return ""
}

func isNull(n *yaml.Node) bool {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	return isPlain(n) && (n.Value == "" || n.Value == "null" || n.Value == "~")
}

// isPlain reports whether n is a scalar with no quotes and no !!str tag.
func isPlain(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && (n.Style == 0 || n.Style == yaml.TaggedStyle && n.Tag != "!!str")
}

// parseJSONTree returns the tree of valid JSON, or nil if it has more than maxNodes nodes.
// The YAML library rejects JSON's surrogate pairs, and is many times slower on the input
// of BenchmarkDecodeJSON, which also measures the allocation of nodes in batches.
func parseJSONTree(data []byte, maxNodes int) *yaml.Node {
	text, line := string(data), 1
	open := []*yaml.Node{{}}
	var spare []yaml.Node
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch c {
		case '\n':
			line++
			continue
		case ' ', '\t', '\r', ',', ':':
			continue
		case '}', ']':
			open = open[:len(open)-1]
			continue
		}
		if maxNodes--; maxNodes < 0 {
			return nil
		}
		if len(spare) == 0 {
			spare = make([]yaml.Node, 8)
		}
		n, parent := &spare[0], open[len(open)-1]
		spare, parent.Content = spare[1:], append(parent.Content, n)
		n.Kind, n.Line = yaml.ScalarNode, line
		start := i
		switch c {
		case '{':
			n.Kind, open = yaml.MappingNode, append(open, n)
		case '[':
			n.Kind, open = yaml.SequenceNode, append(open, n)
		case '"':
			i = findClosingQuote(text, start)
			n.Style, n.Value = yaml.DoubleQuotedStyle, text[start+1:i]
			if strings.Contains(n.Value, `\`) {
				_ = json.Unmarshal(data[start:i+1], &n.Value) // The text is valid.
			}
		default:
			for i+1 < len(text) && !strings.ContainsRune(",]} \t\r\n", rune(text[i+1])) {
				i++
			}
			n.Value = text[start : i+1]
		}
	}
	return open[0].Content[0]
}

// findClosingQuote returns the offset of the end of the string that opens at an offset
// of valid JSON: the next quote after an even number of backslashes.
func findClosingQuote(text string, at int) int {
	for {
		at += 1 + strings.IndexByte(text[at+1:], '"')
		if backslashes := at - len(strings.TrimRight(text[:at], `\`)); backslashes%2 == 0 {
			return at
		}
	}
}
