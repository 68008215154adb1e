package compat

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/test/compat/golden"
)

// recordsFile holds the golden.Samples of each kind of record, by key prefix.
const recordsFile = "records.json"

// listRecordTypes returns the value type of every table and archive, by key prefix.
func listRecordTypes() map[string]reflect.Type {
	collections := []any{record.Events, record.History, record.Ledger, record.Profiles}
	for _, table := range record.Tables() {
		collections = append(collections, table)
	}
	types := map[string]reflect.Type{}
	for _, collection := range collections {
		value := reflect.ValueOf(collection)
		types[value.String()] = value.MethodByName("Get").Type().Out(0).Elem()
	}
	return types
}

// checkRoundTrip fails the test unless stored decodes as recordType with no field dropped or changed.
func checkRoundTrip(t *testing.T, key string, stored json.RawMessage, recordType reflect.Type) {
	t.Helper()
	decoded := reflect.New(recordType).Interface()
	if err := json.Unmarshal(stored, decoded); err != nil {
		t.Fatalf("decode record %s: %v", key, err)
	}
	for _, difference := range golden.Diff(t, stored, decoded) {
		t.Errorf("record %s after decoding: %s", key, difference)
	}
}

func TestStoredJSONIsUnchanged(t *testing.T) {
	types, samples := listRecordTypes(), map[string]golden.Samples{}
	for prefix, recordType := range types {
		samples[prefix] = golden.NewSamples(t, recordType)
	}
	golden.Check(t, recordsFile, samples)

	for _, release := range golden.ListReleases(t, recordsFile) {
		var recorded map[string]struct{ Full json.RawMessage }
		release.ReadJSON(t, recordsFile, &recorded)
		for prefix, recordType := range types {
			if sample, ok := recorded[prefix]; ok {
				checkRoundTrip(t, prefix, sample.Full, recordType)
			}
		}
	}
}

func decodeJSON[T any](t testing.TB, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value))
	return value
}
