// Package configs holds the files that ship with Regent.
package configs

import (
	"embed"
	"io/fs"
	"strings"
)

//go:embed families/*.yaml
var files embed.FS

// Families gives the YAML of each shipped family, by its name.
func Families() map[string][]byte {
	entries, _ := fs.ReadDir(files, "families") // Embedded files are always there.
	families := make(map[string][]byte, len(entries))
	for _, entry := range entries {
		families[strings.TrimSuffix(entry.Name(), ".yaml")], _ = files.ReadFile("families/" + entry.Name())
	}
	return families
}
