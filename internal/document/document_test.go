package document

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/regent-cp/regent/model"
)

func init() { _ = flag.Set("rapid.seed", "1") }

const sampleInstance = `kind: Instance
name: cache
active: false
ports: {redis: 6379}
labels: {team: café, tier: "1"}
options: {size: 9007199254740993}
idle_timeout: 30m
`

var sampleTypes = map[model.Kind]reflect.Type{
	model.KindFamily: reflect.TypeFor[model.Family](), model.KindInstance: reflect.TypeFor[model.Instance](),
	model.KindTenant: reflect.TypeFor[model.Tenant](), model.KindSettings: reflect.TypeFor[model.Settings](),
}

func encodeUTF16(order binary.AppendByteOrder, text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func TestEveryEncodingDecodesToTheSameDocument(t *testing.T) {
	var want model.Instance
	const asJSON = `{"kind":"Instance","name":"cache","active":false,"ports":{"redis":6379},
	"labels":{"team":"caf\u00e9","tier":"1"},"options":{"size":9007199254740993},"idle_timeout":"30m"}`
	if err := json.Unmarshal([]byte(asJSON), &want); err != nil {
		t.Fatal(err)
	}
	crlf := strings.ReplaceAll(sampleInstance, "\n", "\r\n")
	for name, text := range map[string]string{
		"clean":           sampleInstance,
		"CRLF":            crlf,
		"BOM":             "\ufeff" + sampleInstance,
		"UTF-16LE":        encodeUTF16(binary.LittleEndian, crlf),
		"UTF-16BE":        encodeUTF16(binary.BigEndian, sampleInstance),
		"empty documents": "---\n# nothing\n---\n" + sampleInstance + "---\n...\n",
		"quoted":          strings.NewReplacer("6379", `"6379"`, "false", `"false"`).Replace(sampleInstance),
		"unquoted":        strings.Replace(sampleInstance, `"1"`, "1", 1),
		"merges":          strings.Replace(sampleInstance, "{team: café,", "{<<: [&a {team: café, tier: 2}, *a, {team: other}],", 1),
		"JSON":            asJSON,
		"JSON with a BOM": "\ufeff" + asJSON,
		"JSON in UTF-16":  encodeUTF16(binary.LittleEndian, asJSON),
	} {
		var got model.Instance
		if err := Decode("f", []byte(text), &got); err != nil || !cmp.Equal(got, want) {
			t.Errorf("%s: %v\n%s", name, err, cmp.Diff(want, got))
		}
		if docs, err := DecodeAll("f", []byte(text), sampleTypes); err != nil || len(docs) != 1 || !cmp.Equal(docs[0].Object, &want) {
			t.Errorf("%s: DecodeAll gave %v, %v", name, docs, err)
		}
	}
}

func TestScalarsKeepTheirText(t *testing.T) {
	var got model.Value
	err := Decode("", []byte(`{z: [no, 0755, 1.10, 1e3, 0x1F, true, True, null, "7", !!str 8, 2001-01-01, 1_000], a: <b>}`), &got)
	const want = `{"a":"\u003cb\u003e","z":["no","0755",1.10,1e3,"0x1F",true,"True",null,"7","8","2001-01-01","1_000"]}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestErrorsNameThePositionAndTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"kind: Instance\nlabel: {}":                          `f.yaml:2: label: unknown field; did you mean "labels"?`,
		"{\"kind\": \"Instance\",\n\"Name\": \"a\"}":         `f.yaml:2: Name: unknown field; did you mean "name"?`,
		"kind: Tenant\n---\nkind: instance":                  `f.yaml:3: kind: missing or unknown; did you mean "Instance"?`,
		"name: a":                                            "f.yaml:1: kind: missing or unknown; choose from Family, Instance",
		"kind: Tenant\nname: a\nname: b":                     "f.yaml:3: name: is given twice, first on line 2",
		`{"kind":"Instance","options":{"a":1,"a":2}}`:        "f.yaml:1: options.a: is given twice",
		"kind: Instance\nports: {a: 0755}":                   "f.yaml:2: ports.a: expected a whole number",
		"kind: Instance\nports: {a: 1.5}":                    "f.yaml:2: ports.a: expected a whole number",
		"kind: Tenant\nrevision: 99999999999999999999":       "out of range",
		"kind: Tenant\nquota: {cpu: NaN}":                    "quota.cpu: expected a number",
		"kind: Instance\nactive: no":                         "active: expected true or false",
		"kind: Instance\nidle_timeout: 5":                    `idle_timeout: "5" is not a duration`,
		"kind: Family\nworkload: {command: sleep 1}":         "workload.command: expected a list such as [program, argument]",
		"kind: Family\nworkload:\n  command: ['a', ${bind}]": "f.yaml:3: not valid YAML or JSON: did not find expected ',' or ']'; put quotes around",
		"kind: Family\noutputs:\n  a: ${x ? 'b' : 'c'}":      "put quotes around a value that holds ${...}",
		"kind: Family\nrules: [{message: Too big, sorry}]":   "rules.0.sorry: unknown field; inside {...}, put quotes",
		"kind:\u00a0Tenant\nname: a":                         "line 1 has a no-break space",
		"kind: Family\nworkload:\n\tcommand: [a]":            "indent with spaces, not tabs",
		"kind: Family\nworkload: {command: [a, null]}":       "workload.command.1: expected a single value, found nothing",
		"kind: Instance\n\tname: a":                          "f.yaml:2: not valid YAML",
		"{\"kind\": \"Tenant\", \"name\": \"caf\xe9\"}":      "not text in UTF-8",
		"- [kind: Tenant]":                                   "expected a mapping, found a list",
		"kind: Instance\noptions: &a {b: *a}":                "nested more than 64 deep",
		"kind: Instance\noptions: &a {<<: *a}":               "nested more than 64 deep",
	} {
		_, err := DecodeAll("f.yaml", []byte(text), sampleTypes)
		if model.CodeOf(err) == "" || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestDecodeRequiresExactlyOneDocument(t *testing.T) {
	for _, text := range []string{"", "# comment\n", "---\n", "null"} {
		if err := Decode("f", []byte(text), new(model.Tenant)); !errors.Is(err, ErrEmpty) {
			t.Errorf("%q: got %v", text, err)
		}
	}
	if err := Decode("f", []byte("name: a\n---\nname: b"), new(model.Tenant)); model.CodeOf(err) != model.CodeMalformed {
		t.Errorf("two documents: got %v", err)
	}
}

func TestAListHoldsSeveralDocuments(t *testing.T) {
	docs, err := DecodeAll("f", []byte("[{\"kind\": \"Tenant\"},\n{\"kind\": \"Settings\"}]"), sampleTypes)
	expected := []Document{
		{Kind: model.KindTenant, Line: 1, Object: &model.Tenant{Kind: model.KindTenant}},
		{Kind: model.KindSettings, Line: 2, Object: &model.Settings{Kind: model.KindSettings}},
	}
	if err != nil || !cmp.Equal(docs, expected) {
		t.Errorf("got %+v, %v", docs, err)
	}
}

func TestErrorsNeverQuoteASecret(t *testing.T) {
	for _, secrets := range []string{
		"hunter2", "[hunter2]", "{password:hunter2}", "{password: a,hunter2}", "{password: *hunter2}", "{password: !hunter2 }",
		"{password: {hunter2}}", "{password: [hunter2]}", "{password: &hunter2 }", `{password: "hunter2}`,
	} {
		err := Decode("", []byte("secrets: "+secrets), new(model.Instance))
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", secrets, err)
		}
	}
}

