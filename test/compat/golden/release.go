package golden

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// RecordVariable is the environment variable that names the release whose
// missing golden files are written. An existing file is never overwritten.
const RecordVariable = "REGENT_RECORD_RELEASE"

const releasesDirectory = "testdata/releases"

// Release is a version, such as 0.1.0. Its files are in testdata/releases/VERSION of the package under test.
type Release string

// RecordedRelease returns the value of RecordVariable, which is empty in an ordinary run.
func RecordedRelease() Release { return Release(os.Getenv(RecordVariable)) }

// ListReleases returns the releases that have a file or directory at path. It fails the test if none has.
func ListReleases(t testing.TB, path string) (releases []Release) {
	t.Helper()
	matches, err := fs.Glob(os.DirFS(releasesDirectory), "*/"+path)
	requireNoError(t, err)
	if len(matches) == 0 {
		t.Fatalf("%s/*/%s matches nothing: set %s=VERSION to record it", releasesDirectory, path, RecordVariable)
	}
	for _, match := range matches {
		version, _, _ := strings.Cut(match, "/")
		releases = append(releases, Release(version))
	}
	return releases
}

// Check is Release.Check for every release that has the file.
func Check(t testing.TB, file string, actual any, idKeys ...string) {
	t.Helper()
	RecordedRelease().record(t, file, actual)
	for _, release := range ListReleases(t, file) {
		release.Check(t, file, actual, idKeys...)
	}
}

// Path returns the path of one of the release's files.
func (r Release) Path(elements ...string) string {
	return filepath.Join(releasesDirectory, string(r), filepath.Join(elements...))
}

// Check fails the test if Diff finds a difference between the release's file and actual.
func (r Release) Check(t testing.TB, file string, actual any, idKeys ...string) {
	t.Helper()
	r.record(t, file, actual)
	var expected json.RawMessage
	r.ReadJSON(t, file, &expected)
	if differences := Diff(t, expected, actual, idKeys...); len(differences) > 0 {
		t.Errorf("incompatible with %s:\n%s", r.Path(file), strings.Join(differences, "\n"))
	}
}

// ReadJSON decodes one of the release's files into target.
func (r Release) ReadJSON(t testing.TB, file string, target any) {
	t.Helper()
	data, err := os.ReadFile(r.Path(file))
	requireNoError(t, err)
	requireNoError(t, json.Unmarshal(data, target))
}

// WriteJSON writes value to one of the release's files, indented and with sorted keys.
func (r Release) WriteJSON(t testing.TB, file string, value any) {
	t.Helper()
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetIndent("", " ")
	encoder.SetEscapeHTML(false)
	requireNoError(t, encoder.Encode(Normalize(t, value)))
	requireNoError(t, os.MkdirAll(filepath.Dir(r.Path(file)), 0o755))
	requireNoError(t, os.WriteFile(r.Path(file), data.Bytes(), 0o644))
}

func (r Release) record(t testing.TB, file string, value any) {
	t.Helper()
	if r == "" || r != RecordedRelease() {
		return
	}
	if _, err := os.Stat(r.Path(file)); errors.Is(err, fs.ErrNotExist) {
		r.WriteJSON(t, file, value)
	}
}
