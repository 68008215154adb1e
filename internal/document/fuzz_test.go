package document

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"reflect"
	"testing"

	"github.com/regent-cp/regent/model"
)

func decodeJSON(t *testing.T, data []byte) (value any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("invalid JSON %q: %v", data, err)
	}
	return value
}

// FuzzDecode checks that every error is short and has a code, that the output is
// bounded, that JSON is read as encoding/json reads it, and that a decoded
// value is unchanged by a round trip through JSON and through YAML.
func FuzzDecode(f *testing.F) {
	for _, seed := range []string{
		sampleInstance, encodeUTF16(binary.LittleEndian, sampleInstance), "\ufeff" + sampleInstance + "---\nkind: Tenant\nquota: {cpu: 1.5}\n",
		`{"kind":"Settings","backoff":{"min":"1s"},"locations":{"a":{"values":{"b":[1e3,-0,null,"\ud83d\ude00\\"]}}}}`,
		"kind: Family\noptions: {a: {type: string}}\nworkload:\n  command: [a, '${options.a}']\n  env: {A: b}\n",
		"kind: Instance\nsecrets: {a: b, c: {from_file: d}}\n",
		"a: &a {b: 1}\nc: {<<: [*a, {d: ~}], e: !!str 2}\n? f\n: |+\n  g\n\nh: >-\n  i\n  j\n",
		"%YAML 1.1\n%TAG !a! b\n---\n- !a!c \"\\x00\\u2028\"\n- '<<': 0755 # comment\n...\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var value model.Value
		err := DecodeRequest(data, &value)
		_, typedErr := DecodeAll("file", data, sampleTypes)
		for _, err := range []error{err, typedErr} {
			if err != nil && (model.CodeOf(err) == "" || len(err.Error()) > 32<<10) {
				t.Fatalf("error with code %q and %d bytes: %.200v", model.CodeOf(err), len(err.Error()), err)
			}
		}
		if err != nil {
			return
		}
		const maxEscapeSize = len(`\u0000`)
		if limit := maxEscapeSize * requestLimits.computeBudget(len(data)); len(value) > limit {
			t.Fatalf("output has %d bytes, expected at most %d", len(value), limit)
		}
		if decoded := decodeJSON(t, value); json.Valid(data) && !reflect.DeepEqual(decoded, decodeJSON(t, data)) {
			t.Fatalf("decoded %s, which differs from the result of encoding/json", value)
		}
		asYAML, err := captureOutput(func(w *bufio.Writer) error { return WriteYAML(w, value) })
		if err != nil {
			t.Fatalf("encoding %s: %v", value, err)
		}
		for _, encoded := range []string{string(value), asYAML} {
			var actual model.Value
			if err := Decode("", []byte(encoded), &actual); err != nil || !bytes.Equal(actual, value) {
				t.Fatalf("%q decoded to %s, %v; expected %s", encoded, actual, err, value)
			}
		}
	})
}
