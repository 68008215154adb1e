package family

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/model"
)

// maxOptionsSize is the API's limit on all options of an instance, in bytes of JSON.
const maxOptionsSize = 32 << 10

// realisticPatterns maps a pattern to a text that it matches at any number of repetitions.
var realisticPatterns = map[string]string{
	`^([^\n]{0,200}\n)*$`:                       strings.Repeat("x", 49) + "\n",
	`^(.{0,1000}\n)*$`:                          strings.Repeat("x", 999) + "\n",
	`^(.{1,120}\n?)*$`:                          strings.Repeat("x", 79) + "\n",
	`^([a-z0-9-]{1,63}(\.[a-z0-9-]{1,63})*,)*$`: "db-1.eu-west.example.com,",
	`^(\w{1,128}=[^\n]{0,1000}\n)*$`:            "LOG_FORMAT=json with timestamps\n",
	`^([^:]{1,1000}:[^:]{1,1000}:.{1,1000};)*$`: "alice:s3cr3t:/home/alice;",
	`^([\pL\pN ]{1,1000}\n)*$`:                  "Grüße aus Köln 2027\n",
	`(?s)[A-Za-z0-9+/]{1,255}.*`:                "QUJD",
	`^(-----BEGIN [A-Z ]{1,40}-----\n([A-Za-z0-9+/=]{1,76}\n)+-----END [A-Z ]{1,40}-----\n)+$`: "-----BEGIN CERTIFICATE-----\n" +
		strings.Repeat(strings.Repeat("A", 64)+"\n", 20) + "-----END CERTIFICATE-----\n",
}

func TestRealisticPatternsPassAtTheSizeLimits(t *testing.T) {
	for source, unit := range realisticPatterns {
		t.Run(source, func(t *testing.T) {
			compiled, err := Compile(&model.Family{
				Name: "test",
				Options: map[string]model.Value{
					"text":    fmt.Appendf(nil, `{"type":"string","multiline":true,"pattern":%s}`, model.StringValue(source)),
					"pattern": fmt.Appendf(nil, `{"type":"string","default":%s}`, model.StringValue(source)),
				},
				Secrets: map[string]model.SecretSpec{"key": {Pattern: source}},
				Rules: []model.Rule{
					{Check: "options.text.matches(" + strconv.Quote(source) + ")", Message: "does not match the literal pattern"},
					{Check: "options.text.matches(options.pattern)", Message: "does not match the computed pattern"},
				},
				Workload: model.WorkloadTemplate{Command: model.Args{"run"}},
			})
			require.NoError(t, err)
			_, err = compiled.Render(Input{
				Options: map[string]model.Value{"text": model.StringValue(strings.Repeat(unit, maxOptionsSize/len(unit)))},
				Secrets: map[string]string{"key": "v1"},
			})
			require.NoError(t, err)
			require.NoError(t, compiled.CheckSecret("key", strings.Repeat(unit, MaxSecretSize/len(unit))))
		})
	}
}

func TestCostlySecretPatternIsRefused(t *testing.T) {
	compiled := mustCompile(t, "secrets: {key: {pattern: '(.*a){1000}'}}")
	require.NoError(t, compiled.CheckSecret("key", strings.Repeat("a", 1000)))
	require.ErrorContains(t, compiled.CheckSecret("key", strings.Repeat("a", MaxSecretSize)), "secrets.key: matching the pattern exceeds the cost limit")
}

// fillList returns the longest JSON list of format, applied to each index, within maxOptionsSize.
func fillList(format string) string {
	count := maxOptionsSize / len(fmt.Sprintf(format+",", 9999))
	return "[" + joinIndexed(count, func(i int) string { return fmt.Sprintf(format, i) }) + "]"
}

func TestRealisticCollectionsPassAtTheSizeLimit(t *testing.T) {
	const user = `{"type":"object","required":["name"],"additionalProperties":false,"properties":{` +
		`"name":{"type":"string","pattern":"^[a-z][a-z0-9_-]{0,254}$"},"uid":{"type":"integer","minimum":0,"maximum":65535}}}`
	users, names := fillList(`{"name":"user-%d","uid":%[1]d}`), fillList(`"host-%d.example.com"`)
	variables := "{" + strings.Trim(fillList(`"VARIABLE_%d":"value"`), "[]") + "}"
	for name, c := range map[string]limitCase{
		"unique objects":  {schema: `{"type":"array","uniqueItems":true,"items":` + user + `}`, value: users},
		"unique pairs":    {schema: `{"type":"array","uniqueItems":true}`, value: fillList(`["10.0.0.1",%d]`)},
		"unique integers": {schema: `{"uniqueItems":true,"items":{"type":"integer","minimum":0,"maximum":65535}}`, value: fillList("%d")},
		"alternatives":    {schema: `{"items":{"anyOf":` + repeatAsList(user, 4) + `}}`, value: users},
		"formats":         {schema: `{"items":{"format":"hostname","pattern":"^[a-z0-9.-]{1,253}$"}}`, value: names},
		"enum of names":   {schema: `{"items":{"enum":[` + joinIndexed(100, func(i int) string { return fmt.Sprintf(`"zone-%d"`, i) }) + `]}}`, value: repeatAsList(`"zone-99"`, 3000)},
		"key patterns":    {schema: `{"propertyNames":{"pattern":"^\\w{1,255}$"},"patternProperties":{"^[A-Z_0-9]{1,255}$":{"pattern":"^.{0,1000}$"}}}`, value: variables},
		"config lines":    {schema: `{"type":"array"}`, value: users, template: "${options.value.map(u, 'user %s %d'.format([quote.json(u.name), u.uid])).join(';')}"},
		"sorted map":      {schema: `{"type":"object"}`, value: variables, template: "${options.value.map(k, k + '=' + quote.shell(options.value[k])).join(' ')}"},
		"match each":      {schema: `{"type":"array"}`, value: names, template: "${options.value.all(h, h.matches('^([a-z0-9-]{1,63}[.]?){1,10}$'))}"},
	} {
		if err := c.run(); err != nil {
			t.Errorf("%s: %.300v", name, err)
		}
	}
}

func TestManyCaseInsensitivePatternsCompile(t *testing.T) {
	c := limitCase{schema: `{"allOf":` + repeatAsList(`{"pattern":"(?i)^[a-zà-ÿа-я ]{1,64}$"}`, 50) + `}`, value: `"Zoë"`}
	require.NoError(t, c.run())
}
