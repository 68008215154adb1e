package family

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"net/url"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/regent-cp/regent/model"
)

func mustRender(t testing.TB, c *Compiled, in Input) *model.Workload {
	t.Helper()
	w, err := c.Render(in)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func newFullInput(t testing.TB) Input {
	in := newInput(t, "memory_mb: 256, flags: [--a, b c], env: {B: 2, A: no}")
	in.Values, in.Ports, in.Secrets["TOKEN"] = parseTestOptions(t, "zone: north"), map[string]int{"redis": 7000}, "v9"
	return in
}

func TestRenderKeepsReferencesApartFromText(t *testing.T) {
	text := func(parts ...model.Part) model.Text { return parts }
	literal := func(s string) model.Part { return model.Part{Literal: s} }
	want := model.Process{
		Image: "redis:7", User: "999",
		Setup:   []model.Text{model.Literal("prepare"), {{Ref: model.RefVolume, Name: "data"}}, model.Literal("C")},
		Command: []model.Text{model.Literal("redis-server"), {{Ref: model.RefFile, Name: "conf"}}, model.Literal("--a"), model.Literal("b c")},
		Env: map[string]model.Text{
			"TZ": model.Literal("UTC"), "ZONE": model.Literal("north"), "A": model.Literal("no"), "B": model.Literal("2"),
			"NAME": text(literal("search/cache-"), model.Part{Ref: model.RefReplica}), "TOKEN": {{Ref: model.RefSecret, Name: "TOKEN"}},
		},
		Files: map[string]model.Text{"conf": text(
			literal("bind "), model.Part{Ref: model.RefBind}, literal("\nport "), model.Part{Ref: model.RefPort, Name: "redis"},
			literal("\nmaxmemory 192mb\nmaxmemory-policy noeviction\nrequirepass "), model.Part{Ref: model.RefSecret, Name: "password"},
			literal("\n# ${literal} A,B\n"),
		)},
		Ports:     map[string]model.Port{"redis": {Number: 6379, Pinned: 7000}, "admin": {Number: 8080}},
		Resources: model.Resources{CPU: 0.5, MemoryMB: 576},
		Secrets:   map[string]string{"password": "v1", "TOKEN": "v9"},
	}
	if diff := cmp.Diff(want, mustRender(t, compileGoldenFamily(t), newFullInput(t)).Process); diff != "" {
		t.Error(diff)
	}
}

// A hash that changes restarts every instance when Regent is upgraded.
func TestHashesArePinned(t *testing.T) {
	for want, w := range map[string]*model.Workload{
		"af5f3ea1f293b963": mustRender(t, mustCompile(t, "workload: {command: [sleep, 1]}"), newInput(t, "")),
		"5cc6820a9b729e45": mustRender(t, compileGoldenFamily(t), newInput(t, "")),
		"d6b6f93e5a57160f": mustRender(t, compileGoldenFamily(t), newFullInput(t)),
	} {
		if got := w.Hash(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestHashCoversOnlyWhatTheProcessNotices(t *testing.T) {
	c := compileGoldenFamily(t)
	base := mustRender(t, c, newInput(t, "")).Hash()
	for supplied, restarts := range map[string]bool{
		"replicas: 3": false, "disk_mb: 4096": false, `memory_mb: "128"`: false, "ratio: 0.750": false, "memory_mb: 129": true, "env: {A: b}": true,
	} {
		if got := mustRender(t, c, newInput(t, supplied)).Hash() != base; got != restarts {
			t.Errorf("%s: restarts is %v", supplied, got)
		}
	}
	for secret, restarts := range map[string]bool{"password": true, "unused": false} {
		in := newInput(t, "")
		in.Secrets[secret] = "v2"
		if got := mustRender(t, c, in).Hash() != base; got != restarts {
			t.Errorf("rotating %s: restarts is %v", secret, got)
		}
	}
	plain := mustCompile(t, "workload: {command: [a, x1y, '']}")
	computed := mustCompile(t, `workload: {command: ["${['a']}", "x${2 - 1}${''}y", "${''}"]}`)
	if mustRender(t, plain, newInput(t, "")).Hash() != mustRender(t, computed, newInput(t, "")).Hash() {
		t.Error("two templates that give the same text have different hashes")
	}
}

func TestExpressionsPrint(t *testing.T) {
	in := newInput(t, "i: 9007199254740993, n: 1234567, list: [3, 1], map: {c: 1, a: 2, b: 3}, free: {v: 1.10}")
	in.Values = parseTestOptions(t, "version: 1.10, count: 3")
	for source, want := range map[string]string{
		"${options.i} ${options.i + 1}":                                 "9007199254740993 9007199254740994",
		"${options.n} ${options.n * 1e15} ${1e-7}":                      "1234567 1234567000000000000000 0.0000001",
		"${options.s} ${options.e} ${options.b}":                        "1.10 no false",
		"${location.values.version} ${options.free.v}":                  "1.10 1.10",
		"${location.values.count * 2} ${has(location.values.other)}":    "6 false",
		"${location.name} ${location.engine} ${instance.family}":        "edge host test",
		`${options["s"]} ${options.n > 5}`:                              "1.10 true",
		"$${a} $a $$ $$${b} {} $":                                       "${a} $a $$ $${b} {} $",
		`${"}"}${'\'}'}${r'\'}${"""}"a"""}${{"a": {"b": 1}}.a.b}`:       `}'}\}"a1`,
		"${options.map.map(k, k + options.map[k]).join()}":              "a2b3c1",
		"${{'z': 1, 'y': 2, 'x': 3}.filter(k, k != 'y').join()}":        "xz",
		"${quote.json(options.map)} ${quote.json(options.list)}":        `{"a":"2","b":"3","c":"1"} [3,1]`,
		"${quote.shell(options.list)} ${quote.url('a b&c')}":            "'3' '1' a%20b%26c",
		"${options.list.map(x, x * 2).sort().map(x, string(x)).join()}": "26",
	} {
		c := mustCompile(t, everyType+"outputs: {a: "+strconv.Quote(source)+"}")
		for range 20 { // Map order differs from run to run.
			if got := mustRender(t, c, in).Outputs["a"].String(); got != want {
				t.Errorf("%s: got %s, want %s", source, got, want)
				break
			}
		}
	}
}

func TestWrongInstanceIsRefusedByField(t *testing.T) {
	c := compileGoldenFamily(t)
	for want, change := range map[string]func(*Input){
		"options.memory_mb: Ask the platform team":       func(in *Input) { in.Options = parseTestOptions(t, "memory_mb: 70000") },
		"workload.replicas: 101 is not between":          func(in *Input) { in.Options = parseTestOptions(t, "replicas: 101") },
		"options.env.TZ: the variable TZ is set already": func(in *Input) { in.Options = parseTestOptions(t, "env: {TZ: a}") },
		"options.env.a=b: is not a valid name":           func(in *Input) { in.Options = parseTestOptions(t, "env: {a=b: c}") },
		"secrets.TZ: the variable TZ is set already":     func(in *Input) { in.Secrets["TZ"] = "v1" },
		"secrets.password: is required":                  func(in *Input) { delete(in.Secrets, "password") },
		"ports.reddis: is not declared":                  func(in *Input) { in.Ports = map[string]int{"reddis": 1} },
		"ports.redis: 0 is not between":                  func(in *Input) { in.Ports = map[string]int{"redis": 0} },
		"ports.redis: 9 is taken by port admin":          func(in *Input) { in.Ports = map[string]int{"redis": 9, "admin": 9} },
		"workload: renders to more than 48 KiB":          func(in *Input) { in.Options = parseTestOptions(t, "locale: "+strings.Repeat("<", 15_000)) },
		"workload.env.ZONE: in":                          func(in *Input) { in.Values = parseTestOptions(t, "zone: [a]") },
	} {
		in := newInput(t, "")
		change(&in)
		_, err := c.Render(in)
		expectFieldError(t, "rendering", err, want)
	}
}

func TestCostIsLimited(t *testing.T) {
	c := mustCompile(t, everyType+"outputs: {a: '${options.list.map(a, options.list.map(b, options.list.map(c, a))).size()}'}")
	_, err := c.Render(newInput(t, "list: ["+strings.Repeat("1,", 20_000)+"]"))
	expectFieldError(t, "trillions of steps", err, "cost limit")
}

func TestOutputsDescribeWhatIsReady(t *testing.T) {
	w, secrets := mustRender(t, compileGoldenFamily(t), newInput(t, "")), map[string]string{"password": "p"}
	got := Outputs(w, secrets, map[string][]string{"redis": {"[::1]:1", "b:2"}})
	if want := (map[string]string{"url": "redis://:p@[::1]:1", "parts": "::1 1 1 [::1]:1,b:2", "policy": "noeviction"}); !cmp.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	if got := Outputs(w, secrets, nil); !cmp.Equal(got, map[string]string{"policy": "noeviction"}) {
		t.Errorf("with nothing ready, got %v", got)
	}
}

func generateSpecialText() *rapid.Generator[string] {
	tokens := []string{"${secrets.password}", "$${", "${", "}", "$(id)", "`id`", "'", `"`, `\`, "\n", "\r", "\t", " ", "<a>", "&", "%", "+", "/", "é", "😀", "1.10", "x"}
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(tokens), 0, 8), func(s []string) string { return strings.Join(s, "") })
}

func TestUsersTextStaysText(t *testing.T) {
	c := mustCompile(t, `
options: {s: {type: string, multiline: true}}
secrets: {password: {}}
workload:
  command: [a, "${options.s}", "<${options.s}>"]
  env: {JSON: "${quote.json(options.s)}", XML: "<a>${quote.xml(options.s)}</a>", URL: "a=${quote.url(options.s)}", SH: "${quote.shell(options.s)}"}`)
	in := newInput(t, "")
	var script, printed strings.Builder
	rapid.Check(t, func(t *rapid.T) {
		s := generateSpecialText().Draw(t, "s")
		in.Options["s"] = model.StringValue(s)
		w, err := c.Render(in)
		if err != nil || !cmp.Equal(w.Command[1:], []model.Text{model.Literal(s), model.Literal("<" + s + ">")}) || w.Secrets != nil {
			t.Fatalf("got %+v, %v", w, err)
		}
		var fromJSON, fromXML string
		_ = json.Unmarshal([]byte(w.Env["JSON"].String()), &fromJSON)
		_ = xml.Unmarshal([]byte(w.Env["XML"].String()), &fromXML)
		query, _ := url.ParseQuery(w.Env["URL"].String())
		if fromJSON != s || fromXML != s || query.Get("a") != s {
			t.Fatalf("got %q from JSON, %q from XML and %q from a URL", fromJSON, fromXML, query)
		}
		fmt.Fprintf(&script, "printf '[%%s]' %s\n", w.Env["SH"])
		fmt.Fprintf(&printed, "[%s]", s)
	})
	if got, err := exec.Command("sh", "-c", script.String()).Output(); err != nil || string(got) != printed.String() {
		t.Errorf("the shell printed %q, %v; want %q", got, err, printed.String())
	}
}

func TestNormalizingChangesNoWorkload(t *testing.T) {
	c := mustCompile(t, everyType+`workload: {command: [a, "${options.i}", "${options.n}", "${options.list}"]}`)
	rapid.Check(t, func(t *rapid.T) {
		i, n := strconv.FormatInt(rapid.Int64Min(-5).Draw(t, "i"), 10), rapid.Float64Range(-1e15, 1e15).Draw(t, "n")
		given := map[string]model.Value{"i": model.StringValue(i), "n": encodeValue(n), "list": model.StringValue("[" + i + "]")}
		normal, err := c.Normalize(given)
		again, _ := c.Normalize(normal)
		if err != nil || !cmp.Equal(normal, again) {
			t.Fatalf("got %s, then %s, %v", normal, again, err)
		}
		before, _ := c.Render(Input{Options: given})
		after, _ := c.Render(Input{Options: normal})
		if !before.Equal(after) || after.Command[1].String() != i || after.Command[3].String() != i {
			t.Fatalf("got %v, then %v", before.Command, after.Command)
		}
	})
}

func TestAnyTemplateIsCompiledOrRefused(t *testing.T) {
	tokens := []string{"${", "${", "}", "}", "{", "$", "'", `"`, `\`, "r", "options", ".", "s", "bind", "ports.", "[", "]", "1", "+", "null", " "}
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(tokens), 1, 8).Draw(t, "pieces"), "")
		f := &model.Family{Name: "a", Workload: model.WorkloadTemplate{Command: model.Args{text}, Image: text, Replicas: model.StringValue(text)}}
		if _, err := Compile(f); err != nil && model.CodeOf(err) != model.CodeInvalid {
			t.Fatal(err)
		}
		f.Workload = model.WorkloadTemplate{Command: model.Args{strings.ReplaceAll(text, "${", "$${"), "argument"}}
		c, err := Compile(f)
		if err != nil {
			t.Fatal(err)
		}
		if w, _ := c.Render(Input{}); !cmp.Equal(w.Command[0], model.Literal(text)) {
			t.Fatalf("escaping gave %q", w.Command[0])
		}
	})
}

func BenchmarkRender(b *testing.B) {
	c, in := compileGoldenFamily(b), newFullInput(b)
	b.ReportAllocs()
	for b.Loop() {
		mustRender(b, c, in)
	}
}

func BenchmarkCompile(b *testing.B) {
	f := compileGoldenFamily(b).Family()
	for b.Loop() {
		if _, err := Compile(f); err != nil {
			b.Fatal(err)
		}
	}
}
