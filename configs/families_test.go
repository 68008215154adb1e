package configs

import (
	"encoding/json"
	"testing"

	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/family"
	"github.com/regent-cp/regent/model"
)

func shipped(t *testing.T, name string) *family.Compiled {
	t.Helper()
	var f model.Family
	if err := document.Decode(name, Families()[name], &f); err != nil {
		t.Fatal(err)
	}
	c, err := family.Compile(&f)
	if err != nil || f.Name != name {
		t.Fatalf("%s, named %s: %v", name, f.Name, err)
	}
	return c
}

func TestShippedFamiliesDescribeTheirOptions(t *testing.T) {
	for name := range Families() {
		for option, schema := range shipped(t, name).Family().Options {
			var described struct{ Description string }
			if err := json.Unmarshal(schema, &described); err != nil || described.Description == "" {
				t.Errorf("%s: option %s has no description", name, option)
			}
		}
	}
}

func TestServiceReplacesTheShellOnlyWithALoneProgram(t *testing.T) {
	service := shipped(t, "service")
	for command, prefix := range map[string]string{
		"server": "exec ", "./server --port $PORT >log\n": "exec ",
		"A=1 server": "", "cd /; server": "", "prepare && server": "", "a | b": "", "a\nb": "", "exit 3": "", "exec server": "", ". ./script": "",
	} {
		w, err := service.Render(family.Input{Options: map[string]model.Value{"command": model.StringValue(command)}})
		if err != nil || w.Command[2].String() != prefix+command {
			t.Errorf("%q: got %v, %v", command, w, err)
		}
	}
}

func TestPostgresLetsAHostsOwnPathComeBeforeTheSystems(t *testing.T) {
	const versioned = "/usr/lib/postgresql/15/bin:/usr/pgsql-15/bin"
	for engine, want := range map[model.Engine]string{model.EngineHost: versioned, model.EngineNomad: versioned + ":/usr/local/bin:/usr/bin:/bin"} {
		w, err := shipped(t, "postgres").Render(family.Input{Engine: engine, Secrets: map[string]string{"password": "v1"}})
		if err != nil || w.Env["PATH"].String() != want {
			t.Errorf("%s: got %v, %v", engine, w, err)
		}
	}
}
