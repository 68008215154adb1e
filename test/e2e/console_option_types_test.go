package e2e

import (
	"encoding/json"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/test/harness"
)

func TestConsoleInfersOptionTypes(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	c.Must("PUT", "/v1/families/typeless", `
options:
  workers: {anyOf: [{type: integer}, {const: auto}]}
  limits: {$ref: "#/$defs/limits", $defs: {limits: {properties: {files: {type: integer}}}}}
  ratio: {minimum: 0}
  text: {maxLength: 9}
workload: {command: [sleep, "600"]}`)
	b := openConsole(t, c.URL)
	b.signIn(c.Token)
	b.press("nav a", "Catalogue")
	b.press(`a[aria-label="Create a typeless"]`, "")
	b.typeText(`[name="name"]`, "one")
	for name, text := range map[string]string{"workers": "4", "limits": `{"files": 2}`, "ratio": "0.5", "text": "12"} {
		b.typeText(`[name="options.`+name+`"]`, text)
	}
	b.expectVisible(".outlook", "Ready to create")
	b.press("button", "Create")
	b.expectVisible(".heading .badge", "")
	options := lo.Must(json.Marshal(c.Instance("local/typeless/one").Options))
	require.JSONEq(t, `{"workers": 4, "limits": {"files": 2}, "ratio": 0.5, "text": "12"}`, string(options))
}
