package golden

import (
	"math"
	"reflect"
	"testing"
	"time"
)

// Samples shows a type's JSON encoding: Full has every field, and Zero those that are never omitted.
type Samples struct {
	Full any `json:"full"`
	Zero any `json:"zero"`
}

// NewSamples returns the Samples of valueType, which must not be recursive. Each
// value depends only on its field's type, so renaming or reordering Go fields changes nothing.
func NewSamples(t testing.TB, valueType reflect.Type) Samples {
	t.Helper()
	full := reflect.New(valueType)
	populateValue(t, full.Elem())
	return Samples{Full: full.Interface(), Zero: reflect.New(valueType).Interface()}
}

func populateValue(t testing.TB, value reflect.Value) {
	t.Helper()
	switch kind := value.Kind(); {
	case value.Type() == reflect.TypeFor[time.Time]():
		value.Set(reflect.ValueOf(time.Date(2001, 2, 3, 4, 5, 6, 7, time.UTC)))
	case kind == reflect.Bool:
		value.SetBool(true)
	case kind == reflect.String:
		value.SetString("text")
	case value.CanInt(): // The maximum pins the integer's width and sign.
		value.SetInt(math.MaxInt64 >> (64 - value.Type().Bits()))
	case value.CanUint():
		value.SetUint(math.MaxUint64 >> (64 - value.Type().Bits()))
	case value.CanFloat():
		value.SetFloat(1.5)
	case kind == reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		populateValue(t, value.Elem())
	case kind == reflect.Slice && value.Type().Elem().Kind() == reflect.Uint8:
		value.SetBytes([]byte(`"bytes"`)) // Valid JSON, for the types that hold raw JSON.
	case kind == reflect.Slice, kind == reflect.Array:
		if kind == reflect.Slice {
			value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		}
		for i := range value.Len() {
			populateValue(t, value.Index(i))
		}
	case kind == reflect.Map:
		key, element := reflect.New(value.Type().Key()).Elem(), reflect.New(value.Type().Elem()).Elem()
		populateValue(t, key)
		populateValue(t, element)
		value.Set(reflect.MakeMap(value.Type()))
		value.SetMapIndex(key, element)
	case kind == reflect.Struct:
		for field, fieldValue := range value.Fields() {
			if field.IsExported() || field.Anonymous && field.Type.Kind() == reflect.Struct {
				populateValue(t, fieldValue)
			}
		}
	default:
		t.Fatalf("cannot populate a value of type %s", value.Type())
	}
}
