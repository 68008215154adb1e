package document

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v4"

	"github.com/regent-cp/regent/model"
)

func (d *decoder) decodeChild(step string, n *yaml.Node, v reflect.Value) error {
	d.path = append(d.path, step)
	err := d.decode(n, v)
	d.path = d.path[:len(d.path)-1]
	return err
}

// decode sets v, which is addressable, from n.
func (d *decoder) decode(n *yaml.Node, v reflect.Value) error {
	n, err := d.resolveNode(n)
	if err != nil {
		return err
	}
	switch target := v.Addr().Interface().(type) {
	case *model.Value:
		*target, err = d.appendJSON(nil, n)
		return err
	case *model.SecretInput:
		if n.Kind != yaml.MappingNode {
			return d.decodeScalar(n, reflect.ValueOf(&target.Value).Elem())
		}
		if len(n.Content) != 2 || n.Content[0].Value != "from_file" {
			return d.newInvalidError(n, "expected text or {from_file: PATH}; quote a secret that starts with {")
		}
		return d.decodeChild("from_file", n.Content[1], reflect.ValueOf(&target.FromFile).Elem())
	case *model.Args:
		if strings.HasPrefix(n.Value, "${") {
			*target = model.Args{strings.Clone(n.Value)}
			return nil
		}
		if n.Kind == yaml.ScalarNode {
			return d.newMismatchError(n, "a list such as [program, argument]")
		}
	case encoding.TextUnmarshaler:
		if n.Kind != yaml.ScalarNode {
			return d.newMismatchError(n, "a single value")
		}
		return d.wrapError(n, target.UnmarshalText([]byte(n.Value)))
	case json.Unmarshaler, *any:
		data, err := d.appendJSON(nil, n)
		if err != nil {
			return err
		}
		exact := json.NewDecoder(bytes.NewReader(data))
		exact.UseNumber()
		return d.wrapError(n, exact.Decode(target))
	}
	switch v.Kind() {
	case reflect.Pointer:
		if isNull(n) {
			v.SetZero()
			return nil
		}
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		return d.decode(n, v.Elem())
	case reflect.Struct:
		return d.decodeStruct(n, v)
	case reflect.Map:
		return d.decodeMap(n, v)
	case reflect.Slice:
		return d.decodeSlice(n, v)
	}
	return d.decodeScalar(n, v)
}

func (d *decoder) wrapError(n *yaml.Node, err error) error {
	if err != nil {
		return d.newInvalidError(n, "%.200v", err)
	}
	return nil
}

// CommaHint is the hint for a key with no value, which is how YAML parses the
// end of {message: a, b}.
const CommaHint = "inside {...}, put quotes around text that holds a comma"

func (d *decoder) decodeStruct(n *yaml.Node, v reflect.Value) error {
	if isNull(n) {
		return nil
	}
	pairs, err := d.getPairs(n)
	fields := getFieldIndexes(v.Type())
	for i := 0; i < len(pairs) && err == nil; i += 2 {
		key, value := pairs[i], pairs[i+1]
		index, known := fields[key.Value]
		if !known {
			d.path = append(d.path, key.Value)
			if n.Style&yaml.FlowStyle != 0 && isNull(value) && value.Value == "" {
				return d.newInvalidError(key, "unknown field; %s", CommaHint)
			}
			return d.newInvalidError(key, "unknown field%s", Suggest(key.Value, slices.Collect(maps.Keys(fields))))
		}
		if !isNull(value) {
			err = d.decodeChild(key.Value, value, v.FieldByIndex(index))
		}
	}
	return err
}

var fieldCache sync.Map

