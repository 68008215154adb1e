package document

import (
	"bufio"
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"fmt"
	"io"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
)

// maxSimpleKeyLength is the size in bytes of the longest key that needs no "? " before it.
const maxSimpleKeyLength = 128

// WriteYAML writes v as YAML that Decode reads back unchanged. A write error is returned by w.Flush.
func WriteYAML(w *bufio.Writer, v any) error {
	return transcode(w, v, func(e *encoder) error { return e.writeValue(0, false) })
}

// WriteYAMLStream is WriteYAML for several documents, each of which starts with "---".
func WriteYAMLStream(w *bufio.Writer, documents ...any) error {
	return transcode(w, documents, func(e *encoder) error {
		_, err := e.in.ReadToken()
		for i := 0; i < len(documents) && err == nil; i++ {
			e.write("---\n")
			err = e.writeValue(0, false)
		}
		return err
	})
}

// encoder converts a stream of JSON tokens to YAML. The YAML library retains all
// that it has written, gigabytes for a large report, so it encodes only scalars.
// The row "regent usage -o yaml" of TestBench in test/bench measures this.
type encoder struct {
	in  *jsontext.Decoder
	out *bufio.Writer
}

// transcode runs format on the JSON encoding of v.
func transcode(w *bufio.Writer, v any, format func(*encoder) error) error {
	from, to := io.Pipe()
	encoded := make(chan struct{})
	go func() {
		defer close(encoded)
		to.CloseWithError(jsonv2.MarshalWrite(to, v, json.DefaultOptionsV1(), jsontext.EscapeForHTML(false)))
	}()
	e := &encoder{in: jsontext.NewDecoder(from, json.DefaultOptionsV1()), out: w}
	err := format(e)
	from.Close()
	<-encoded
	if err != nil {
		return fmt.Errorf("encoding a document: %w", err)
	}
	return nil
}

func (e *encoder) write(text string) { _, _ = e.out.WriteString(text) }

func (e *encoder) writeIndent(columns int) {
	for range columns / 2 {
		e.write("  ")
	}
}

// writeValue writes the next value to the end of its last line. Its members, if it
// has any, start at column; after a key, the first of them needs a new line.
func (e *encoder) writeValue(column int, afterKey bool) error {
	kind, gap := e.in.PeekKind(), ""
	if afterKey {
		gap = " "
	}
	if kind != '{' && kind != '[' {
		raw, err := e.in.ReadValue()
		if err == nil {
			e.write(gap)
			err = e.writeScalar(raw, column-2)
		}
		e.write("\n")
		return err
	}
	member, empty := e.writePair, "{}\n"
	if kind == '[' {
		member, empty = e.writeItem, "[]\n"
	}
	_, err := e.in.ReadToken()
	first := true
	for ; err == nil && e.in.PeekKind() != jsontext.Kind(empty[1]); first = false {
		if first && afterKey {
			e.write("\n")
		}
		if !first || afterKey {
			e.writeIndent(column)
		}
		err = member(column)
	}
	if first {
		e.write(gap + empty)
	}
	if err == nil {
		_, err = e.in.ReadToken()
	}
	return err
}

func (e *encoder) writeItem(column int) error {
	e.write("- ")
	return e.writeValue(column+2, false)
}

func (e *encoder) writePair(column int) error {
	raw, err := e.in.ReadValue()
	if err != nil {
		return err
	}
	key := unquote(raw)
	simple := len(key) <= maxSimpleKeyLength && (isVerbatim(raw) || !bytes.ContainsAny(key, "\n\r\u0085\u2028\u2029"))
	if !simple {
		e.write("? ")
	}
	if err := e.writeScalar(raw, column); err != nil {
		return err
	}
	if simple {
		e.write(":")
	} else {
		e.write("\n")
		e.writeIndent(column)
		e.write(": ")
	}
	return e.writeValue(column+2, simple)
}

// writeScalar writes a JSON scalar that is a member of a collection at column.
func (e *encoder) writeScalar(raw jsontext.Value, column int) error {
	switch text := bytes.Trim(raw, `"`); {
	case raw.Kind() != '"':
	case !isVerbatim(raw):
		return e.writeComplexScalar(string(unquote(raw)), column)
	case !isUnambiguousString(text):
	case hasIndicator(text):
		return e.writeComplexScalar(string(text), column)
	default:
		raw = text
	}
	_, _ = e.out.Write(raw)
	return nil
}

// writeComplexScalar uses the library to encode text that may need escapes or several lines.
func (e *encoder) writeComplexScalar(text string, column int) error {
	n := &yaml.Node{Kind: yaml.ScalarNode, Value: text, Style: yaml.DoubleQuotedStyle}
	switch {
	case strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }), unicode.IsSpace(rune(text[0])):
	case strings.Contains(text, "\n"):
		n.Style = yaml.LiteralStyle
	case isUnambiguousString([]byte(text)):
		n.Style = 0
	}
	encoded, err := yaml.Dump(n, yaml.WithIndent(2), yaml.WithLineWidth(-1))
	for i, line := range bytes.Split(bytes.TrimSuffix(encoded, []byte("\n")), []byte("\n")) {
		if i > 0 {
			e.write("\n")
		}
		if i > 0 && len(line) > 0 {
			e.writeIndent(column)
		}
		_, _ = e.out.Write(line)
	}
	return err
}

// isVerbatim reports whether a JSON string is printable ASCII with no escapes, and so the same in YAML.
func isVerbatim(raw jsontext.Value) bool {
	for _, c := range raw {
		if c > '~' || c == '\\' {
			return false
		}
	}
	return true
}

func unquote(raw jsontext.Value) []byte {
	if bytes.IndexByte(raw, '\\') < 0 {
		return raw[1 : len(raw)-1]
	}
	text, _ := jsontext.AppendUnquote(nil, raw) // The decoder has checked it.
	return text
}

// hasIndicator reports whether text, without quotes, would end early or lose a space.
func hasIndicator(text []byte) bool {
	last := text[len(text)-1]
	return last == ':' || last == ' ' || bytes.Contains(text, []byte(": ")) || bytes.Contains(text, []byte(" #"))
}

// isUnambiguousString reports whether every YAML parser reads unquoted text as a string.
func isUnambiguousString(text []byte) bool {
	if len(text) == 0 || !unicode.IsLetter(rune(text[0])) && text[0] != '/' && text[0] != '$' {
		return false
	}
	return len(text) > len("false") || !keywords[strings.ToLower(string(text))]
}

// keywords are the words that some version of YAML does not parse as strings.
var keywords = map[string]bool{
	"true": true, "false": true, "null": true, "yes": true, "no": true, "y": true, "n": true, "on": true, "off": true,
}