func TestSecretsAreTextOrAFile(t *testing.T) {
	var got model.Instance
	err := Decode("", []byte("secrets: {a: 0012, b: {from_file: b.txt}}"), &got)
	if want := (map[string]model.SecretInput{"a": {Value: "0012"}, "b": {FromFile: "b.txt"}}); err != nil || !cmp.Equal(got.Secrets, want) {
		t.Errorf("got %v, %v", got.Secrets, err)
	}
}

func TestOnlyAnExplicitNullRemovesAValue(t *testing.T) {
	var got map[string]*string
	if err := Decode("", []byte(`{"a": null, "b": 12}`), &got); err != nil || !cmp.Equal(got, map[string]*string{"a": nil, "b": new("12")}) {
		t.Errorf("got %v, %v", got, err)
	}
	if err := Decode("", []byte("{a: b,hunter2}"), &got); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func TestExpansionIsBounded(t *testing.T) {
	lists, merges := "l0: &l0 [x]\n", "l0: &l0 {x: 1}\n"
	for i := 1; i < 40; i++ {
		lists += fmt.Sprintf("l%d: &l%[1]d [*l%d, *l%[2]d]\n", i, i-1)
		merges += fmt.Sprintf("l%d: &l%[1]d {<<: [*l%d, *l%[2]d]}\n", i, i-1)
	}
	for text, want := range map[string]string{
		lists:  "aliases make the document too large",
		merges: "aliases make the document too large",
		strings.Repeat("[", 100) + strings.Repeat("]", 100): "nested more than 64 deep",
		strings.Repeat(" ", MaxSize+1):                      "larger than 16 MiB",
	} {
		if err := Decode("", []byte(text), new(model.Value)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %s", text, err, want)
		}
	}
}

func newValueGenerator(depth int) *rapid.Generator[any] {
	pieces := []string{"no", "null", "~", "1.10", "0755", "<<", "a", " ", "\n", "\t", "\r", ": ", " #", "- ", "${x}", "'", `"`, "---", "\u2028", "😀"}
	text := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 5), func(s []string) string { return strings.Join(s, "") }))
	choices := []*rapid.Generator[any]{text.AsAny(), rapid.Int64().AsAny(), rapid.Float64().AsAny(), rapid.Bool().AsAny()}
	if depth > 0 {
		choices = append(choices, rapid.SliceOfN(newValueGenerator(depth-1), 0, 4).AsAny(), rapid.MapOfN(text, newValueGenerator(depth-1), 0, 4).AsAny())
	}
	return rapid.OneOf(choices...)
}

