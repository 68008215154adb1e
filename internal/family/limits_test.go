package family

import (
	"encoding/json"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/regent-cp/regent/model"
)

// maxAllocatedBytes bounds all that one compilation and one render allocate, garbage included.
const maxAllocatedBytes = 128 << 20

// limitCase is a family and an instance's options.
type limitCase struct {
	// schema is that of the option value. The options text, short and list always exist.
	schema, value, template string
	expectedError           string
}

func (c limitCase) compile() (*Compiled, error) {
	f := &model.Family{
		Name:     "test",
		Options:  map[string]model.Value{"text": []byte(`{"type":"string"}`), "short": []byte(`{"type":"string"}`), "list": []byte(`{"type":"array"}`)},
		Workload: model.WorkloadTemplate{Command: model.Args{"run", "x" + c.template}},
	}
	if c.schema != "" {
		f.Options["value"] = []byte(c.schema)
	}
	return Compile(f)
}

func (c limitCase) render(compiled *Compiled) (*model.Workload, error) {
	return compiled.Render(Input{Options: map[string]model.Value{
		"text": model.StringValue(strings.Repeat("@", 16_000)), "short": model.StringValue(strings.Repeat("@", 1000) + "a"),
		"list": []byte(repeatAsList("1", 1000)), "value": []byte(c.value),
	}})
}

func (c limitCase) run() error {
	compiled, err := c.compile()
	if err == nil {
		_, err = c.render(compiled)
	}
	return err
}

func repeatAsList(item string, count int) string {
	return "[" + strings.Repeat(item+",", count-1) + item + "]"
}

func joinIndexed(count int, getItem func(i int) string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = getItem(i)
	}
	return strings.Join(items, ",")
}

// buildFanOut returns 22 levels of level, in which REF refers to the next.
func buildFanOut(level string) string {
	return `{"$ref":"#/$defs/d0","$defs":{"d22":{"type":"integer"},` + joinIndexed(22, func(i int) string {
		return fmt.Sprintf(`"d%d":%s`, i, strings.ReplaceAll(level, "REF", fmt.Sprintf(`{"$ref":"#/$defs/d%d"}`, i+1)))
	}) + "}}"
}

