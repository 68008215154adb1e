package document

import (
	"bufio"
	"encoding/json"
	"errors"
	"math"
	"strings"
	"testing"
	"unicode"

	"go.yaml.in/yaml/v4"
	"pgregory.net/rapid"
)

func captureOutput(write func(*bufio.Writer) error) (string, error) {
	var text strings.Builder
	w := bufio.NewWriter(&text)
	err := errors.Join(write(w), w.Flush())
	return text.String(), err
}

// encodeWithLibrary encodes all of v with the YAML library.
func encodeWithLibrary(t *rapid.T, v any) string {
	data, _ := json.Marshal(v)
	root := parseJSONTree(data, math.MaxInt)
	for todo := []*yaml.Node{root}; len(todo) > 0; {
		n := todo[0]
		todo = append(todo[1:], n.Content...)
		switch {
		case n.Style != yaml.DoubleQuotedStyle || n.Value == "" || unicode.IsSpace(rune(n.Value[0])):
		case strings.ContainsFunc(n.Value, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }):
		case strings.Contains(n.Value, "\n"):
			n.Style = yaml.LiteralStyle
		case isUnambiguousString([]byte(n.Value)):
			n.Style = 0
		}
	}
	text, err := yaml.Dump(root, yaml.WithIndent(2), yaml.WithCompactSeqIndent(false), yaml.WithLineWidth(-1))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestYAMLMatchesTheLibraryOutput(t *testing.T) {
	pieces := []string{"a", "No", "/", "1", " ", ":", "#", "'", `"`, `\`, "<", "\n", "\r", "é", "\x7f", strings.Repeat("k", maxSimpleKeyLength-1)}
	text := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 4), func(s []string) string { return strings.Join(s, "") })
	value := rapid.OneOf(text.AsAny(), newValueGenerator(2))
	for range 2 {
		value = rapid.OneOf(value, rapid.SliceOfN(value, 0, 3).AsAny(), rapid.MapOfN(text, value, 0, 3).AsAny())
	}
	rapid.Check(t, func(t *rapid.T) {
		documents := rapid.SliceOfN(value, 20, 20).Draw(t, "documents")
		var all string
		for _, doc := range documents {
			want := encodeWithLibrary(t, doc)
			if got, err := captureOutput(func(w *bufio.Writer) error { return WriteYAML(w, doc) }); err != nil || got != want {
				t.Fatalf("got %q, %v\nwant %q", got, err, want)
			}
			all += "---\n" + want
		}
		if got, err := captureOutput(func(w *bufio.Writer) error { return WriteYAMLStream(w, documents...) }); err != nil || got != all {
			t.Fatalf("the stream is %q, %v\nwant %q", got, err, all)
		}
	})
}

func TestWriteYAMLRejectsNaN(t *testing.T) {
	if _, err := captureOutput(func(w *bufio.Writer) error { return WriteYAML(w, []any{make([]int, 10_000), math.NaN()}) }); err == nil {
		t.Error("NaN was written")
	}
}

func TestNoDocumentsMakeAnEmptyStream(t *testing.T) {
	if got, err := captureOutput(func(w *bufio.Writer) error { return WriteYAMLStream(w) }); err != nil || got != "" {
		t.Errorf("got %q, %v", got, err)
	}
}
