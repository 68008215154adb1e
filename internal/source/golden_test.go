package source

import (
	"reflect"
	"testing"

	"github.com/regent-cp/regent/test/compat/golden"
)

func TestDigestFileJSONIsUnchanged(t *testing.T) {
	golden.Check(t, "state-files.json", map[string]golden.Samples{
		"manifests-seen.json": golden.NewSamples(t, reflect.TypeFor[digestFile]()),
	})
}