func buildLimitCases() map[string]limitCase {
	const evaluating, validating, compiling = "evaluating the family's expressions exceeds the cost limit of 1000000",
		"options.value: validating the options exceeds the cost limit of 1000000", "options.value: compiling the family's schemas exceeds"
	shared := "[options.short]" + strings.Repeat(".map(a,[a,a])", 24)
	inLoops := func(body string) string { return "options.list.map(a, options.list.map(b, " + body + ")).size()" }
	cases := map[string]limitCase{}
	for name, source := range map[string]string{
		"replace":            "options.text.replace('@', options.text)",
		"replace empty":      "options.text.replace('', options.text, -1)",
		"replace dyn":        "dyn(options.text).replace(dyn('@'), dyn(options.text))",
		"absorbed error":     "options.text.replace('@', options.text) == '' || true",
		"join separator":     "options.text.split('').join(options.text)",
		"join shared":        "options.list.map(a, options.text).join()",
		"split":              "options.list.map(a, options.text.split('')).size()",
		"format shared":      "'%s'.format([" + shared + "])",
		"format doubles":     inLoops("'%.100f'.format([1e308])"),
		"quote shared":       "quote.json(" + shared + ")",
		"quote shared maps":  "quote.json([options.short]" + strings.Repeat(".map(a,{'a':a,'b':a})", 24) + ")",
		"quote repeatedly":   strings.Repeat("quote.json(", 30) + "options.short" + strings.Repeat(")", 30),
		"quote url":          strings.Repeat("quote.shell(", 30) + "quote.url(options.short)" + strings.Repeat(")", 30),
		"equality":           shared + " == " + shared,
		"optional equality":  "optional.of(" + shared + ") != optional.of(" + shared + ")",
		"membership":         shared + " in [" + shared + "]",
		"flatten":            "(" + shared + ").flatten(30).size()",
		"concatenate text":   "[options.text]" + strings.Repeat(".map(a,a+a)", 24) + ".size()",
		"concatenate lists":  "[options.list]" + strings.Repeat(".map(a,a+a)", 40) + ".size()",
		"range":              "options.list.map(a, lists.range(999999)).size()",
		"distinct":           "lists.range(options.text.size()).distinct().size()",
		"sort":               "options.list.map(a, options.list.sort()).size()",
		"sortBy":             "options.list.sortBy(a, options.text).size()",
		"indexOf":            "options.list.map(a, options.text.indexOf(options.short)).size()",
		"case":               inLoops("options.text.upperAscii()"),
		"size":               inLoops("options.text.size()"),
		"bytes":              inLoops("bytes(options.text)"),
		"map key":            inLoops("{options.text: 1}"),
		"constant loop body": inLoops("[]"),
		"errors in a loop":   "options.list.exists(a, options.list.exists(b, options.list[a + 5000] == 1))",
		"time zone":          inLoops("timestamp(0).getHours('Europe/Paris')"),
		"literal pattern":    "options.text.matches('(@?){1000}b')",
		"backtracking":       inLoops("'" + strings.Repeat("a", 500) + "'.matches('(a*){100}b|')"),
		"computed pattern":   "options.text.matches(options.list.map(a, '@{1000}').join())",
	} {
		cases[name] = limitCase{template: "${" + source + "}", expectedError: evaluating}
	}
	deepValue := strings.Repeat("[", 60) + "1" + strings.Repeat("]", 60)
	signs := "[" + joinIndexed(1024, func(i int) string {
		return "[" + joinIndexed(10, func(bit int) string { return strconv.Itoa(i>>bit&1*2 - 1) }) + "]"
	}) + "]"
	for name, c := range map[string]limitCase{
		"shared result":        {template: "${dyn(" + shared + ")}", expectedError: evaluating},
		"many expressions":     {template: strings.Repeat("${options.text.replace('@', '@@@@@@@@').size()}", 100), expectedError: evaluating},
		"doubling types":       {template: "${[options.short]" + strings.Repeat(".map(a,{a:a})", 40) + " == []}", expectedError: evaluating},
		"large expression":     {template: "${" + repeatAsList("1", 3000) + ".size()}", expectedError: "2000"},
		"long expression":      {template: "${'" + strings.Repeat("a", 20_000) + "'}", expectedError: "16384"},
		"too many nodes":       {template: strings.Repeat("${"+repeatAsList("1", 1900)+".size()}", 30), expectedError: "limit of 10000 syntax nodes"},
		"too many outputs":     {template: strings.Repeat("${11}", 25_000), expectedError: "limit of 10000 syntax nodes"},
		"many type errors":     {template: strings.Repeat("${"+repeatAsList("a", 1900)+"}", 20), expectedError: "undeclared reference"},
		"large pattern":        {template: "${'a'.matches('" + strings.Repeat("a{1000}", 2000) + "')}", expectedError: "the limit is 50000"},
		"folded pattern":       {template: `${'a'.matches(r'(?i)` + strings.Repeat(`[B-\x{1e942}]`, 1000) + "')}", expectedError: "cost limit"},
		"folded literal range": {template: `${'a'.matches('(?i)` + strings.Repeat("[B-\U0001e942]", 1000) + "')}", expectedError: "cost limit"},
		"anyOf":                {schema: buildFanOut(`{"anyOf":[REF,REF]}`), value: `"a"`, expectedError: validating},
		"allOf":                {schema: buildFanOut(`{"allOf":[REF,REF]}`), value: `1`, expectedError: validating},
		"oneOf":                {schema: buildFanOut(`{"oneOf":[REF,REF]}`), value: `1`, expectedError: validating},
		"if":                   {schema: buildFanOut(`{"if":REF,"then":REF,"else":REF}`), value: `1`, expectedError: validating},
		"dependentSchemas":     {schema: buildFanOut(`{"not":REF,"dependentSchemas":{"a":REF}}`), value: `{"a":1}`, expectedError: validating},
		"default":              {schema: `{"default":"a",` + buildFanOut(`{"anyOf":[REF,REF]}`)[1:], expectedError: "options.value.default: validating"},
		"recursion":            {schema: `{"items":{"$ref":"#"},"contains":{"$ref":"#"}}`, value: deepValue, expectedError: validating},
		"cycle":                {schema: `{"anyOf":[{"$ref":"#"},{"$ref":"#"}]}`, value: `1`, expectedError: validating},
		"hash collisions":      {schema: `{"uniqueItems":true}`, value: signs, expectedError: validating},
		"enum of numbers":      {schema: `{"items":{"enum":[` + joinIndexed(5000, strconv.Itoa) + `]}}`, value: repeatAsList("4999", 5000), expectedError: validating},
		"error tree":           {schema: `{"items":{"anyOf":` + repeatAsList(`{"type":"null"}`, 500) + `}}`, value: repeatAsList("1", 15_000), expectedError: validating},
		"pattern":              {schema: `{"pattern":"(a?){1000}b"}`, value: strconv.Quote(strings.Repeat("a", 30_000)), expectedError: validating},
		"format regex":         {schema: `{"format":"regex"}`, value: strconv.Quote(strings.Repeat(`\pL`, 8000)), expectedError: validating},
		"schema pattern":       {schema: `{"pattern":"` + strings.Repeat("a{1000}", 3000) + `"}`, expectedError: "the limit is 50000"},
		"many patterns":        {schema: `{"allOf":` + repeatAsList(`{"pattern":"a{1000}b{1000}"}`, 1000) + `}`, expectedError: compiling},
		"many subschemas":      {schema: `{"allOf":` + repeatAsList(`{}`, 40_000) + `}`, expectedError: compiling},
		"long pointers":        {schema: `{"properties":{"` + strings.Repeat("a", 60_000) + `":{"allOf":` + repeatAsList(`{}`, 2000) + `}}}`, expectedError: compiling},
		"huge multipleOf":      {schema: `{"multipleOf":1e999999999}`, expectedError: "options.value.multipleOf: 1e999999999 is out of range"},
		"hidden multipleOf":    {schema: `{"$ref":"#/x-a","x-a":{"multipleOf":1e999999}}`, expectedError: compiling},
		"long keys":            {schema: `{"additionalProperties":{"items":{"type":"null"}}}`, value: `{"` + strings.Repeat("a", 16_000) + `":` + repeatAsList("1", 8000) + `}`, expectedError: "expected null"},
		"aliases":              {schema: `{"items":{"type":"array"}}`, value: repeatAsList(`"[&a [1,1], *a]"`, 100), expectedError: "must not use YAML aliases"},
	} {
		cases[name] = c
	}
	return cases
}