// getFieldIndexes returns the index of each field of struct type t, by its JSON name.
func getFieldIndexes(t reflect.Type) map[string][]int {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(map[string][]int)
	}
	fields := map[string][]int{}
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if f.Anonymous && name == "" && f.Type.Kind() == reflect.Struct {
			for inner, index := range getFieldIndexes(f.Type) {
				if _, shadowed := fields[inner]; !shadowed {
					fields[inner] = slices.Concat(f.Index, index)
				}
			}
		} else if f.IsExported() && name != "-" {
			fields[cmp.Or(name, f.Name)] = f.Index
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

func (d *decoder) decodeMap(n *yaml.Node, v reflect.Value) error {
	pairs, err := d.getPairs(n)
	if err != nil {
		return err
	}
	t := v.Type()
	if v.IsNil() {
		v.Set(reflect.MakeMapWithSize(t, len(pairs)/2))
	}
	key, element := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
	for i := 0; i < len(pairs); i += 2 {
		if value := pairs[i+1]; isNull(value) &&
			(t.Elem() == reflect.TypeFor[model.SecretInput]() || t.Elem() == reflect.TypeFor[*string]() && value.Value == "") {
			// The key may be the tail of a secret with a comma in it, so it is not named.
			return d.newInvalidError(pairs[i], "a value is missing; quote any that holds punctuation")
		}
		element.SetZero()
		if err := d.decodeChild(pairs[i].Value, pairs[i+1], element); err != nil {
			return err
		}
		key.SetString(strings.Clone(pairs[i].Value))
		v.SetMapIndex(key, element)
	}
	return nil
}

func (d *decoder) decodeSlice(n *yaml.Node, v reflect.Value) error {
	if n.Kind != yaml.SequenceNode {
		return d.newMismatchError(n, "a list")
	}
	v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
	for i, element := range n.Content {
		if err := d.decodeChild(strconv.Itoa(i), element, v.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

// decodeScalar parses n's text according to v's type, whether or not it was quoted.
func (d *decoder) decodeScalar(n *yaml.Node, v reflect.Value) error {
	if n.Kind != yaml.ScalarNode || isNull(n) {
		return d.newMismatchError(n, "a single value")
	}
	text := n.Value
	switch {
	case v.Kind() == reflect.String:
		v.SetString(strings.Clone(text)) // A stored name must not keep the whole input alive.
	case v.Kind() == reflect.Bool:
		v.SetBool(strings.EqualFold(text, "true"))
		if !v.Bool() && !strings.EqualFold(text, "false") {
			return d.newInvalidError(n, "expected true or false, found %.40q", text)
		}
	case v.CanFloat():
		f, err := strconv.ParseFloat(text, v.Type().Bits())
		if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			return d.newInvalidError(n, "expected a number, found %.40q", text)
		}
		v.SetFloat(f)
	default:
		return d.decodeInteger(n, v)
	}
	return nil
}

func (d *decoder) decodeInteger(n *yaml.Node, v reflect.Value) (err error) {
	if v.CanInt() {
		var i int64
		i, err = strconv.ParseInt(n.Value, 10, v.Type().Bits())
		v.SetInt(i)
	} else {
		var u uint64
		u, err = strconv.ParseUint(n.Value, 10, v.Type().Bits())
		v.SetUint(u)
	}
	switch {
	case errors.Is(err, strconv.ErrRange):
		return d.newInvalidError(n, "%.40s is out of range", n.Value)
	case err != nil || !IsNumber(n.Value): // YAML parsers disagree on whether 0755 is octal.
		return d.newInvalidError(n, "expected a whole number in plain decimal, found %.40q", n.Value)
	}
	return nil
}

// IsNumber reports whether text is a JSON number.
func IsNumber(text string) bool {
	isDigit := func(c byte) bool { return '0' <= c && c <= '9' }
	return text != "" && (text[0] == '-' || isDigit(text[0])) && isDigit(text[len(text)-1]) && json.Valid([]byte(text))
}

// appendJSON appends the resolved node n as compact JSON with sorted keys. A plain
// scalar is a number, true, false or null only if it is one in JSON syntax, which
// preserves no, 0755 and 1.10 as they were written.
func (d *decoder) appendJSON(out []byte, n *yaml.Node) ([]byte, error) {
	switch {
	case isNull(n):
		return append(out, "null"...), nil
	case isPlain(n) && (n.Value == "true" || n.Value == "false" || IsNumber(n.Value)):
		return append(out, n.Value...), nil
	case n.Kind == yaml.ScalarNode && out == nil:
		return model.StringValue(n.Value), nil
	case n.Kind == yaml.ScalarNode:
		return append(out, model.StringValue(n.Value)...), nil
	case n.Kind == yaml.SequenceNode:
		out = append(out, '[')
		for i, element := range n.Content {
			var err error
			if out, err = d.appendMember(out, strconv.Itoa(i), element); err != nil {
				return nil, err
			}
		}
		return append(bytes.TrimSuffix(out, []byte(",")), ']'), nil
	}
	pairs, err := d.getPairs(n)
	if err != nil {
		return nil, err
	}
	out = append(out, '{')
	byKey := func(a, b []*yaml.Node) int { return strings.Compare(a[0].Value, b[0].Value) }
	for _, pair := range slices.SortedFunc(slices.Chunk(pairs, 2), byKey) {
		out = append(append(out, model.StringValue(pair[0].Value)...), ':')
		if out, err = d.appendMember(out, pair[0].Value, pair[1]); err != nil {
			return nil, err
		}
	}
	return append(bytes.TrimSuffix(out, []byte(",")), '}'), nil
}

func (d *decoder) appendMember(out []byte, step string, n *yaml.Node) ([]byte, error) {
	d.path = append(d.path, step)
	n, err := d.resolveNode(n)
	if err == nil {
		out, err = d.appendJSON(out, n)
	}
	d.path = d.path[:len(d.path)-1]
	return append(out, ','), err
}
