package output

import (
	"bufio"
	"cmp"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/regent-cp/regent/internal/document"
)

// The values of -o.
const (
	FormatTable = "table"
	FormatJSON  = "json"
	FormatYAML  = "yaml"
	FormatCSV   = "csv"
)

var (
	compactJSON  = jsonv2.JoinOptions(json.DefaultOptionsV1(), jsontext.EscapeForHTML(false))
	indentedJSON = jsonv2.JoinOptions(compactJSON, jsontext.WithIndent("  "))
)

// IsStructured reports whether the format is JSON or YAML.
func (p *Printer) IsStructured() bool { return p.Format == FormatJSON || p.Format == FormatYAML }

// Print encodes v if the format is structured, and otherwise calls printText.
func (p *Printer) Print(v any, printText func()) error {
	if !p.IsStructured() {
		printText()
		return nil
	}
	return p.Encode(v)
}

// Encode prints v as JSON if that is the format, and otherwise as YAML.
func (p *Printer) Encode(v any) error {
	out := p.NewBuffer()
	if p.Format == FormatJSON {
		return cmp.Or(writeJSON(out, v, indentedJSON), out.Flush())
	}
	return cmp.Or(document.WriteYAML(out, v), out.Flush())
}

// EncodeStreamItem writes v to out as a line of JSON, or as a document of a YAML stream.
func (p *Printer) EncodeStreamItem(out *bufio.Writer, v any) error {
	if p.Format == FormatJSON {
		return writeJSON(out, v, compactJSON)
	}
	return document.WriteYAMLStream(out, v)
}

func writeJSON(out *bufio.Writer, v any, layout json.Options) error {
	return cmp.Or(jsonv2.MarshalWrite(escapingJSONWriter{out}, v, layout), out.WriteByte('\n'))
}

// escapingJSONWriter escapes the unsafe characters that JSON allows. They occur only
// inside strings, and the encoder writes whole tokens.
type escapingJSONWriter struct{ w io.Writer }

func (e escapingJSONWriter) Write(tokens []byte) (int, error) {
	if !slices.ContainsFunc(tokens, func(c byte) bool { return c > '~' }) {
		return e.w.Write(tokens)
	}
	escaped := make([]byte, 0, len(tokens))
	for _, r := range string(tokens) {
		if r > '~' && isUnsafeRune(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	_, err := e.w.Write(escaped)
	return len(tokens), err
}
