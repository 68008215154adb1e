package family

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/ext"
	"cel.dev/cel-go/parser"
)

// fixedFields lists the fields of each variable other than options.
var fixedFields = map[string][]string{
	"instance": {"name", "tenant", "family"},
	"location": {"name", "engine", "values"},
}

// baseEnv pins each library's version, so that an upgrade renders the same text.
var baseEnv = sync.OnceValues(func() (*cel.Env, error) {
	k, v := cel.TypeParamType("K"), cel.TypeParamType("V")
	anyMap := cel.MapType(cel.StringType, cel.DynType)
	declarations := []cel.EnvOption{
		cel.OptionalTypes(cel.OptionalTypesVersion(2)),
		ext.Strings(ext.StringsVersion(5)),
		ext.Lists(ext.ListsVersion(3)),
		ext.Math(ext.MathVersion(2)),
		cel.ParserExpressionSizeLimit(maxExpressionSize),
		cel.ExpressionNodeLimit(maxExpressionNodes),
		cel.CrossTypeNumericComparisons(true),
		cel.ASTValidators(cel.ValidateRegexLiterals()),
		cel.Macros(newOrderedMacro("map", 2, parser.MakeMap), newOrderedMacro("map", 3, parser.MakeMap), newOrderedMacro("filter", 2, parser.MakeFilter)),
		cel.Function("@ordered",
			cel.Overload("ordered_list", []*cel.Type{cel.ListType(v)}, cel.ListType(v)),
			cel.Overload("ordered_map", []*cel.Type{cel.MapType(k, v)}, cel.ListType(k)),
			cel.SingletonUnaryBinding(sortMapKeys)),
		newQuoteFunction("json", quoteJSON), newQuoteFunction("xml", quoteXML), newQuoteFunction("shell", quoteShell), newQuoteFunction("url", quoteURL),
		cel.Variable("options", anyMap),
	}
	for root, fields := range fixedFields {
		declarations = append(declarations, cel.Variable(root, anyMap))
		for _, field := range fields {
			t := cel.StringType
			if field == "values" {
				t = anyMap
			}
			declarations = append(declarations, cel.Variable(root+"."+field, t))
		}
	}
	return cel.NewEnv(declarations...)
})

func newEnv(options map[string]*option) (*cel.Env, error) {
	base, err := baseEnv()
	if err != nil {
		return nil, err
	}
	var variables []cel.EnvOption
	for _, o := range options {
		variables = append(variables, cel.Variable(o.field, getCELType(o.schema, 0)))
	}
	return base.Extend(variables...)
}

// getCELType returns the type of a schema that is inside depth arrays and objects.
func getCELType(s schema, depth int) *cel.Type {
	if depth > maxTypeSize/2 {
		return cel.DynType
	}
	name, _ := s["type"].(string)
	switch name {
	case "string":
		return cel.StringType
	case "integer":
		return cel.IntType
	case "number":
		return cel.DoubleType
	case "boolean":
		return cel.BoolType
	case "array":
		return cel.ListType(getCELType(getMemberSchema(s, ""), depth+1))
	case "object":
		if s["properties"] != nil || s["patternProperties"] != nil {
			return cel.MapType(cel.StringType, cel.DynType)
		}
		return cel.MapType(cel.StringType, getCELType(getMemberSchema(s, ""), depth+1))
	}
	return cel.DynType
}

// newOrderedMacro makes a macro iterate over a map's sorted keys. CEL's own order is random.
func newOrderedMacro(name string, args int, expand cel.MacroFactory) cel.Macro {
	return cel.ReceiverMacro(name, args, func(f cel.MacroExprFactory, target ast.Expr, args []ast.Expr) (ast.Expr, *cel.Error) {
		return expand(f, f.NewCall("@ordered", target), args)
	})
}

