package host

import (
	"encoding/json"
	"errors"
	"slices"
	"testing"

	"github.com/regent-cp/regent/model"
)

func assertInvalidField(t *testing.T, err error, field string) {
	t.Helper()
	if e, ok := errors.AsType[*model.Error](err); !ok || e.Fields[0].Field != field {
		t.Errorf("expected an error in %s, got %v", field, err)
	}
}

func TestInvalidConfigErrorNamesItsField(t *testing.T) {
	for field, configs := range map[string][]Config{
		"bind":       {{Bind: "localhost"}, {Bind: "127.0.0.1:80"}},
		"advertise":  {{Advertise: "edge:80"}},
		"port_range": {{PortRange: "2000"}, {PortRange: "3000-2000"}, {PortRange: "80-90"}, {PortRange: "2000-70000"}},
		"uid_range":  {{UIDRange: "0-10"}, {UIDRange: "a-b"}},
		"path":       {{Path: PathList{""}}, {Path: PathList{"/a:/b"}}},
		"memory_mb":  {{MemoryMB: -1}},
	} {
		for _, c := range configs {
			assertInvalidField(t, c.Validate(), field)
		}
	}
	if err := (Config{Bind: "::1", Advertise: "::1", PortRange: "2000 - 2000"}).Validate(); err != nil {
		t.Error(err)
	}
}

func TestPathIsAListOrLikePATH(t *testing.T) {
	for _, text := range []string{`["/a", "/b"]`, `"/a:/b"`} {
		var path PathList
		if err := json.Unmarshal([]byte(text), &path); err != nil || !slices.Equal(path, PathList{"/a", "/b"}) {
			t.Errorf("%s returned %v, %v", text, path, err)
		}
	}
}
