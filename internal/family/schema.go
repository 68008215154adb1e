package family

import (
	"cmp"
	"encoding/json"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"

	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/model"
)

// schema is a JSON Schema as it was parsed.
type schema = map[string]any

// keywordType is the type of a schema keyword's value.
type keywordType int

const (
	keywordAny keywordType = iota
	keywordString
	keywordNumber
	keywordBoolean
	keywordValue
	keywordValues
	keywordSchema
	keywordSchemas
)

// keywords lists JSON Schema's keywords and Regent's. The standard ignores any other, so a misspelled limit would not
// be enforced.
var keywords = func() map[string]keywordType {
	all := map[string]keywordType{}
	for valueType, names := range map[keywordType]string{
		keywordAny:    "type required dependentRequired",
		keywordString: "title description pattern format contentEncoding contentMediaType $comment $ref $schema $id $anchor",
		keywordNumber: "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength " +
			"minItems maxItems minContains maxContains minProperties maxProperties",
		keywordBoolean: "immutable multiline uniqueItems deprecated readOnly writeOnly",
		keywordValue:   "default const",
		keywordValues:  "enum examples",
		keywordSchema:  "items contains additionalProperties propertyNames not if then else unevaluatedItems unevaluatedProperties",
		keywordSchemas: "allOf anyOf oneOf prefixItems properties patternProperties dependentSchemas $defs definitions",
	} {
		for name := range strings.FieldsSeq(names) {
			all[name] = valueType
		}
	}
	return all
}()

var scalarSchemas = map[keywordType]schema{
	keywordString: {"type": "string"}, keywordBoolean: {"type": "boolean"},
}

// normalizeSchema rejects unknown keywords, and coerces the values of the others, so that `minimum: "16"` is a number
// and a string's `default: 1.10` is a string.
func (f *fieldErrors) normalizeSchema(field string, value any, multiline bool) {
	s, _ := value.(schema)
	for keyword, value := range s {
		keywordField := joinField(field, keyword)
		switch valueType, known := keywords[keyword]; {
		case strings.HasPrefix(keyword, "x-"):
		case !known && value == nil:
			f.add(keywordField, "unknown keyword; %s", document.CommaHint)
		case !known:
			f.add(keywordField, "unknown keyword%s", f.suggestKeyword(keyword))
		case keyword == "type":
			f.checkTypes(keywordField, s)
		case keyword == "required" && getScalarType(value) == "boolean":
			f.add(keywordField, "leave it out: an option is required unless it has a default")
		case valueType == keywordNumber:
			if text, ok := value.(string); ok && document.IsNumber(text) {
				value = json.Number(text)
			}
			s[keyword] = f.coerceValue(keywordField, nil, value, true)
		case valueType == keywordString || valueType == keywordBoolean:
			s[keyword] = f.coerceValue(keywordField, scalarSchemas[valueType], value, true)
			if _, ok := s[keyword].(bool); valueType == keywordBoolean && !ok {
				f.add(keywordField, "expected true or false")
			}
		}
	}
	multiline = multiline || s["multiline"] == true
	for keyword, value := range s {
		keywordField := joinField(field, keyword)
		switch keywords[keyword] {
		case keywordSchema:
			f.normalizeSchema(keywordField, value, multiline)
		case keywordSchemas:
			transformMembers(value, func(key string, member any) any {
				f.normalizeSchema(joinField(keywordField, key), member, multiline)
				return member
			})
		}
	}
	for keyword, value := range s {
		keywordField := joinField(field, keyword)
		switch keywords[keyword] {
		case keywordValue:
			s[keyword] = f.coerceValue(keywordField, s, value, multiline)
		case keywordValues:
			transformMembers(value, func(key string, member any) any {
				return f.coerceValue(joinField(keywordField, key), s, member, multiline)
			})
		}
	}
}

var typeNames = []string{"string", "integer", "number", "boolean", "array", "object", "null"}

func (f *fieldErrors) checkTypes(field string, s schema) {
	for _, name := range getSchemaTypes(s) {
		if !slices.Contains(typeNames, name) {
			f.add(field, "%.40q is not a type%s", name, f.suggestName(name, slices.Values(typeNames)))
		}
	}
}

// suggestKeyword names the keyword that word is a misspelling of, or else the common ones.
func (f fieldErrors) suggestKeyword(word string) string {
	const maxWordLength = 64
	names := "type default description enum minimum maximum pattern items properties immutable multiline"
	if len(f) < maxFieldErrors && len(word) <= maxWordLength {
		names = cmp.Or(document.Nearest(word, slices.Collect(maps.Keys(keywords))), names)
	}
	return f.suggestName(word, strings.FieldsSeq(names))
}

// transformMembers replaces each member of a list or map with the result of change.
func transformMembers(value any, change func(key string, member any) any) {
	switch v := value.(type) {
	case []any:
		for i, member := range v {
			v[i] = change(strconv.Itoa(i), member)
		}
	case map[string]any:
		for key, member := range v {
			v[key] = change(key, member)
		}
	}
}

