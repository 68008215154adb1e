package family

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"

	"github.com/regent-cp/regent/model"
)

// option is one of a family's options.
type option struct {
	field     string
	schema    schema
	validator *jsonschema.Schema
}

func (o *option) getDefault() (any, bool) {
	value, ok := o.schema["default"]
	return value, ok
}

func (c *compiler) compileOptions() {
	c.options = map[string]*option{}
	for name, source := range c.family.Options {
		field := joinField("options", name)
		c.addFromError(identifier.check(field, name))
		s, ok := parseValue(source).(schema)
		if !ok {
			c.add(field, "expected a JSON Schema, such as {type: string}")
			continue
		}
		before := len(c.fieldErrors)
		if c.normalizeSchema(field, s, false); len(c.fieldErrors) > before {
			continue
		}
		if err := c.budget.chargeSchema("", s); err != nil {
			c.add(field, "%v", err)
			return
		}
		validator, err := newValidator(s)
		if err != nil {
			c.addValidationErrors(field, err)
			continue
		}
		c.options[name] = &option{field: field, schema: s, validator: validator}
		if value, ok := s["default"]; ok {
			c.validateValue(field+".default", validator, value, &c.defaultsBudget)
		}
	}
}

func newValidator(s schema) (*jsonschema.Schema, error) {
	const url = "regent:///option"
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // The default would follow a $ref into the file system.
	compiler.AssertFormat()
	compiler.UseRegexpEngine(func(source string) (jsonschema.Regexp, error) { return compilePattern(source, new(budget)) })
	if err := compiler.AddResource(url, s); err != nil {
		return nil, err
	}
	return compiler.Compile(url)
}

// validateValue adds the field errors of value, or one field error if b does not cover validating it.
func (f *fieldErrors) validateValue(field string, validator *jsonschema.Schema, value any, b *budget) {
	if b.isExceeded() {
		return
	}
	if b.chargeValidation(validator, value, 0); b.isExceeded() {
		f.add(field, "%s", describeCostLimit("validating the options"))
		return
	}
	f.addValidationErrors(field, validator.Validate(value))
}

// Normalize validates an instance's options and returns each in the canonical encoding of its type, so "5" becomes 5
// for an integer option. It drops nulls and adds no defaults.
func (c *Compiled) Normalize(options map[string]model.Value) (map[string]model.Value, error) {
	values, err := c.parseOptions(options)
	if err != nil || len(values) == 0 {
		return nil, err
	}
	normalized := make(map[string]model.Value, len(values))
	for name, value := range values {
		normalized[name] = encodeValue(value)
	}
	return normalized, nil
}

// Immutable returns the value, supplied or default, of each immutable option, encoded as by Normalize.
func (c *Compiled) Immutable(options map[string]model.Value) map[string]model.Value {
	var immutable map[string]model.Value
	for name, o := range c.options {
		if o.schema["immutable"] != true {
			continue
		}
		value, ok := o.getDefault()
		if supplied := parseValue(options[name]); supplied != nil {
			value, ok = new(fieldErrors).coerceValue(o.field, o.schema, supplied, false), true
		}
		if ok && immutable == nil {
			immutable = map[string]model.Value{}
		}
		if ok {
			immutable[name] = encodeValue(value)
		}
	}
	return immutable
}

// parseOptions validates the supplied options, and returns their coerced values.
func (c *Compiled) parseOptions(options map[string]model.Value) (map[string]any, error) {
	var f fieldErrors
	var b budget
	values := make(map[string]any, len(options))
	for name, source := range options {
		o, value := c.options[name], parseValue(source)
		switch {
		case value == nil:
		case o == nil:
			f.add("options."+name, "family %s has no such option%s", c.family.Name, f.suggestName(name, maps.Keys(c.options)))
		default:
			values[name] = f.parseOption(o, value, &b)
		}
	}
	for name, o := range c.options {
		_, supplied := values[name]
		if _, optional := o.getDefault(); !supplied && !optional {
			f.add(o.field, "is required")
		}
	}
	return values, f.toError()
}

