package family

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// The validator cannot be interrupted, so the functions here charge an upper
// bound of its work before it starts.

// chargeSchema charges for compiling value, which is at pointer in a schema. It
// reads every member, since a $ref can make a schema of an annotation or a default.
func (b *budget) chargeSchema(pointer string, value any) error {
	const subschemaCost = 300
	cost := 1 + len(pointer)/bytesPerUnit
	switch v := value.(type) {
	case json.Number:
		cost += getNumberCost(v)
	case bool:
		cost += subschemaCost/4 + len(pointer)
	case []any:
		// The metaschema requires unique items of these.
		if keyword := pointer[strings.LastIndex(pointer, "/")+1:]; keyword == "required" || keyword == "type" ||
			keyword == "enum" || strings.Contains(pointer, "/dependen") {
			b.chargeUniqueness(v)
		}
	case schema:
		// A reference is resolved against the nearest $id.
		id, _ := v["$id"].(string)
		oldID, _ := v["id"].(string)
		pointer += id + oldID
		cost += subschemaCost + len(pointer)*(1+strings.Count(pointer, "/")/8)
		// An invalid pattern is reported by the validator's compiler, if it is used as one.
		if source, ok := v["pattern"].(string); ok {
			_, _ = chargePattern(source, b)
		}
		patterns, _ := v["patternProperties"].(schema)
		for source := range patterns {
			_, _ = chargePattern(source, b)
		}
	}
	if !b.charge(cost) {
		return errors.New(describeCostLimit("compiling the family's schemas"))
	}
	var err error
	transformMembers(value, func(key string, member any) any {
		if err == nil {
			err = b.chargeSchema(pointer+"/"+key, member)
		}
		return member
	})
	return err
}

// chargeValidation charges for validating value against s, as if every branch
// were taken. depth counts the schemas that led to s.
func (b *budget) chargeValidation(s *jsonschema.Schema, value any, depth int) {
	const visitCost = 8
	if s == nil || !b.charge(visitCost+depth) {
		return
	}
	depth++
	if s.DynamicRef != nil || s.RecursiveRef != nil {
		b.charge(costLimit) // Its target is not known, and no option may use the keyword.
	}
	if s.Const != nil {
		b.chargeEquality(value, *s.Const)
	}
	if s.Enum != nil {
		b.chargeEquality(value, s.Enum.Values...)
	}
	switch v := value.(type) {
	case map[string]any:
		b.chargeObject(s, v, depth)
	case []any:
		b.chargeArray(s, v, depth)
	case string:
		b.charge(len(v) / bytesPerUnit)
		if s.Pattern != nil {
			b.chargeSchemaMatch(s.Pattern, v)
		}
		if s.Format != nil && b.charge(visitCost+len(v)) && s.Format.Name == "regex" {
			_, _ = chargePattern(v, b) // The validator reports an invalid one.
		}
	default:
		b.chargeValue(v)
		for _, bound := range []*big.Rat{s.Minimum, s.Maximum, s.ExclusiveMinimum, s.ExclusiveMaximum, s.MultipleOf} {
			if bound != nil {
				b.charge(visitCost + (bound.Num().BitLen()+bound.Denom().BitLen())/4)
			}
		}
	}
	for _, branches := range [][]*jsonschema.Schema{{s.Ref, s.Not, s.If, s.Then, s.Else}, s.AllOf, s.AnyOf, s.OneOf} {
		for _, branch := range branches {
			b.chargeValidation(branch, value, depth)
		}
	}
}

func (b *budget) chargeObject(s *jsonschema.Schema, object map[string]any, depth int) {
	b.chargeNames(s.Required...)
	for name, required := range s.DependentRequired {
		b.chargeNames(name)
		b.chargeNames(required...)
	}
	for name, dependent := range s.DependentSchemas {
		b.chargeNames(name)
		b.chargeValidation(dependent, object, depth)
	}
	for name, dependency := range s.Dependencies {
		required, _ := dependency.([]string)
		b.chargeNames(name)
		b.chargeNames(required...)
		b.chargeValidation(asSchema(dependency), object, depth)
	}
	for name, member := range object {
		if b.chargeNames(name); b.isExceeded() {
			return
		}
		if s.PropertyNames != nil {
			b.chargeValidation(s.PropertyNames, name, depth)
		}
		for namePattern, memberSchema := range s.PatternProperties {
			if b.chargeSchemaMatch(namePattern, name) && namePattern.MatchString(name) {
				b.chargeValidation(memberSchema, member, depth)
			}
		}
		memberSchema, declared := s.Properties[name]
		if !declared {
			memberSchema = asSchema(s.AdditionalProperties)
			b.chargeValidation(s.UnevaluatedProperties, member, depth)
		}
		b.chargeValidation(memberSchema, member, depth)
	}
}