func sortMapKeys(value ref.Val) ref.Val {
	m, ok := value.(traits.Mapper)
	if !ok {
		return value
	}
	keys := listMembers(m)
	slices.SortFunc(keys, func(a, b ref.Val) int {
		if c, ok := a.(traits.Comparer); ok && a.Type() == b.Type() {
			order, _ := c.Compare(b).(types.Int)
			return int(order)
		}
		return strings.Compare(a.Type().TypeName(), b.Type().TypeName())
	})
	return types.NewRefValList(types.DefaultTypeAdapter, keys)
}

func listMembers(of traits.Iterable) []ref.Val {
	var all []ref.Val
	for it := of.Iterator(); it.HasNext() == types.True; {
		all = append(all, it.Next())
	}
	return all
}

// toCEL replaces the numbers that no schema has given a type, in a copy.
func toCEL(value any) any {
	switch v := value.(type) {
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n
		}
		n, _ := v.Float64()
		return n
	case []any:
		value = slices.Clone(v)
	case map[string]any:
		value = maps.Clone(v)
	}
	transformMembers(value, func(_ string, member any) any { return toCEL(member) })
	return value
}

// fromCEL returns an expression's result as a value that JSON could hold.
func fromCEL(value ref.Val) (_ any, err error) {
	switch v := value.(type) {
	case types.String, types.Int, types.Uint, types.Bool:
		return v.Value(), nil
	case types.Null:
		return nil, nil
	case types.Double:
		if math.IsNaN(float64(v)) || math.IsInf(float64(v), 0) {
			return nil, errors.New("the result is not a finite number")
		}
		return float64(v), nil
	case traits.Lister:
		list := []any{}
		for _, member := range listMembers(v) {
			element, err := fromCEL(member)
			if err != nil {
				return nil, err
			}
			list = append(list, element)
		}
		return list, nil
	case traits.Mapper:
		object := map[string]any{}
		for _, key := range listMembers(v) {
			name, ok := key.(types.String)
			if !ok {
				return nil, errors.New("a map's keys must be strings")
			}
			if object[string(name)], err = fromCEL(v.Get(key)); err != nil {
				return nil, err
			}
		}
		return object, nil
	}
	return nil, fmt.Errorf("the result is of type %s; convert it with string()", value.Type().TypeName())
}

// formatScalar prints a single value, with numbers as plain decimals.
func formatScalar(value any) (string, error) {
	switch v := value.(type) {
	case string:
		return v, nil
	case int64, uint64, bool:
		return fmt.Sprint(v), nil
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), nil
	case json.Number:
		if n, err := v.Float64(); err == nil && strings.ContainsAny(string(v), "eE") {
			return formatScalar(n)
		}
		return string(v), nil
	case nil:
		return "", errors.New("the result is null, which has no text")
	}
	return "", errors.New("the result is a list or a map, which has no text; use join() or quote.json()")
}

func newQuoteFunction(name string, quote func(any) (string, error)) cel.EnvOption {
	return cel.Function("quote."+name, cel.Overload("quote_"+name, []*cel.Type{cel.DynType}, cel.StringType,
		cel.UnaryBinding(func(arg ref.Val) ref.Val {
			value, err := fromCEL(arg)
			if err != nil {
				return types.WrapErr(err)
			}
			text, err := quote(value)
			if err != nil {
				return types.WrapErr(err)
			}
			return types.String(text)
		})))
}

func quoteJSON(value any) (string, error) {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return strings.TrimSuffix(b.String(), "\n"), err
}

func quoteXML(value any) (string, error) {
	text, err := formatScalar(value)
	var b strings.Builder
	_ = xml.EscapeText(&b, []byte(text)) // A Builder never fails.
	return b.String(), err
}

// quoteShell returns one word, or one for each element of a list.
func quoteShell(value any) (string, error) {
	list, ok := value.([]any)
	if !ok {
		list = []any{value}
	}
	words := make([]string, len(list))
	for i, element := range list {
		text, err := formatScalar(element)
		if err != nil {
			return "", err
		}
		words[i] = "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	return strings.Join(words, " "), nil
}

// quoteURL suits every part of a URL, so a space is %20 rather than +.
func quoteURL(value any) (string, error) {
	text, err := formatScalar(value)
	return strings.ReplaceAll(url.QueryEscape(text), "+", "%20"), err
}
