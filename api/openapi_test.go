package api_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/model"
)

type operation struct {
	ID         string     `json:"operationId"`
	Role       model.Role `json:"x-role"`
	Summary    string
	Parameters []struct{ Name, In string }
	Responses  map[string]struct {
		Content map[string]struct {
			Schema struct {
				Ref string `json:"$ref"`
			}
		}
	}

	method, path string
}

type openAPIDocument struct {
	operations []operation
	schemas    *jsonschema.Compiler
}

// fetchOpenAPIDocument reads the OpenAPI document, with no token.
func (f *fixture) fetchOpenAPIDocument() openAPIDocument {
	f.Helper()
	text := f.expectStatus(200, "GET", "/openapi.json", "", "Authorization", "").body
	s := openAPIDocument{schemas: jsonschema.NewCompiler()}
	require.NoError(f, s.schemas.AddResource("mem:openapi", decodeJSON[any](f, text)))
	type document struct {
		Paths map[string]map[string]operation
	}
	for path, methods := range decodeJSON[document](f, text).Paths {
		for method, op := range methods {
			op.method, op.path = strings.ToUpper(method), path
			s.operations = append(s.operations, op)
		}
	}
	return s
}

// validateResponse fails the test if a response does not match the OpenAPI document.
func (s openAPIDocument) validateResponse(t *testing.T, op operation, a response) {
	t.Helper()
	status, mediaType := strconv.Itoa(a.status), a.header.Get("Content-Type")
	if a.status >= 400 {
		status = "default"
	}
	content, documented := op.Responses[status].Content[mediaType]
	if !documented {
		t.Errorf("%s responds %d with %s, which is not documented", op.ID, a.status, mediaType)
	}
	if content.Schema.Ref == "" || !strings.HasSuffix(mediaType, "json") {
		return
	}
	schema := lo.Must(s.schemas.Compile("mem:openapi" + content.Schema.Ref))
	if err := schema.Validate(decodeJSON[any](t, a.body)); err != nil {
		t.Errorf("%s: %v", op.ID, err)
	}
}

func TestManualListsEveryRouteAndParameter(t *testing.T) {
	t.Parallel()
	manual := string(lo.Must(os.ReadFile("../docs/api.md")))
	var want []string
	for _, op := range startServer(t).fetchOpenAPIDocument().operations {
		path := strings.Replace(op.path, "/v1/instances/{location}/{family}/{name}", "INSTANCE", 1)
		want = append(want, fmt.Sprintf("| `%s %s` | %s | %s |", op.method, path, op.Role, op.Summary))
		for _, p := range op.Parameters {
			if p.In != "path" && !strings.Contains(manual, "`"+p.Name+"`") {
				t.Errorf("the manual does not mention the parameter %s of %s", p.Name, op.ID)
			}
		}
	}
	got := regexp.MustCompile("(?m)^\\| `(GET|PUT|PATCH|POST|DELETE) .*$").FindAllString(manual, -1)
	slices.Sort(want)
	slices.Sort(got)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("docs/api.md differs from the OpenAPI document (-document +manual):\n%s", diff)
	}
}
