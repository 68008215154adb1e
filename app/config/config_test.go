package config

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/samber/lo"

	"github.com/regent-cp/regent/internal/testserver"
)

func newFlags(t testing.TB, config string) ControllerFlags {
	t.Helper()
	dir := t.TempDir()
	return ControllerFlags{ConfigFile: testserver.WriteFile(t, dir, "regent.yaml", config), DefaultDataDir: filepath.Join(dir, "state")}
}

func TestNoConfigMeansTheEmbeddedStoreAndOneLocalHost(t *testing.T) {
	want := &Controller{
		Name:           lo.Must(os.Hostname()),
		DataDir:        "/state",
		API:            API{Listener: Listener{Listen: "127.0.0.1:7720"}, AdminTokenFile: "/state/admin.token"},
		Monitoring:     Monitoring{Listen: "127.0.0.1:7721", HealthExpiry: 10e9},
		SecretsKeyFile: "/state/secrets.key",
		Locations:      []Location{{Name: "local", Host: &HostLocation{}}},
		LiveSettings:   true,
	}
	if diff := cmp.Diff(want, lo.Must(ControllerFlags{DefaultDataDir: "/state"}.Load())); diff != "" {
		t.Error(diff)
	}
}

func TestFlagsOverrideTheFileAndAreRelativeToTheWorkingDirectory(t *testing.T) {
	flags := newFlags(t, "name: a\ndata_dir: data\napi: {listen: 127.0.0.1:1}\nmonitoring: {listen: 127.0.0.1:2}")
	flags.Name, flags.DataDir, flags.Listen, flags.MonitoringListen = "b", "other", "127.0.0.1:3", "127.0.0.1:4"
	c := lo.Must(flags.Load())
	got := []string{c.Name, c.DataDir, c.API.Listen, c.Monitoring.Listen}
	if diff := cmp.Diff([]string{"b", lo.Must(filepath.Abs("other")), "127.0.0.1:3", "127.0.0.1:4"}, got); diff != "" {
		t.Error(diff)
	}
}

// visitFields calls visit with the dotted name of every leaf of a config, filling in
// sections and lists on the way.
func visitFields(v reflect.Value, name string, visit func(name string, v reflect.Value)) {
	switch t := v.Type(); {
	case t.Kind() == reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		visitFields(v.Elem(), name, visit)
	case t.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(t, 1, 1))
		visitFields(v.Index(0), name, visit)
	case t.Kind() == reflect.Map:
		visitFields(reflect.New(t.Elem()).Elem(), name+".NAME", visit)
	case t.Kind() == reflect.Struct && t != reflect.TypeFor[Network]():
		for f, inner := range v.Fields() {
			if tag, _, _ := strings.Cut(f.Tag.Get("json"), ","); tag != "-" && f.IsExported() {
				visitFields(inner, strings.Trim(name+"."+tag, "."), visit)
			}
		}
	default:
		visit(name, v)
	}
}

func TestEveryPathIsRelativeToTheConfigDirectory(t *testing.T) {
	isPath := regexp.MustCompile(`(_file|_dir|_root|\bpath|kubeconfig|manifests)$`)
	check := func(config any, paths func() []*string) {
		pointers := map[string]*string{}
		visitFields(reflect.ValueOf(config).Elem(), "", func(name string, v reflect.Value) {
			if isPath.MatchString(name) {
				pointers[name] = v.Addr().Interface().(*string)
			}
		})
		for name, p := range pointers {
			if !slices.Contains(paths(), p) {
				t.Errorf("%T: %s is left relative to the working directory", config, name)
			}
		}
	}
	var c Controller
	check(&c, c.listPathFields)
	var h Host
	check(&h, h.listPathFields)

	flags := newFlags(t, "data_dir: data\nmanifests: [/srv/manifests]")
	got := lo.Must(flags.Load())
	if got.DataDir != filepath.Join(filepath.Dir(flags.ConfigFile), "data") || got.Manifests[0] != "/srv/manifests" {
		t.Errorf("got %s and %s", got.DataDir, got.Manifests)
	}
}

