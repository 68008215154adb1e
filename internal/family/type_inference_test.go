package family

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/model"
)

const integerOrAuto = "anyOf: [{type: integer, minimum: 1}, {const: auto}]"

func TestSchemaWithoutATypeDecidesTheType(t *testing.T) {
	for _, c := range []struct{ schema, supplied, expected string }{
		{"enum: [1, 3, 5]", `"3"`, "3"},
		{"enum: [0.5, 2]", `"0.50"`, "0.5"},
		{"enum: [true, auto]", `"true"`, "true"},
		{`enum: ["1.10", "2"]`, "1.10", `"1.10"`},
		{"enum: [[a], [b]]", `"[b]"`, `["b"]`},
		{"const: 9007199254740993", `"9007199254740993"`, "9007199254740993"},
		{integerOrAuto, `"3"`, "3"},
		{integerOrAuto, "auto", `"auto"`},
		{"oneOf: [{type: boolean}, {type: array, items: {type: integer}}]", `'["1", 2]'`, "[1,2]"},
		{"$ref: '#/$defs/n', $defs: {n: {type: integer}}", `"3"`, "3"},
		{"allOf: [{properties: {n: {minimum: 1}}}, {properties: {n: {type: integer}}}]", `{n: "3"}`, `{"n":3}`},
		{"type: object, patternProperties: {'^n': {enum: [3]}}, additionalProperties: {enum: ['3']}", `{n: "3", s: "3"}`, `{"n":3,"s":"3"}`},
		{"prefixItems: [{const: true}], items: {enum: [1]}", `["true", "1"]`, "[true,1]"},

		// A valid value is never converted, since that would change a stored instance's hash.
		{`enum: [3, "3"]`, `"3"`, `"3"`},
		{"anyOf: [{type: integer}, {type: string}]", `"3"`, `"3"`},
		{"minimum: 1", `"3"`, `"3"`},
		{"properties: {a: {type: integer}}", `'{"a": 1}'`, `"{\"a\": 1}"`},
	} {
		compiled := mustCompile(t, "options: {n: {"+c.schema+"}}")
		options := parseTestOptions(t, "n: "+c.supplied)
		for range 2 {
			var err error
			options, err = compiled.Normalize(options)
			require.NoError(t, err, c.schema)
			require.Equal(t, c.expected, string(options["n"]), c.schema)
		}
	}
}

func TestInferredTypeDoesNotBypassValidation(t *testing.T) {
	for _, c := range []struct{ schema, supplied, expected string }{
		{"enum: [1, 3, 5]", `"4"`, "options.n: 4 is not one of [1,3,5]"},
		{"enum: [1, 3, 5]", `"1e999999"`, `"1e999999" is not one of`},
		{integerOrAuto, `"0"`, "0 is below the minimum 1"},
		{"anyOf: [{type: integer, maximum: 3}, {type: string}]", "5", "5 is above the maximum 3"},
		{"anyOf: [{type: array}]", `'["a\nb"]'`, "must not hold line breaks"},
		{"anyOf: [{type: array}]", `'[&a 1, *a]'`, "expected array"},
	} {
		_, err := mustCompile(t, "options: {n: {"+c.schema+"}}").Normalize(parseTestOptions(t, "n: "+c.supplied))
		expectFieldError(t, c.schema, err, c.expected)
	}
}

func TestInferTypes(t *testing.T) {
	for source, expected := range map[string][]string{
		"default: 1":                        {},
		"type: string, minimum: 1":          {"string"},
		`minimum: "1"`:                      {"number"},
		"required: [a]":                     {"object"},
		integerOrAuto:                       {"string", "integer"},
		"anyOf: [{items: {}}, {$ref: '#'}]": {"array"},
	} {
		types, _ := InferTypes(decodeDocument[model.Value](t, "{"+source+"}"))
		require.Equal(t, expected, types, source)
	}
}
