package cli

import (
	"testing"

	"github.com/regent-cp/regent/model"
)

func TestStatusNamesTheControllersThatBlockTheFormat(t *testing.T) {
	for expected, cluster := range map[string]model.Cluster{
		"":  {},
		"2": {StoreFormat: 2},
		"1, until these controllers are upgraded: a, b": {StoreFormat: 1, StoreFormatBlockers: []string{"a", "b"}},
	} {
		if actual := formatStoreVersion(&cluster); actual != expected {
			t.Errorf("got %q, expected %q", actual, expected)
		}
	}
}
