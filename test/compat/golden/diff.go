// Package golden compares JSON documents with those that earlier releases
// recorded. An addition passes; a removal or a change fails.
package golden

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
)

// Normalize returns the JSON encoding of value as maps, slices and scalars.
// Numbers are json.Number, so they keep every digit. Pass JSON text as a json.RawMessage.
func Normalize(t testing.TB, value any) (document any) {
	t.Helper()
	data, err := json.Marshal(value)
	requireNoError(t, err)
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	requireNoError(t, decoder.Decode(&document))
	return document
}

// VisitObjects calls visit for every object of a normalized document, parents
// first. visit may modify the object.
func VisitObjects(document any, visit func(object map[string]any)) {
	switch value := document.(type) {
	case map[string]any:
		visit(value)
		for _, member := range value {
			VisitObjects(member, visit)
		}
	case []any:
		for _, element := range value {
			VisitObjects(element, visit)
		}
	}
}

// Diff returns one line for each value of expected that actual lacks or has changed.
//
// An object may gain members. An array is compared by index and may not grow,
// since one more command argument is a change. The exception is an array of
// objects that one of idKeys identifies: it may gain elements, but not reorder them.
func Diff(t testing.TB, expected, actual any, idKeys ...string) []string {
	t.Helper()
	c := comparison{idKeys: idKeys}
	c.compareValues("", Normalize(t, expected), Normalize(t, actual))
	return c.differences
}

type comparison struct {
	idKeys      []string
	differences []string
}

func (c *comparison) report(path, format string, args ...any) {
	c.differences = append(c.differences, path+": "+fmt.Sprintf(format, args...))
}

func (c *comparison) compareValues(path string, expected, actual any) {
	switch expected := expected.(type) {
	case map[string]any:
		if actual, ok := actual.(map[string]any); ok {
			c.compareObjects(path, expected, actual)
			return
		}
	case []any:
		if actual, ok := actual.([]any); ok {
			c.compareArrays(path, expected, actual)
			return
		}
	default:
		if expected == actual {
			return
		}
	}
	c.report(path, "changed from %s to %s", formatValue(expected), formatValue(actual))
}

func (c *comparison) compareObjects(path string, expected, actual map[string]any) {
	for _, key := range slices.Sorted(maps.Keys(expected)) {
		if member, ok := actual[key]; ok {
			c.compareValues(path+"/"+key, expected[key], member)
		} else {
			c.report(path+"/"+key, "removed")
		}
	}
}

func (c *comparison) compareArrays(path string, expected, actual []any) {
	for _, key := range c.idKeys {
		expectedIDs, actualIDs := listIDs(expected, key), listIDs(actual, key)
		if expectedIDs == nil || actualIDs == nil {
			continue
		}
		previousIndex := -1
		for i, id := range expectedIDs {
			index := slices.Index(actualIDs, id)
			if index < 0 {
				c.report(path+"/"+id, "removed")
				continue
			}
			if index < previousIndex {
				c.report(path+"/"+id, "reordered")
			}
			previousIndex = index
			c.compareValues(path+"/"+id, expected[i], actual[index])
		}
		return
	}
	if len(expected) != len(actual) {
		c.report(path, "length changed from %d to %d: %s", len(expected), len(actual), formatValue(actual))
		return
	}
	for i := range expected {
		c.compareValues(path+"/"+strconv.Itoa(i), expected[i], actual[i])
	}
}

// listIDs returns each element's member key, or nil unless all of those are distinct strings.
func listIDs(elements []any, key string) (ids []string) {
	for _, element := range elements {
		object, _ := element.(map[string]any)
		id, ok := object[key].(string)
		if !ok || slices.Contains(ids, id) {
			return nil
		}
		ids = append(ids, id)
	}
	return ids
}

func formatValue(value any) string {
	data, _ := json.Marshal(value) // A normalized document always encodes.
	return fmt.Sprintf("%.200s", data)
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
