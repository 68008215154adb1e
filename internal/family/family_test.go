package family

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/model"
)

func init() { _ = flag.Set("rapid.seed", "1") }

func decodeDocument[T any](t testing.TB, text string) (v T) {
	t.Helper()
	if err := document.Decode("", []byte(text), &v); err != nil {
		t.Fatal(err)
	}
	return v
}

// compileFamily adds a name, and a workload if the text has none.
func compileFamily(t testing.TB, text string) (*Compiled, error) {
	t.Helper()
	if !strings.Contains(text, "workload:") {
		text += "\nworkload: {command: [run]}"
	}
	f := decodeDocument[model.Family](t, text)
	f.Name = "test"
	return Compile(&f)
}

func mustCompile(t testing.TB, text string) *Compiled {
	t.Helper()
	c, err := compileFamily(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func compileGoldenFamily(t testing.TB) *Compiled {
	t.Helper()
	data, err := os.ReadFile("testdata/golden.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return mustCompile(t, string(data))
}

func parseTestOptions(t testing.TB, text string) map[string]model.Value {
	t.Helper()
	return decodeDocument[map[string]model.Value](t, "{"+text+"}")
}

func newInput(t testing.TB, supplied string) Input {
	t.Helper()
	return Input{
		Ref:     model.Ref{Tenant: "search", Location: "edge", Family: "test", Name: "cache"},
		Engine:  model.EngineHost,
		Options: parseTestOptions(t, supplied),
		Secrets: map[string]string{"password": "v1", "unused": "v1"},
	}
}

func expectFieldError(t *testing.T, about string, err error, want string) {
	t.Helper()
	if model.CodeOf(err) != model.CodeInvalid || !strings.Contains(err.Error(), want) {
		t.Errorf("%s:\n got %v\nwant %s", about, err, want)
	}
}

func TestWrongFamilyIsRefusedByField(t *testing.T) {
	const n = "options: {size: {type: integer, default: 4}, text: {type: string}, list: {type: array}}\n"
	const secret = "secrets: {key: {generate: true}}\n"
	for _, c := range [][2]string{
		{"options: {a: {type: strnig}}", `options.a.type: "strnig" is not a type; did you mean "string"?`},
		{"options: {a: {type: int}}", `did you mean "integer"?`},
		{"options: {a: {type: integer, min: 1}}", `options.a.min: unknown keyword; did you mean "minimum"?`},
		{"options: {a: {type: string, required: true}}", "options.a.required: leave it out"},
		{"options: {a: {description: b, c and d}}", "put quotes around text that holds a comma"},
		{"workload: {command: [memcached -p 1]}", "workload.command: no shell splits"},
		{n + "workload: {command: '${options.text} -p 1'}", "workload.command: no shell splits"},
		{"workload: {command: [a], files: {a.sh: 'echo ${1}'}}", "workload.files.a.sh: ${1} would only give the number 1; write $${"},
		{"workload: {command: [a, '${HOME:-x}']}", "write $${ for a literal ${"},
		{"workload: {command: [a, '${port.http}']}", `did you mean "ports"?`},
		{n + "workload: {command: [a, '${text}']}", "write options.text for the option"},
		{n + "workload: {command: [a, '${options.size + \"m\"}']}", "use string(options.x)"},
		{"workload: {command: [a], ports: {a: 1}, check: {port: '${ports.a}'}}", "workload.check.port: takes a port's name"},
		{"options: {a: string}", "options.a: expected a JSON Schema"},
		{"options: {a-b: {type: string}}", "options.a-b: is not a valid name"},
		{"options: {a: {type: integer, minimun: 1}}", `options.a.minimun: unknown keyword; did you mean "minimum"?`},
		{"options: {a: {type: array, items: {typ: string}}}", "options.a.items.typ: unknown keyword"},
		{"options: {a: {type: integer, minimum: 5, default: 4}}", "options.a.default: 4 is below the minimum 5"},
		{"options: {a: {type: integer, minimum: 1e999999}}", "options.a.minimum: 1e999999 is out of range"},
		{"options: {a: {type: string, pattern: '('}}", "options.a.pattern:"},
		{"options: {a: {type: string, immutable: yes}}", "options.a.immutable: expected true or false"},
		{"options: {a: {$ref: 'file:///schema.json'}}", "options.a: failing loading"},
		{"secrets: {a: {pattern: '('}}", "secrets.a.pattern:"},
		{"secrets: {a: {pattern: 'a)|(b'}}", "secrets.a.pattern:"},
		{n + "rules: [{check: options.size, message: m}]", "rules.0.check: in \"options.size\": expected true or false"},
		{n + "rules: [{check: options.size > 1}]", "rules.0.message: is required"},
		{n + "rules: [{check: 'options.text.matches(\"(\")', message: m}]", "rules.0.check:"},
		{"workload: {image: a}", "workload.command: is required"},
		{"workload: {command: ['']}", "workload.command.0: names no program"},
		{"workload: {command: ['${[]}']}", "workload.command: names no program"},
		{n + "workload: {command: [a, '${options.sise}']}", `workload.command.1: in "options.sise": options.sise does not exist; did you mean "size"?`},
		{n + "workload: {command: [a, '${instance.id}']}", "instance.id does not exist"},
		{n + "workload: {command: [a, '${options.size * 0.75}']}", "convert one side"},
		{n + "workload: {command: [a, '${options.size +}']}", "workload.command.1: in"},
		{n + "workload: {command: [a, 'x${options.list}']}", "expected text or a number"},
		{n + "workload: {command: [a, '${options.size']}", "has no closing }"},
		{n + "workload: {command: [a, '${}']}", "workload.command.1: in"},
		{n + "workload: {command: [a, '${HOME}']}", "write $${ for a literal ${"},
		{n + "workload: {command: [a, '${now()}']}", "undeclared reference"},
		{n + "workload: {command: [a, '${1 / (options.size - 4)}']}", "division by zero"},
		{n + "workload: {command: [a], replicas: '${options.text}'}", "workload.replicas: in \"options.text\": expected a number"},
		{n + "workload: {command: [a], replicas: '${options.size - 4}'}", "workload.replicas: 0 is not between 1 and 100"},
		{n + "workload: {command: [a], env_from: '${options.text}'}", "workload.env_from: in"},
		{"workload: {command: [a], env_from: x}", "workload.env_from: expected one expression"},
		{"workload: {command: [a], replicas: 1.5}", "workload.replicas: expected a whole number"},
		{"workload: {command: [a], resources: {memory_mb: 1Gi}}", "workload.resources.memory_mb: expected a number"},
		{"workload: {command: [a, '${ports.htp}'], ports: {http: 80}}", `${ports.htp} is not declared; did you mean "http"?`},
		{"workload: {command: [a, '${ports.http + 1}'], ports: {http: 80}}", "must stand alone"},
		{"workload: {command: [a, '${volumes.x}', '${files.y}']}", "${files.y} is not declared"},
		{"workload: {command: [a, '${endpoints.http}'], ports: {http: 80}}", "cannot be used here"},
		{"workload: {command: [a], image: '${bind}'}", "workload.image: ${bind} is known only where"},
		{"workload: {command: [a], ports: {a: 80, b: 80}}", "workload.ports.b: 80 is taken by port a"},
		{"workload: {command: [a], ports: {a: 70000}}", "workload.ports.a: 70000 is not between"},
		{"workload: {command: [a], files: {../x: a}}", "workload.files.../x: is not a valid name"},
		{"workload: {command: [a], env: {A=B: a}}", "is not a valid name"},
		{"workload: {command: [a], env: {A: \"a\\0\"}}", "workload.env.A: must not hold a NUL"},
		{`workload: {command: [a], env: {A: '${"%s".format([b"\xff"])}'}}`, "the result is not text in UTF-8"},
		{"workload: {command: [a], volumes: {v: {class: nfs}}}", "workload.volumes.v.class:"},
		{"workload: {command: [a], check: {port: x}}", `workload.check.port: "x" is not declared`},
		{"workload: {command: [a], check: {path: /}}", "workload.check.port: is required"},
		{"workload: {command: [a], ports: {a: 1}, check: {port: a, path: '@b/'}}", "workload.check.path:"},
		{"workload: {command: [a], stop: {signal: TERM}}", `did you mean "SIGTERM"?`},
		{"workload: {command: [a], stop: {timeout: 30}}", "workload.stop.timeout:"},
		{secret + "workload: {command: [a, '-p${secrets.key}']}", "workload.command.1: ${secrets.key} would show in the process list"},
		{secret + "workload: {command: [a], setup: ['${secrets.key}']}", "workload.setup.0: ${secrets.key} would show"},
		{secret + "workload: {command: [a], check: {command: [a, '${ secrets.key }']}}", "workload.check.command.1: ${secrets.key} would show"},
		{secret + "workload: {command: [a, '${quote.shell(secrets.key)}']}", "must stand alone"},
		{"outputs: {a: '${bind}'}", "outputs.a: ${bind} cannot be used here"},
		{"idle: {port: http, path: /, field: a}", `idle.port: "http" is not declared`},
		{"profile: {cpu: {min: 20, max: 80}}", "profile.cpu:"},
		{"rollout: {max_parallel: -1}", "rollout.max_parallel:"},
	} {
		_, err := compileFamily(t, c[0])
		expectFieldError(t, c[0], err, c[1])
	}
}

func TestAProgramsPathMayHoldASpace(t *testing.T) {
	mustCompile(t, "workload: {command: [/opt/my tools/run], setup: ['${volumes.v}/set up'], volumes: {v: {}}}")
}

func TestDefaultsThatARuleForbidsAreNotRendered(t *testing.T) {
	c := mustCompile(t, `
options: {n: {type: integer, default: 0}}
rules: [{check: options.n > 0, message: Choose n.}]
workload: {command: [a], replicas: "${options.n}"}`)
	_, err := c.Render(newInput(t, ""))
	expectFieldError(t, "no options", err, "options.n: Choose n.")
}

const everyType = `
options:
  s: {type: string, default: 1.10}
  i: {type: integer, default: 1, minimum: "-5"}
  n: {type: number, default: 1, maximum: 1e20}
  b: {type: boolean, default: false}
  e: {type: string, default: no, enum: [no, 0755, 1.10]}
  text: {type: string, default: "", multiline: true, maxLength: 8}
  list: {type: array, items: {type: integer}, default: []}
  map: {type: object, additionalProperties: {type: string}, default: {}}
  either: {type: [integer, string], default: 1}
  free: {default: {v: 1}}
`

func TestOptionsTakeTheirDeclaredType(t *testing.T) {
	c := mustCompile(t, everyType)
	for given, want := range map[string]string{
		"s: no": `"no"`, "s: 0755": `"0755"`, "s: 1.10": `"1.10"`, "s: true": `"true"`, "s: 1e3": `"1e3"`, "e: 1.10": `"1.10"`,
		"i: 1234567": "1234567", "i: 9007199254740993": "9007199254740993", `i: "9007199254740993"`: "9007199254740993",
		"i: 1e3": "1000", "i: 2.0": "2", `n: "0.50"`: "0.5", "n: .5": "0.5", `b: "true"`: "true", "b: False": "false",
		`text: "a\n\tb"`: `"a\n\tb"`, `list: ["1", 2]`: "[1,2]", `list: "[1, 2]"`: "[1,2]", `map: "{b: 1.10, a: no}"`: `{"a":"no","b":"1.10"}`,
		"either: 5": "5", `either: "5"`: `"5"`, "free: 9007199254740993": "9007199254740993", "s: null": "",
	} {
		name, _, _ := strings.Cut(given, ":")
		got, err := c.Normalize(parseTestOptions(t, given))
		if err != nil || string(got[name]) != want || len(got) > 1 {
			t.Errorf("%s: got %s, %v; want %s", given, got, err, want)
		}
	}
}

func TestWrongOptionsAreRefusedByField(t *testing.T) {
	c := mustCompile(t, everyType+"  needed: {type: string}")
	for given, want := range map[string]string{
		"":                       "options.needed: is required",
		"lsit: []":               `options.lsit: family test has no such option; did you mean "list"?`,
		"i: -6":                  "options.i: -6 is below the minimum -5",
		"i: 1.5":                 "options.i: expected integer, found number",
		"i: 0755":                "options.i: expected integer, found string",
		"i: 9223372036854775808": "options.i: 9223372036854775808 does not fit",
		"i: 1e999999":            "options.i: 1e999999 is out of range",
		"n: 9007199254740993":    "options.n: 9007199254740993 has more digits",
		"n: NaN":                 "options.n: expected number",
		"b: yes":                 "options.b: expected boolean",
		"e: 1.1":                 `options.e: "1.1" is not one of ["no","0755","1.10"]`,
		"s: [a]":                 "options.s: expected string, found array",
		`s: "a\nb"`:              "options.s: must not hold line breaks",
		`map: {a: "\e[0m"}`:      "options.map.a: must not hold line breaks",
		`free: [{"a\n": 1}]`:     "options.free.0: must not hold line breaks",
		`text: "\0"`:             "options.text: must not hold a NUL",
		"text: 123456789":        "options.text: has 9 characters, and may have at most 8",
		"list: [1, a]":           "options.list.1: expected integer",
	} {
		_, err := c.Normalize(parseTestOptions(t, given))
		expectFieldError(t, given, err, want)
	}
}

func TestImmutableIncludesDefaults(t *testing.T) {
	c := mustCompile(t, "options: {a: {type: string, default: 1.10, immutable: true}, b: {type: integer, immutable: true}, c: {default: 1}}")
	want := map[string]model.Value{"a": model.Value(`"1.10"`), "b": model.Value("7")}
	if got := c.Immutable(parseTestOptions(t, `b: "7", c: 2`)); !cmp.Equal(got, want) {
		t.Errorf("got %s", got)
	}
}

func TestSuppliedSecretsMustMatchInFull(t *testing.T) {
	strict := mustCompile(t, "secrets: {password: {}, pin: {pattern: '[0-9]{4}|none'}}")
	open := compileGoldenFamily(t)
	for _, c := range []struct {
		family            *Compiled
		name, value, want string
	}{
		{strict, "password", "hunter2-hunter2-hunter2", ""},
		{strict, "password", "hunter2", "secrets.password: must match"},
		{strict, "password", "hunter2-hunter2-hunter2\nport 0", "secrets.password: must match"},
		{strict, "pin", "1234", ""},
		{strict, "pin", "1234 hunter2", "secrets.pin: must match"},
		{strict, "pasword", "hunter2", `did you mean "password"?`},
		{open, "API_KEY", "hunter2 &\n<", ""},
		{open, "API_KEY", "hunter2\x00", "with no NUL"},
		{open, "API_KEY", strings.Repeat("hunter2", 3000), "from 1 to 16384 bytes"},
		{open, "api-key", "hunter2", "is not a valid name"},
	} {
		err := c.family.CheckSecret(c.name, c.value)
		if c.want != "" {
			expectFieldError(t, c.name, err, c.want)
		}
		if err != nil && (c.want == "" || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%s: got %v", c.name, err)
		}
	}
}

func TestUsesValues(t *testing.T) {
	for source, want := range map[string]bool{
		"location.name": false, "location.engine": false, "location.values.a": true,
		"has(location.values.a)": true, `location["values"].a`: true, "quote.json(location)": true,
	} {
		if got := mustCompile(t, "outputs: {a: '${"+source+"}'}").UsesValues(); got != want {
			t.Errorf("%s: got %v", source, got)
		}
	}
}