func TestTheManualListsExactlyTheConfigsFields(t *testing.T) {
	var want, got []string
	for _, config := range []any{&Controller{}, &Host{}} {
		visitFields(reflect.ValueOf(config).Elem(), "", func(name string, _ reflect.Value) { want = append(want, name) })
	}
	manual := lo.Must(os.ReadFile("../../docs/config.md"))
	manual = regexp.MustCompile(`(?m)^\| Path \|.*\n(\|.*\n)*`).ReplaceAll(manual, nil)
	for _, row := range regexp.MustCompile("(?m)^\\| (`[^|]*)\\|").FindAllSubmatch(manual, -1) {
		for _, name := range regexp.MustCompile("`([a-z][\\w.\\[\\]]*)`").FindAllSubmatch(row[1], -1) {
			got = append(got, strings.ReplaceAll(string(name[1]), "[]", ""))
		}
	}
	// The manual gives the settings for workloads once, under `regent host`.
	visitFields(reflect.ValueOf(&HostLocation{}).Elem().FieldByName("Config"), "locations.host", func(name string, _ reflect.Value) {
		got = append(got, name)
	})
	slices.Sort(want)
	slices.Sort(got)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("docs/config.md (-missing +unknown):\n%s", diff)
	}
}

func TestInvalidConfigIsRejectedWithItsLineAndCause(t *testing.T) {
	const consul = "consul: {}\nsecrets_key_file: k\napi: {admin_token_file: t}\n"
	const remote = `{address: "http://127.0.0.1:1", token_file: t}`
	for config, want := range map[string]string{
		"name: a\napi:\n  lisen: x":                   `:3: api.lisen: unknown field; did you mean "listen"`,
		"# nothing":                                   "is empty",
		"name: a\nconsul:\n# address: x":              ":2: consul: the section is empty",
		"consul: {}":                                  "api.admin_token_file: it is required with consul",
		"consul: {}\napi: {admin_token_file: t}":      "secrets_key_file: it is required with consul",
		consul + "locations:\n- name: a\n  host: {}":  ":6: locations.0.host.address: it is required with consul",
		"api:\n  listen: 7720":                        `:2: api.listen: "7720" is not an address`,
		"api: {listen: '0.0.0.0:1'}":                  "plain HTTP on 0.0.0.0:1",
		"api: {listen: ':1'}":                         "plain HTTP on :1",
		"api: {listen: '[::]:1'}":                     "plain HTTP on [::]:1",
		"api: {listen: 'localhost.example.com:1'}":    "plain HTTP",
		"api: {tls: {cert_file: c}}":                  "api.tls: give both",
		"api: {trusted_proxies: [proxy]}":             "neither an IP address nor a range",
		"monitoring: {health_expiry: 1s}":             "monitoring.health_expiry: 1s is below the minimum 3s",
		"monitoring: {advertise: ctl-1}":              "monitoring.advertise",
		"log_format: xml":                             "expected text or json",
		"settings: {locations: {locl: {}}}":           `no such location; did you mean "local"`,
		"manifests: ['']":                             "manifests.0: a directory is required",
		"settings:\n  log_level: loud":                ":2: settings.log_level",
		"settings: {locations: {a: {values: {}}}}":    "values: unknown field",
		"locations: [{name: Edge, host: {}}]":         "locations.0.name",
		"locations:\n- name: a\n  host:":              ":2: locations.0: give exactly one",
		"locations: [{name: a, host: {}, nomad: {}}]": "give exactly one",

		"locations:\n- {name: a, host: {}}\n- {name: b, aliases: [a], host: {}}":                  `:3: locations.1.aliases.0: "a" already names the location a`,
		"locations: [{name: a, nomad: {address: 'http://127.0.0.1:1', task_driver: x}}]":          "locations.0.nomad.task_driver",
		"locations: [{name: a, kubernetes: {service_type: x}}]":                                   "locations.0.kubernetes.service_type",
		"locations: [{name: a, host: {port_range: x}}]":                                           "locations.0.host.port_range",
		"locations: [{name: a, host: {token_file: t}}]":                                           "address: it is required with token_file",
		"locations: [{name: a, host: {address: '127.0.0.1:1', token_file: t}}]":                   "expected a URL",
		"locations: [{name: a, host: {address: 'http://127.0.0.1:1'}}]":                           "token_file: it is required",
		"locations: [{name: a, host: {address: 'http://edge.example.com:1', token_file: t}}]":     "plain HTTP to edge.example.com:1",
		"locations: [{name: a, host: {address: 'http://127.0.0.1:1', token_file: t, bind: ::1}}]": "belong in the config of `regent host`",
		"locations: [{name: a, host: " + remote + "}, {name: b, host: " + remote + "}]":           "the location a has the same host",
	} {
		_, err := newFlags(t, config).Load()
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "regent.yaml") {
			t.Errorf("%s\ngot  %v\nwant %s", config, err, want)
		}
	}
}