func (b *budget) chargeArray(s *jsonschema.Schema, array []any, depth int) {
	if s.UniqueItems {
		b.chargeUniqueness(array)
	}
	prefix, ok := s.Items.([]*jsonschema.Schema)
	if !ok {
		prefix = s.PrefixItems
	}
	for i, item := range array {
		if !b.charge(2) {
			return
		}
		if i < len(prefix) {
			b.chargeValidation(prefix[i], item, depth)
		}
		for _, itemSchema := range []*jsonschema.Schema{s.Items2020, asSchema(s.Items), asSchema(s.AdditionalItems), s.Contains, s.UnevaluatedItems} {
			b.chargeValidation(itemSchema, item, depth)
		}
	}
}

// asSchema returns nil for a keyword whose value is not one schema.
func asSchema(keywordValue any) *jsonschema.Schema {
	s, _ := keywordValue.(*jsonschema.Schema)
	return s
}

func (b *budget) chargeNames(names ...string) {
	for _, name := range names {
		b.charge(2 + len(name)/bytesPerUnit)
	}
}

// chargeSchemaMatch charges for a match, and for the copy of the source in an error.
func (b *budget) chargeSchemaMatch(re jsonschema.Regexp, text string) bool {
	if p, ok := re.(*pattern); ok {
		return b.charge(len(re.String())/bytesPerUnit) && b.chargeMatch(p.program, text)
	}
	program, err := chargePattern(re.String(), b) // A metaschema's pattern, which newValidator did not compile.
	return err == nil && b.chargeMatch(program, text)
}

func (b *budget) chargeEquality(value any, candidates ...any) {
	if _, isText := value.(string); !isText {
		b.charge(b.chargeValue(value) * len(candidates))
	}
	for _, candidate := range candidates {
		b.chargeValue(candidate)
	}
}

// chargeUniqueness charges for the validator's comparisons: of every pair in a short
// array, and otherwise of lists and maps with equal hashes, which are easy to construct.
func (b *budget) chargeUniqueness(array []any) {
	const maxUnhashedLength = 20
	if len(array) <= maxUnhashedLength {
		b.charge(b.chargeValue(array) * len(array) / 4)
		return
	}
	countByHashInput := map[string]int{}
	for _, item := range array {
		cost := b.chargeValue(item)
		if b.isExceeded() {
			return
		}
		switch item.(type) {
		case []any, map[string]any:
			hashInput := string(appendHashInput(nil, item))
			b.charge(cost * (2 + countByHashInput[hashInput]) / 2)
			countByHashInput[hashInput]++
		}
	}
}

// appendHashInput appends the bytes that the validator hashes for value, which omit lengths and signs.
func appendHashInput(data []byte, value any) []byte {
	switch v := value.(type) {
	case map[string]any:
		data = append(data, 0)
		for _, name := range slices.Sorted(maps.Keys(v)) {
			data = appendHashInput(appendHashInput(data, name), v[name])
		}
	case []any:
		data = append(data, 1)
		for _, item := range v {
			data = appendHashInput(data, item)
		}
	case nil:
		data = append(data, 2)
	case bool:
		if data = append(data, 3, 0); v {
			data[len(data)-1] = 1
		}
	case string:
		data = append(append(data, 4), v...)
	default:
		if number, ok := new(big.Rat).SetString(fmt.Sprint(v)); ok {
			data = append(append(append(data, 5), number.Num().Bytes()...), number.Denom().Bytes()...)
		}
	}
	return data
}

// chargeValue charges for reading all of value, and returns the cost.
func (b *budget) chargeValue(value any) int {
	before := b.spent
	if !b.charge(1) {
		return 0
	}
	switch v := value.(type) {
	case string:
		b.charge(len(v) / bytesPerUnit)
	case int64:
		b.charge(getNumberCost(""))
	case float64:
		b.charge(getNumberCost(json.Number(fmt.Sprint(v))))
	case json.Number:
		b.charge(getNumberCost(v))
	case []any:
		for _, item := range v {
			b.chargeValue(item)
		}
	case map[string]any:
		for name, member := range v {
			b.chargeNames(name)
			b.chargeValue(member)
		}
	}
	return b.spent - before
}

// getNumberCost is the cost of converting number to a fraction.
func getNumberCost(number json.Number) int {
	const baseCost, exponentCost = 8, 200
	switch {
	case len(number) < 20 && !strings.ContainsAny(string(number), "eE"):
		return baseCost
	case isWithinNumberLimit(string(number)):
		return exponentCost + len(number)
	}
	return costLimit
}