// parseOption validates one supplied value, and returns it coerced. Types are inferred only if the
// validator rejects the value, so that a valid one keeps its type and its workload keeps its hash.
func (f *fieldErrors) parseOption(o *option, value any, b *budget) any {
	before := len(*f)
	if value = f.coerceValue(o.field, o.schema, value, false); len(*f) > before {
		return value
	}
	if f.validateValue(o.field, o.validator, value, b); len(*f) == before {
		return value
	}
	rejected := encodeValue(value)
	value = b.convertToInferredType([]*jsonschema.Schema{o.validator}, value)
	converted := encodeValue(value)
	if b.isExceeded() || bytes.Equal(converted, rejected) {
		return value
	}
	*f = (*f)[:before]
	if value = f.coerceValue(o.field, o.schema, parseValue(converted), false); len(*f) == before {
		f.validateValue(o.field, o.validator, value, b)
	}
	return value
}

// parseValue returns a JSON value as nil, bool, string, json.Number, []any or map[string]any.
func parseValue(v model.Value) any {
	switch {
	case len(v) == 0:
		return nil
	case v[0] == '"' && len(v) > 1 && !bytes.ContainsRune(v, '\\'):
		return string(v[1 : len(v)-1])
	case '0' <= v[0] && v[0] <= '9':
		return json.Number(v)
	}
	value, _ := jsonschema.UnmarshalJSON(bytes.NewReader(v)) // A Value is valid JSON.
	return value
}

func encodeValue(value any) model.Value {
	data, _ := json.Marshal(value) // Coercion leaves only finite numbers.
	return data
}

// addValidationErrors adds a field error for each cause of a validator's error.
func (f *fieldErrors) addValidationErrors(field string, err error) {
	if e, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		err = e.Err
	}
	e, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		if err != nil {
			f.add(field, "%v", err)
		}
		return
	}
	switch e.ErrorKind.(type) {
	case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		for _, cause := range e.Causes {
			if len(*f) < maxValidationErrors {
				f.addValidationErrors(field, cause)
			}
		}
	default:
		for _, key := range e.InstanceLocation {
			field = joinField(field, key)
		}
		f.add(field, "%s", describeValidationError(e))
	}
}

func describeValidationError(e *jsonschema.ValidationError) string {
	switch k := e.ErrorKind.(type) {
	case *kind.Minimum:
		return formatDecimal(k.Got) + " is below the minimum " + formatDecimal(k.Want)
	case *kind.Maximum:
		return formatDecimal(k.Got) + " is above the maximum " + formatDecimal(k.Want)
	case *kind.ExclusiveMinimum:
		return formatDecimal(k.Got) + " is not above " + formatDecimal(k.Want)
	case *kind.ExclusiveMaximum:
		return formatDecimal(k.Got) + " is not below " + formatDecimal(k.Want)
	case *kind.MultipleOf:
		return formatDecimal(k.Got) + " is not a multiple of " + formatDecimal(k.Want)
	case *kind.MinLength:
		return fmt.Sprintf("has %d characters, and needs at least %d", k.Got, k.Want)
	case *kind.MaxLength:
		return fmt.Sprintf("has %d characters, and may have at most %d", k.Got, k.Want)
	case *kind.MinItems:
		return fmt.Sprintf("has %d items, and needs at least %d", k.Got, k.Want)
	case *kind.MaxItems:
		return fmt.Sprintf("has %d items, and may have at most %d", k.Got, k.Want)
	case *kind.Type:
		return "expected " + strings.Replace(strings.Join(k.Want, " or "), "boolean", "boolean (true or false)", 1) + ", found " + k.Got
	case *kind.Enum:
		return fmt.Sprintf("%.60s is not one of %s", encodeValue(k.Got), encodeValue(k.Want))
	case *kind.Pattern:
		return fmt.Sprintf("%.60q does not match %s", k.Got, k.Want)
	case *kind.Format:
		return fmt.Sprintf("%.60q is not a valid %s: %.200v", k.Got, k.Want, k.Err)
	case *kind.PropertyNames:
		return fmt.Sprintf("%.60q is not a valid key", k.Property)
	case *kind.AnyOf, *kind.OneOf:
		if len(e.Causes) > 0 {
			reasons := describeValidationError(e.Causes[0])
			for _, cause := range e.Causes[1:] {
				if len(reasons) > maxMessageLength/5 {
					break
				}
				reasons += ", and " + describeValidationError(cause)
			}
			return reasons
		}
	case *kind.Reference, *kind.Group:
		if len(e.Causes) > 0 {
			return describeValidationError(e.Causes[0])
		}
	}
	return fmt.Sprintf("%.200s", (&jsonschema.ValidationError{ErrorKind: e.ErrorKind}).BasicOutput().Error)
}

func formatDecimal(r *big.Rat) string {
	digits, _ := r.FloatPrec()
	return r.FloatString(digits)
}
