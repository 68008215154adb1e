package compat

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/family"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/compat/golden"
	"github.com/regent-cp/regent/test/harness"
)

// optionSets holds the options that each family is rendered with, besides its
// defaults. Add a set under a new name: changing one changes its hash.
var optionSets = map[string]map[string]string{
	"clickhouse": {"custom": `{"memory_mb": 777, "max_concurrent_queries": 7, "cpu": 0.35, "disk_mb": 300, "image": "example/clickhouse:1"}`},
	"hello":      {"custom": `{"message": "<é> & \"${x}\" \u2028 😀", "replicas": 3, "image": "example/regent:1"}`},
	"jupyter":    {"custom": `{"memory_mb": 333, "cpu": 1.1, "disk_mb": 65, "image": "example/jupyter:1"}`},
	"postgres":   {"custom": `{"version": 17, "database": "shop", "memory_mb": 1001, "max_connections": 37, "cpu": 2.5, "disk_mb": 999}`},
	"redis":      {"custom": `{"memory_mb": 17, "policy": "allkeys-lru", "fsync": "no", "cpu": 0.05, "disk_mb": 64}`},
	"service": {
		"defaults": `{"command": "./server --flag"}`,
		"custom":   `{"command": "cd $HOME\nexec ./server", "env": {"B": "two\nlines", "A": ""}, "check": "/health", "replicas": 2}`,
		"no-check": `{"command": "sleep 1", "check": "none"}`,
	},
}

// A store keeps the families of the release that seeded it, and a changed hash restarts their instances.
func TestWorkloadHashesAreUnchanged(t *testing.T) {
	if release := golden.RecordedRelease(); release != "" {
		if _, err := os.Stat(release.Path("families")); os.IsNotExist(err) {
			require.NoError(t, os.CopyFS(release.Path("families"), os.DirFS(filepath.Join(harness.Checkout(t), "configs", "families"))))
		}
	}
	for _, release := range golden.ListReleases(t, "families") {
		files, err := fs.Glob(os.DirFS(release.Path("families")), "*.yaml")
		require.NoError(t, err)
		hashes := map[string]map[string]string{}
		for _, file := range files {
			hashes[file] = computeHashes(t, release.Path("families", file))
		}
		release.Check(t, "hashes.json", hashes)
	}
}

// computeHashes returns the workload hashes of the family at path, by engine and option set.
func computeHashes(t *testing.T, path string) map[string]string {
	source, err := os.ReadFile(path)
	require.NoError(t, err)
	var definition model.Family
	require.NoError(t, document.Decode(path, source, &definition))
	compiled, err := family.Compile(&definition)
	require.NoError(t, err)

	secretVersions, pinnedPorts := map[string]string{}, map[string]int{}
	for name := range definition.Secrets {
		secretVersions[name] = "version-1"
	}
	if definition.Workload.EnvSecrets {
		secretVersions["API_KEY"] = "version-2"
	}
	for i, name := range slices.Sorted(maps.Keys(definition.Workload.Ports)) {
		pinnedPorts[name] = 31000 + 100*i
	}
	sets := map[string]string{"defaults": "{}"}
	maps.Copy(sets, optionSets[definition.Name])

	hashes := map[string]string{}
	for _, engine := range []model.Engine{model.EngineHost, model.EngineNomad, model.EngineKubernetes} {
		for setName, options := range sets {
			input := family.Input{
				Ref:    model.Ref{Tenant: "search", Location: "edge", Family: definition.Name, Name: "one"},
				Engine: engine, Options: decodeJSON[map[string]model.Value](t, options), Secrets: secretVersions,
			}
			if setName == "custom" {
				input.Ports = pinnedPorts
			}
			workload, err := compiled.Render(input)
			if err != nil {
				t.Fatalf("render %s on %s with options %s: %v", path, engine, options, err)
			}
			hashes[string(engine)+" "+setName] = workload.Hash()
		}
	}
	return hashes
}
