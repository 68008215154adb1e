package family

import (
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/regent-cp/regent/model"
)

// InferTypes returns the types that an option's schema describes, or that the schema of its member at
// keys does. hasTypeKeyword is true if that schema states them itself.
func InferTypes(source model.Value, keys ...string) (types []string, hasTypeKeyword bool) {
	s, ok := parseValue(source).(schema)
	if !ok {
		return nil, false
	}
	new(fieldErrors).normalizeSchema("", s, false)
	validator, err := newValidator(s)
	if err != nil {
		return nil, false
	}
	b, schemas := new(budget), []*jsonschema.Schema{validator}
	for _, key := range keys {
		schemas = b.listMemberSchemas(schemas, key, false)
	}
	return b.listTypes(schemas), slices.ContainsFunc(schemas, func(s *jsonschema.Schema) bool { return s.Types != nil })
}

// visitBranches calls visit for each of schemas, and for the schemas that they apply to
// the same value. It skips the branches of a schema for which visit returns false.
func (b *budget) visitBranches(schemas []*jsonschema.Schema, visit func(*jsonschema.Schema) bool) {
	visited := map[*jsonschema.Schema]bool{}
	for queue := slices.Clone(schemas); len(queue) > 0 && b.charge(2); queue = queue[1:] {
		if s := queue[0]; s != nil && !visited[s] {
			if visited[s] = true; visit(s) {
				queue = append(queue, slices.Concat([]*jsonschema.Schema{s.Ref, s.Then, s.Else}, s.AllOf, s.AnyOf, s.OneOf)...)
			}
		}
	}
}

// listTypes returns the types that schemas declare or imply, in the order of typeNames.
func (b *budget) listTypes(schemas []*jsonschema.Schema) []string {
	found := map[string]bool{}
	b.visitBranches(schemas, func(s *jsonschema.Schema) bool {
		declared := listDeclaredTypes(s)
		b.charge(len(declared))
		for _, name := range declared {
			found[name] = true
		}
		for name, isImplied := range getImpliedTypes(s) {
			found[name] = found[name] || isImplied && declared == nil
		}
		return declared == nil
	})
	return slices.DeleteFunc(slices.Clone(typeNames), func(name string) bool { return !found[name] })
}

// listDeclaredTypes returns the types in the type keyword, or else those of the values in const or enum.
func listDeclaredTypes(s *jsonschema.Schema) (names []string) {
	switch {
	case s.Types != nil:
		return s.Types.ToStrings()
	case s.Const != nil:
		return []string{getValueType(*s.Const)}
	case s.Enum != nil:
		for _, value := range s.Enum.Values {
			names = append(names, getValueType(value))
		}
	}
	return names
}

// getImpliedTypes reports for each type whether s has a keyword that applies only to it.
func getImpliedTypes(s *jsonschema.Schema) map[string]bool {
	return map[string]bool{
		"string": s.MinLength != nil || s.MaxLength != nil || s.Pattern != nil || s.Format != nil,
		"number": s.Minimum != nil || s.Maximum != nil || s.ExclusiveMinimum != nil || s.ExclusiveMaximum != nil || s.MultipleOf != nil,
		"array":  s.Items2020 != nil || s.PrefixItems != nil || s.Contains != nil || s.MinItems != nil || s.MaxItems != nil || s.UniqueItems,
		"object": s.Properties != nil || s.PatternProperties != nil || s.AdditionalProperties != nil || s.PropertyNames != nil ||
			s.Required != nil || s.MinProperties != nil || s.MaxProperties != nil,
	}
}

func getValueType(value any) string {
	switch value.(type) {
	case nil:
		return "null"
	case []any:
		return "array"
	case map[string]any:
		return "object"
	case int64:
		return "integer"
	case float64:
		return "number"
	}
	return getScalarType(value)
}

// listMemberSchemas returns the schemas that apply to the member at key, which is an index if isArray is true.
func (b *budget) listMemberSchemas(schemas []*jsonschema.Schema, key string, isArray bool) (members []*jsonschema.Schema) {
	b.visitBranches(schemas, func(s *jsonschema.Schema) bool {
		member := s.Properties[key]
		if isArray {
			if index, _ := strconv.Atoi(key); index < len(s.PrefixItems) {
				members = append(members, s.PrefixItems[index])
			} else {
				members = append(members, s.Items2020)
			}
			return true
		}
		previousCount := len(members)
		for pattern, patternSchema := range s.PatternProperties {
			if b.chargeSchemaMatch(pattern, key) && pattern.MatchString(key) {
				members = append(members, patternSchema)
			}
		}
		if member == nil && len(members) == previousCount {
			member = asSchema(s.AdditionalProperties)
		}
		members = append(members, member)
		return true
	})
	return slices.DeleteFunc(members, func(s *jsonschema.Schema) bool { return s == nil })
}

// convertToInferredType returns value with the scalars that schemas reject converted to a type that they describe.
// Lists and maps are modified in place. The result is not necessarily valid.
func (b *budget) convertToInferredType(schemas []*jsonschema.Schema, value any) any {
	if len(schemas) == 0 || b.isExceeded() {
		return value
	}
	actualType := getValueType(value)
	if actualType == "array" || actualType == "object" {
		transformMembers(value, func(key string, member any) any {
			return b.convertToInferredType(b.listMemberSchemas(schemas, key, actualType == "array"), member)
		})
		return value
	}
	best, bestCount := value, b.countMatches(schemas, value)
	if bestCount == len(schemas) {
		return value
	}
	types := b.listTypes(schemas)
	// Only text is ambiguous. A number that is out of range must not pass as a string.
	if actualType != "string" && (slices.Contains(types, actualType) || actualType == "integer" && slices.Contains(types, "number")) {
		return value
	}
	if bestCount == 0 {
		bestCount = -1 // Any conversion gives a more specific error than the text does.
	}
	for _, targetType := range types {
		if candidate, ok := b.convertScalar(schemas, value, targetType); ok && targetType != actualType {
			if count := b.countMatches(schemas, candidate); count > bestCount {
				best, bestCount = candidate, count
			}
		}
	}
	return best
}

// convertScalar returns value as targetType, in the form that parseValue gives it once it is stored.
func (b *budget) convertScalar(schemas []*jsonschema.Schema, value any, targetType string) (any, bool) {
	var f fieldErrors
	isCollection := targetType == "array" || targetType == "object"
	if text, _ := value.(string); isCollection && (strings.HasPrefix(text, "[") != (targetType == "array") || !b.charge(len(text))) {
		return nil, false
	}
	converted, ok := f.convertValue("", value, targetType)
	// coerceValue rejects the numbers that are too slow to validate.
	if converted = f.coerceValue("", nil, converted, true); !ok || len(f) > 0 {
		return nil, false
	}
	if isCollection {
		return b.convertToInferredType(schemas, converted), true
	}
	return parseValue(encodeValue(converted)), true
}

// countMatches returns how many of schemas accept value.
func (b *budget) countMatches(schemas []*jsonschema.Schema, value any) (count int) {
	for _, s := range schemas {
		if b.chargeValidation(s, value, 0); !b.isExceeded() && s.Validate(value) == nil {
			count++
		}
	}
	return count
}