// getSchemaTypes returns the types that s allows, or nil if it has no type keyword.
func getSchemaTypes(s schema) []string {
	var names []string
	if name, ok := s["type"].(string); ok {
		return []string{name}
	}
	list, _ := s["type"].([]any)
	for _, member := range list[:min(len(list), len(typeNames))] { // The metaschema refuses a longer list.
		if name, ok := member.(string); ok {
			names = append(names, name)
		}
	}
	return names
}

func getScalarType(value any) string {
	switch v := value.(type) {
	case string:
		return "string"
	case bool:
		return "boolean"
	case json.Number:
		if strings.ContainsAny(string(v), ".eE") {
			return "number"
		}
		return "integer"
	}
	return ""
}

// coerceValue converts a parsed value to a type that s allows, because YAML and command lines do not distinguish 1.10
// from "1.10". A value that does not convert is left for the validator to reject. Lists and maps are modified in
// place.
func (f *fieldErrors) coerceValue(field string, s schema, value any, multiline bool) any {
	multiline = multiline || s["multiline"] == true
	types := getSchemaTypes(s)
	if actualType := getScalarType(value); slices.Contains(types, actualType) {
		types = []string{actualType}
	}
	for _, targetType := range types {
		if converted, ok := f.convertValue(field, value, targetType); ok {
			value = converted
			break
		}
	}
	switch v := value.(type) {
	case string:
		f.checkText(field, v, multiline)
	case json.Number:
		if !isWithinNumberLimit(string(v)) {
			f.add(field, "%.40s is out of range", v)
		}
	case []any, map[string]any:
		transformMembers(value, func(key string, member any) any {
			f.checkText(field, key, multiline)
			return f.coerceValue(joinField(field, key), getMemberSchema(s, key), member, multiline)
		})
	}
	return value
}

func getMemberSchema(s schema, key string) schema {
	properties, _ := s["properties"].(schema)
	for _, candidate := range []any{properties[key], s["additionalProperties"], s["items"]} {
		if member, ok := candidate.(schema); ok {
			return member
		}
	}
	return nil
}

func (f *fieldErrors) checkText(field, text string, multiline bool) {
	if strings.ContainsRune(text, 0) {
		f.add(field, "must not hold a NUL character")
	} else if !multiline && strings.ContainsFunc(text, unicode.IsControl) {
		f.add(field, "must not hold line breaks or other control characters")
	}
}

// isWithinNumberLimit reports false for numbers such as 1e999999, which are slow to compare exactly.
func isWithinNumberLimit(number string) bool {
	const maxLength, maxExponentLength = 400, 4
	_, exponent, _ := strings.Cut(strings.ToLower(number), "e")
	_, err := strconv.ParseFloat(number, 64)
	return err == nil && len(number) <= maxLength && len(exponent) <= maxExponentLength
}

func (f *fieldErrors) convertValue(field string, value any, targetType string) (any, bool) {
	var text string
	switch v := value.(type) {
	case string:
		text = v
	case json.Number:
		text = string(v)
	case bool:
		text = strconv.FormatBool(v)
	default:
		return nil, false
	}
	switch targetType {
	case "string":
		return text, true
	case "boolean":
		return strings.EqualFold(text, "true"), strings.EqualFold(text, "true") || strings.EqualFold(text, "false")
	case "integer":
		return f.convertInteger(field, text)
	case "number":
		return f.convertNumber(field, text)
	case "array", "object":
		return f.convertCollection(field, text)
	}
	return nil, false
}

func (f *fieldErrors) convertCollection(field, text string) (any, bool) {
	if !strings.HasPrefix(text, "[") && !strings.HasPrefix(text, "{") {
		return nil, false
	}
	// Aliases can expand each short string of a request to a megabyte.
	var tree yaml.Node
	if strings.Contains(text, "*") && yaml.Unmarshal([]byte(text), &tree) == nil && hasAlias(&tree) {
		f.add(field, "a list or map that is given as text must not use YAML aliases")
		return nil, false
	}
	var parsed model.Value
	if document.Decode("", []byte(text), &parsed) != nil {
		return nil, false
	}
	return parseValue(parsed), true
}

func hasAlias(node *yaml.Node) bool {
	return node.Kind == yaml.AliasNode || slices.ContainsFunc(node.Content, hasAlias)
}

func (f *fieldErrors) convertInteger(field, text string) (any, bool) {
	if !document.IsNumber(text) {
		return nil, false
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, true
	}
	if !isWithinNumberLimit(text) {
		return json.Number(text), true
	}
	r, _ := new(big.Rat).SetString(text)
	if r.IsInt() && !r.Num().IsInt64() {
		f.add(field, "%.40s does not fit a 64-bit integer", text)
	}
	return r.Num().Int64(), r.IsInt()
}

func (f *fieldErrors) convertNumber(field, text string) (any, bool) {
	if rest, ok := strings.CutPrefix(text, "."); ok {
		text = "0." + rest
	}
	if !document.IsNumber(text) || !isWithinNumberLimit(text) {
		return json.Number(text), document.IsNumber(text)
	}
	n, _ := strconv.ParseFloat(text, 64)
	if getScalarType(json.Number(text)) == "integer" && strconv.FormatFloat(n, 'f', -1, 64) != text {
		f.add(field, "%.40s has more digits than the type number keeps; it needs the type integer", text)
	}
	return n, true
}
