package family

import (
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/regent-cp/regent/model"
)

func readReferenceDoc(t *testing.T) string {
	data, err := os.ReadFile("../../docs/family-reference.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestReferenceNamesEveryField(t *testing.T) {
	page, setByRegent := readReferenceDoc(t), map[string]bool{"kind": true, "revision": true, "source": true, "status": true}
	var walk func(reflect.Type)
	walk = func(typ reflect.Type) {
		switch typ.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			walk(typ.Elem())
		case reflect.Struct:
			for f := range typ.Fields() {
				name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
				if setByRegent[name] {
					continue
				}
				if walk(f.Type); !strings.Contains(page, "`"+name+"`") {
					t.Errorf("%s of %s is missing", name, typ)
				}
			}
		}
	}
	walk(reflect.TypeFor[model.Family]())
}

func TestReferencesExamplesHold(t *testing.T) {
	examples := regexp.MustCompile("(?m)^\\| `(\\$\\{.*)` \\| `(.*)` \\|$").FindAllStringSubmatch(readReferenceDoc(t), -1)
	if len(examples) == 0 {
		t.Fatal("found no example")
	}
	for _, example := range examples {
		c := mustCompile(t, "outputs: {a: "+strconv.Quote(example[1])+"}")
		if got := mustRender(t, c, newInput(t, "")).Outputs["a"].String(); got != example[2] {
			t.Errorf("%s gives %s, not %s", example[1], got, example[2])
		}
	}
}
