package store

import (
	"reflect"
	"testing"

	"github.com/regent-cp/regent/test/compat/golden"
)

func TestHeadAndBackupJSONIsUnchanged(t *testing.T) {
	golden.Check(t, "layout.json", map[string]golden.Samples{
		"head":          golden.NewSamples(t, reflect.TypeFor[head]()),
		"backup header": golden.NewSamples(t, reflect.TypeFor[backupHeader]()),
		"backup record": golden.NewSamples(t, reflect.TypeFor[backupRecord]()),
	})
}
