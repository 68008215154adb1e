package manifest_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/source/manifest"
)

func TestIgnoreFileExcludesPaths(t *testing.T) {
	docs := readDocuments(t, map[string]string{
		".regentignore": "\ufeff*.json\r\n\n# a.yaml\n!b.json\ncharts/\n/c.yaml\ngone\n",
		"renovate.json": "{}", "team/package.json": "{}", "team/charts/x.yaml": "{{", "c.yaml": "{", "gone": "-> nowhere",
		"a.yaml": formatInstance("a"), "b.json": formatInstance("b"), "team/c.yaml": formatInstance("c"),
		"team/.regentignore": "-> ../patterns", "patterns": "d.yaml\n!e.json",
		"team/d.yaml": "{", "team/e.json": formatInstance("e"), "other/d.yaml": formatInstance("d"),
	})
	require.Equal(t, "[instance edge/db/a instance edge/db/b instance edge/db/d instance edge/db/c instance edge/db/e]", fmt.Sprint(docs))
}

func TestErrorOfAForeignFileNamesTheIgnoreFile(t *testing.T) {
	for _, content := range []string{`{"extends": ["config:recommended"]}`, "kind: Deployment", "[1]", "{{ .Values }}: [", "text", "# nothing\n"} {
		snapshot := manifest.Scan(createDirectory(t, map[string]string{"a.json": content}), nil, nil)
		require.ErrorContains(t, snapshot.Files[0].Err, "list it in .regentignore", content)
	}
	// Ignoring a manifest with a typo would delete its documents.
	_, err := manifest.Read(createDirectory(t, map[string]string{"a.yaml": formatInstance("a") + "optoins: {}"}))
	require.ErrorContains(t, err, "optoins")
	require.NotContains(t, err.Error(), ".regentignore")
}

func TestUnreadableIgnoreFileIsAnError(t *testing.T) {
	snapshot := manifest.Scan(createDirectory(t, map[string]string{".regentignore": "-> nowhere", "a.yaml": formatInstance("a")}), nil, nil)
	require.ErrorContains(t, snapshot.Err, ".regentignore")
	require.Empty(t, snapshot.Files)
}