func TestPlainHTTPOffLoopbackRequiresAllowPlainHTTP(t *testing.T) {
	for config, allowed := range map[string]bool{
		"listen: '0.0.0.0:1'":                                   false,
		"listen: '0.0.0.0:1', allow_plain_http: true":           true,
		"listen: '0.0.0.0:1', tls: {cert_file: c, key_file: k}": true,
		"listen: '[::1]:1'":                                     true,
		"listen: 'localhost:1'":                                 true,
	} {
		_, controllerErr := newFlags(t, "api: {"+config+"}").Load()
		_, hostErr := HostFlags{ConfigFile: newFlags(t, "{"+config+"}").ConfigFile, DataDir: "d", TokenFile: "t"}.Load()
		if (controllerErr == nil) != allowed || (hostErr == nil) != allowed {
			t.Errorf("%s: got %v and %v", config, controllerErr, hostErr)
		}
	}
	if _, err := (ControllerFlags{DataDir: "d", Listen: "0.0.0.0:1"}).Load(); err == nil {
		t.Error("--listen got around the rule")
	}
}

func TestAHostNeedsAToken(t *testing.T) {
	if _, err := (HostFlags{DataDir: "d"}).Load(); err == nil || !strings.Contains(err.Error(), "--token-file") {
		t.Errorf("got %v", err)
	}
}

func TestConfigEncodingsAreEquivalent(t *testing.T) {
	clean := string(lo.Must(os.ReadFile("../../configs/standalone.yaml")))
	flags := newFlags(t, clean)
	want := lo.Must(flags.Load())
	utf16 := []byte{0xff, 0xfe}
	for _, c := range []byte(clean) {
		utf16 = append(utf16, c, 0)
	}
	for name, saved := range map[string]string{
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":             "\ufeff" + clean,
		"UTF-16":          string(utf16),
		"empty documents": "---\n# none\n---\n" + clean + "---\n",
		"anchor":          strings.Replace(clean, "bind: ", "bind: &address ", 1),
	} {
		testserver.WriteFile(t, filepath.Dir(flags.ConfigFile), "regent.yaml", saved)
		if got, err := flags.Load(); err != nil || !cmp.Equal(want, got) {
			t.Errorf("%s: %v %s", name, err, cmp.Diff(want, got))
		}
	}
}

func TestTheShippedConfigsAreValid(t *testing.T) {
	for _, path := range []string{"configs/standalone.yaml", "configs/ha/regent.yaml", "packaging/deb/regent.yaml"} {
		if _, err := (ControllerFlags{ConfigFile: "../../" + path, DefaultDataDir: "/state"}).Load(); err != nil {
			t.Error(err)
		}
	}
	for _, path := range []string{"configs/ha/host-edge.yaml", "configs/ha/host-core.yaml", "packaging/deb/host.yaml"} {
		if _, err := (HostFlags{ConfigFile: "../../" + path}).Load(); err != nil {
			t.Error(err)
		}
	}
}
