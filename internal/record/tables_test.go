package record

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

func TestTablesListsEveryTableOnce(t *testing.T) {
	files, err := filepath.Glob("*.go")
	if err != nil {
		t.Fatal(err)
	}
	declaration, declared := regexp.MustCompile(`store\.Table\[\S+\] += "(.*)"`), 0
	for _, file := range files {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, found := range declaration.FindAllSubmatch(source, -1) {
			prefix, matches := string(found[1]), 0
			for _, table := range Tables() {
				if _, ok := table.Match(prefix); ok {
					matches++
				}
			}
			if declared++; matches != 1 {
				t.Errorf("%d of Tables match the prefix %q", matches, prefix)
			}
		}
	}
	if declared != len(Tables()) {
		t.Errorf("%d tables are declared, and %d listed", declared, len(Tables()))
	}
}