func TestValuesSurviveJSONAndYAML(t *testing.T) {
	values := rapid.SliceOfN(newValueGenerator(3), 10, 10)
	rapid.Check(t, func(t *rapid.T) {
		value := values.Draw(t, "value")
		want, _ := json.Marshal(value)
		indented, _ := json.MarshalIndent(value, "", "\t")
		asYAML, err := captureOutput(func(w *bufio.Writer) error { return WriteYAML(w, value) })
		if err != nil {
			t.Fatal(err)
		}
		for _, data := range [][]byte{want, indented, []byte(asYAML)} {
			var got model.Value
			if err := Decode("", data, &got); err != nil || string(got) != string(want) {
				t.Fatalf("%s\ngave %s, %v\nwant %s", data, got, err, want)
			}
		}
	})
}

func TestCorruptInputDecodesOrReturnsAnErrorCode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := []byte(sampleInstance)
		for range rapid.IntRange(1, 6).Draw(t, "edits") {
			data[rapid.IntRange(0, len(data)-1).Draw(t, "at")] = rapid.SampledFrom([]byte("&*!{}[]:,\"'\n\t |>?%\x00\xff")).Draw(t, "byte")
		}
		if _, err := DecodeAll("f", data, sampleTypes); err != nil && model.CodeOf(err) == "" {
			t.Fatalf("%q: %v has no code", data, err)
		}
	})
}

func BenchmarkDecodeJSON(b *testing.B) {
	data := []byte(`{"active":false,"labels":{"team":"search","tier":"gold"},"options":{"memory_mb":256,"note":"` + strings.Repeat("x", 900) + `"}}`)
	b.ReportAllocs()
	for b.Loop() {
		if err := Decode("", data, new(model.Instance)); err != nil {
			b.Fatal(err)
		}
	}
}
