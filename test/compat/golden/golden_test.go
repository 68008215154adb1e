package golden

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestDiffAllowsOnlyAdditions(t *testing.T) {
	for name, c := range map[string]struct{ expected, actual, differences string }{
		"equal":                  {`{"a":[1,null,"x",true]}`, `{"a":[1,null,"x",true]}`, ``},
		"added member":           {`{"a":[{"b":1}]}`, `{"a":[{"b":1,"c":2}],"d":3}`, ``},
		"removed member":         {`{"a":{"b":1,"c":null}}`, `{"a":{}}`, `/a/b: removed; /a/c: removed`},
		"changed scalar":         {`{"a":"x"}`, `{"a":"y"}`, `/a: changed from "x" to "y"`},
		"changed last digit":     {`[9007199254740993]`, `[9007199254740992]`, `/0: changed from 9007199254740993 to 9007199254740992`},
		"number to string":       {`[1]`, `["1"]`, `/0: changed from 1 to "1"`},
		"null to object":         {`[null]`, `[{}]`, `/0: changed from null to {}`},
		"object to array":        {`[{}]`, `[[]]`, `/0: changed from {} to []`},
		"array to null":          {`[[]]`, `[null]`, `/0: changed from [] to null`},
		"added argument":         {`{"a":["x"]}`, `{"a":["x","y"]}`, `/a: length changed from 1 to 2: ["x","y"]`},
		"added named element":    {`[{"id":"a"}]`, `[{"id":"b"},{"id":"a"}]`, ``},
		"removed named element":  {`[{"id":"a"},{"id":"b"}]`, `[{"id":"b"}]`, `/a: removed`},
		"removed last element":   {`[{"id":"a"}]`, `[]`, `: length changed from 1 to 0: []`},
		"changed named element":  {`[{"id":"a","v":1}]`, `[{"id":"b"},{"id":"a","v":2}]`, `/a/v: changed from 1 to 2`},
		"swapped named elements": {`[{"id":"a"},{"id":"b"}]`, `[{"id":"b"},{"id":"a"}]`, `/b: reordered`},
		"duplicate id":           {`[{"id":"a"}]`, `[{"id":"a"},{"id":"a"}]`, `: length changed from 1 to 2: [{"id":"a"},{"id":"a"}]`},
	} {
		if actual := strings.Join(Diff(t, json.RawMessage(c.expected), json.RawMessage(c.actual), "id"), "; "); actual != c.differences {
			t.Errorf("%s: got %q, expected %q", name, actual, c.differences)
		}
	}
}

// errorRecorder collects the errors that would fail a test.
type errorRecorder struct {
	testing.TB
	messages []string
}

func (r *errorRecorder) Errorf(format string, args ...any) {
	r.messages = append(r.messages, fmt.Sprintf(format, args...))
}

func TestCheckComparesWithEveryReleaseAndNeverOverwrites(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv(RecordVariable, "1.0.0")
	Check(t, "file.json", map[string]int{"a": 1})
	t.Setenv(RecordVariable, "2.0.0")
	Check(t, "file.json", map[string]int{"a": 1, "b": 2})

	for _, recorded := range []string{"2.0.0", ""} {
		t.Setenv(RecordVariable, recorded)
		recorder := &errorRecorder{TB: t}
		Check(recorder, "file.json", map[string]int{"a": 3})
		expected := []string{
			"incompatible with testdata/releases/1.0.0/file.json:\n/a: changed from 1 to 3",
			"incompatible with testdata/releases/2.0.0/file.json:\n/a: changed from 1 to 3\n/b: removed",
		}
		if !reflect.DeepEqual(recorder.messages, expected) {
			t.Errorf("%s=%s: got %q, expected %q", RecordVariable, recorded, recorder.messages, expected)
		}
	}
}

func TestSamplesPopulateEveryField(t *testing.T) {
	type embedded struct {
		Flag bool `json:"flag,omitempty"`
	}
	type record struct {
		embedded
		Count  int16                  `json:"count"`
		Times  map[string][]time.Time `json:"times,omitempty"`
		Raw    json.RawMessage        `json:"raw,omitempty"`
		Ratios *[2]float64            `json:"ratios,omitempty"`
	}
	actual, err := json.Marshal(NewSamples(t, reflect.TypeFor[record]()))
	const expected = `{"full":{"flag":true,"count":32767,"times":{"text":["2001-02-03T04:05:06.000000007Z"]},"raw":"bytes","ratios":[1.5,1.5]},"zero":{"count":0}}`
	if string(actual) != expected || err != nil {
		t.Errorf("got %s, %v; expected %s", actual, err, expected)
	}
}
