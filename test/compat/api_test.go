package compat

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/require"

	prommodel "github.com/prometheus/common/model"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/compat/golden"
	"github.com/regent-cp/regent/test/harness"
)

func TestOpenAPIDocumentIsUnchanged(t *testing.T) {
	t.Parallel()
	body := harness.StartStandalone(t).Must(http.MethodGet, "/openapi.json", "").Body
	document := golden.Normalize(t, json.RawMessage(body)).(map[string]any)
	delete(document["info"].(map[string]any), "version")
	golden.VisitObjects(document, normalizeOpenAPIObject)
	golden.Check(t, "openapi.json", document, "name")
}

// normalizeOpenAPIObject drops prose, and rewrites the arrays that may grow as objects.
func normalizeOpenAPIObject(object map[string]any) {
	for _, key := range []string{"description", "summary"} {
		if _, isProse := object[key].(string); isProse { // A property of that name is an object.
			delete(object, key)
		}
	}
	if values, ok := object["enum"].([]any); ok {
		set := map[string]any{}
		for _, value := range values {
			set[fmt.Sprint(value)] = true
		}
		object["enum"] = set
	}
	// An explicit false makes it a change, and not an addition, when something optional becomes required.
	if _, isParameter := object["in"].(string); isParameter {
		object["required"] = object["required"] == true
	}
	if body, ok := object["requestBody"].(map[string]any); ok {
		body["required"] = body["required"] == true
	}
	if properties, ok := object["properties"].(map[string]any); ok {
		names, _ := object["required"].([]any)
		required := map[string]any{}
		for name := range properties {
			required[name] = slices.Contains(names, any(name))
		}
		object["required"] = required
	}
}

type metricSchema struct {
	Type   string          `json:"type"`
	Labels map[string]bool `json:"labels"`
}

// `regent host` serves no metrics: the leader exports those of its replicas and volumes.
func TestMetricNamesAreUnchanged(t *testing.T) {
	t.Parallel()
	site := harness.NewCluster(t, testserver.StartConsul(t, testserver.ConsulOptions{}))
	site.NewHost("edge").Start()
	site.WriteFile("manifests/all.yaml", "{kind: Instance, location: edge, family: service, name: one, options: {command: regent hello}}")
	controller := site.NewController("leader")
	controller.Config.Extra = "manifests: [manifests]"
	controller.Start()
	controller.AwaitState("edge/service/one", model.StateRunning)

	// Measurements are exported only after the leader's periodic collectors have seen the instance.
	var exposition string
	for _, name := range []string{"regent_instance_memory_bytes", "regent_volume_used_bytes"} {
		testserver.WaitUntil(t, name+" is exported", func() bool {
			exposition = controller.Metrics()
			return strings.Contains(exposition, name)
		})
	}
	parser := expfmt.NewTextParser(prommodel.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(exposition))
	require.NoError(t, err)
	schemas := map[string]metricSchema{}
	for name, family := range families {
		if !strings.HasPrefix(name, "regent_") {
			continue // The Prometheus client names the go_ and process_ metrics.
		}
		schemas[name] = metricSchema{Type: family.GetType().String(), Labels: map[string]bool{}}
		for _, label := range family.GetMetric()[0].GetLabel() {
			schemas[name].Labels[label.GetName()] = true
		}
	}
	golden.Check(t, "metrics.json", schemas)
}