func measureAllocatedBytes(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestCostlyInputIsRefusedBeforeItAllocates(t *testing.T) {
	for name, c := range buildLimitCases() {
		var err error
		if allocated := measureAllocatedBytes(func() { err = c.run() }); allocated > maxAllocatedBytes {
			t.Errorf("%s: allocated %d MiB", name, allocated>>20)
		}
		if model.CodeOf(err) != model.CodeInvalid || !strings.Contains(err.Error(), c.expectedError) {
			t.Errorf("%s: got %.300v, expected %s", name, err, c.expectedError)
		}
	}
}

// buildLargeValidCases returns input that is large or unusual, and within the limits.
func buildLargeValidCases() map[string]limitCase {
	names := "[" + joinIndexed(1000, func(i int) string { return fmt.Sprintf(`"host-%d.example.com"`, i) }) + "]"
	tree := `{"anyOf":[{"type":"string"},{"type":"number"},{"type":"array","items":{"$ref":"#"}},{"type":"object","additionalProperties":{"$ref":"#"}}]}`
	// Each comparison would bind a variable's type to twice that of the one before.
	typeVariables := "[" + joinIndexed(25, func(i int) string { return fmt.Sprintf("v%d == {v%d: v%[2]d}", i+1, i) }) + "].size() > 0"
	for i := range 26 {
		typeVariables = fmt.Sprintf("[].all(v%d, %s)", i, typeVariables)
	}
	return map[string]limitCase{
		"host names": {
			schema: `{"type":"array","uniqueItems":true,"items":{"type":"string","pattern":"^[a-z0-9.-]{1,63}$"}}`, value: names,
			template: "${options.value.filter(h, h.matches('^[a-z0-9.-]{1,63}$')).sort().map(h, quote.shell(h + ':80')).join(' ')}",
		},
		"recursive schema":  {schema: tree, value: `{"a":{"b":[{"c":` + names + `}]}}`, template: "${quote.json(options.value)}"},
		"nested loops":      {template: "${lists.range(100).all(a, lists.range(100).exists(b, a == b))}"},
		"slow match":        {schema: `{"pattern":"(a?){58}b"}`, value: strconv.Quote(strings.Repeat("a", 32_000) + "b")},
		"slow class match":  {schema: `{"pattern":"\\pL{1,95}1"}`, value: strconv.Quote(strings.Repeat("ж", 16_000) + "1")},
		"slow folded match": {schema: `{"pattern":"(?i)ж{1,95}1"}`, value: strconv.Quote(strings.Repeat("ж", 16_000) + "1")},
		"slow large match":  {schema: `{"pattern":"` + strings.Repeat("a{0,1000}", 20) + `b"}`, value: strconv.Quote(strings.Repeat("a", 190) + "b")},
		"long text":         {template: "${options.text.replace('@', 'ab').split('b').size()}${options.text.replace('@', options.text, 1).size()}"},
		"deep types":        {template: "${" + strings.Repeat("[", 100) + strings.Repeat("]", 100) + ".size()}"},
		"type variables":    {template: "${" + typeVariables + "}"},
		"many subschemas":   {schema: `{"properties":{` + joinIndexed(1500, func(i int) string { return fmt.Sprintf(`"p%d":{"type":"string"}`, i) }) + `}}`, value: "{}"},
		"many nodes":        {template: strings.Repeat("${"+repeatAsList("[]", 1900)+".size()}", 5)},
		"many errors":       {schema: `{"anyOf":[{"items":{"anyOf":` + repeatAsList(`{"type":"null"}`, 45) + `}},{}]}`, value: repeatAsList("1", 1000)},
	}
}

func TestLargeValidInputRenders(t *testing.T) {
	for name, c := range buildLargeValidCases() {
		var err error
		if allocated := measureAllocatedBytes(func() { err = c.run() }); err != nil || allocated > maxAllocatedBytes {
			t.Errorf("%s: allocated %d MiB, and got %.300v", name, allocated>>20, err)
		}
	}
}

// The environment without meters or dyn() is the oracle.
func TestMetersChangeNoResult(t *testing.T) {
	env, err := baseEnv()
	if err != nil {
		t.Fatal(err)
	}
	for _, source := range []string{
		"'a-b'.replace('-', 'xy'.replace('x', 'z')).split('z', 2)", "['b', 'a'].sortBy(s, s).reverse() + ['c'] + []",
		"(true ? [] : ['a']).map(s, s + 'b').sort().join()", "(false ? [] : [2, 1]).filter(n, n > 0).sort()", "{}.map(k, k)",
		"optional.none().optMap(n, n + 1).orValue(3)", "[?optional.of(1), ?optional.none()]", "{?'a': [1].first()}",
		"{'ab': 1}['a' + 'b']", "{'a': 1}[?'a' + 'b'].orValue(2)", "[1, 2][dyn(1u)]", "has({'a': {'b': 1}}.a.b)", "'a' in {'a': 1} && 1.0 in dyn([1])",
		"'a'.replace(string(1 / 0), 'b') == '' || 'a'.replace('a', 'b') == 'b'", "matches('ab', '^a') && 'ab'.matches('b' + '$')",
		"[1, 2].exists_one(n, n == 2)", "[[[[[[[[[[[[1]]]]]]]]]]]].flatten(20).distinct()", "[1]" + strings.Repeat(".map(a, [a])", 12),
		"'%s %.2f'.format([[1, {'a': 2}], 1.5])", "math.greatest(1, 2.5, 2)", "timestamp(0).getHours('01:00')", "type([1]) == list",
	} {
		checked, issues := env.Compile(source)
		if issues.Err() != nil {
			t.Fatal(issues.Err())
		}
		program, err := env.Program(checked)
		if err != nil {
			t.Fatal(err)
		}
		result, _, err := program.Eval(map[string]any{})
		if err != nil {
			t.Fatal(source, err)
		}
		value, _ := fromCEL(result)
		expected, _ := json.Marshal(value)
		c := mustCompile(t, "outputs: {a: "+strconv.Quote("${quote.json("+source+")}")+"}")
		if got := mustRender(t, c, newInput(t, "")).Outputs["a"].String(); got != string(expected) {
			t.Errorf("%s: got %s, expected %s", source, got, expected)
		}
	}
}

func TestLongNamesGetNoSuggestion(t *testing.T) {
	c := mustCompile(t, "options: {size: {default: 1}}")
	_, err := c.Normalize(map[string]model.Value{strings.Repeat("size", 8000): []byte("1")})
	if err == nil || !strings.HasSuffix(err.Error(), "has no such option") {
		t.Errorf("got %.100v", err)
	}
}

// BenchmarkWorstCase times input that spends a whole budget, or nearly.
func BenchmarkWorstCase(b *testing.B) {
	for group, cases := range map[string]map[string]limitCase{"refused": buildLimitCases(), "valid": buildLargeValidCases()} {
		for name, c := range cases {
			b.Run(group+"/"+name+"/compile", func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					_, _ = c.compile()
				}
			})
			if compiled, err := c.compile(); err == nil {
				b.Run(group+"/"+name+"/render", func(b *testing.B) {
					b.ReportAllocs()
					for b.Loop() {
						_, _ = c.render(compiled)
					}
				})
			}
		}
	}
}
