package consul

import (
	"reflect"
	"testing"

	"github.com/regent-cp/regent/test/compat/golden"
)

func TestLockJSONIsUnchanged(t *testing.T) {
	golden.Check(t, "lock.json", map[string]golden.Samples{
		"lock/leader and controllers/ID": golden.NewSamples(t, reflect.TypeFor[member]()),
	})
}
