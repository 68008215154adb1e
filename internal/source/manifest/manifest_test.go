package manifest_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/source/manifest"
	"github.com/regent-cp/regent/model"
)

func formatInstance(name string) string {
	return "kind: Instance\nlocation: edge\nfamily: db\nname: " + name + "\n"
}

// createDirectory creates a directory with the files. Content that starts with "-> " creates a symlink.
func createDirectory(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if target, isLink := strings.CutPrefix(content, "-> "); isLink && err == nil {
			err = os.Symlink(target, path)
		} else if err == nil {
			err = os.WriteFile(path, []byte(content), 0o644)
		}
		require.NoError(t, err)
	}
	return dir
}

func readDocuments(t *testing.T, files map[string]string) []manifest.Document {
	t.Helper()
	docs, err := manifest.Read(createDirectory(t, files))
	require.NoError(t, err)
	return docs
}

func TestReadReturnsDocumentsInDependencyOrder(t *testing.T) {
	docs := readDocuments(t, map[string]string{
		"a.yaml": formatInstance("a") + "---\nkind: Tenant\nname: red\n", "deep/er/b.YML": formatInstance("b"), "z.json": `{"kind": "Settings"}`,
		"empty.yaml": "# nothing\n", "deep/loop": "-> ..",
		"..data": "-> ..2026", "..2026/c.yaml": formatInstance("c"), "c.yaml": "-> ..data/c.yaml",
		"current": "-> a-revision", "a-revision/d.yaml": formatInstance("d"),
		"README.md": "{", "a.yaml~": "{", ".a.yaml.swp": "{", ".#a.yaml": "-> me@host", "#a.yaml#": "{", "a.yaml.bak": "{", ".git/x.json": "{",
	})
	const want = "[settings tenant red instance edge/db/a instance edge/db/c instance edge/db/d instance edge/db/b]"
	if got := fmt.Sprint(docs); got != want {
		t.Fatalf("got %s\nwant %s", got, want)
	}
	if !strings.HasSuffix(docs[4].Path, "/current/d.yaml") {
		t.Errorf("a file behind a link is shown as %s", docs[4].Path)
	}
}

func TestReadReportsEveryError(t *testing.T) {
	dir := createDirectory(t, map[string]string{
		"a.yaml": formatInstance("a"), "b.yaml": "\n" + formatInstance("a") + "tenant: default\n", "c.yaml": formatInstance("c") + "optoins: {}\n",
		"d.yaml": formatInstance("d") + "secrets: {k: {from_file: missing}}\n", "gone": "-> nowhere",
		"e.yaml": formatInstance("e") + "secrets: {k: {from_file: binary}}\n", "binary": "\xff\xfe",
	})
	require.NoError(t, syscall.Mkfifo(filepath.Join(dir, "pipe.yaml"), 0o644))
	_, err := manifest.Read(dir, t.TempDir()+"/absent")
	for _, want := range []string{
		"defined twice, in " + dir + "/a.yaml:1 and in " + dir + "/b.yaml:2", `did you mean "options"`, "d.yaml:1: secrets.k",
		"gone is a broken link", "pipe.yaml is not a regular file", "binary is not UTF-8", "absent",
	} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("no %q in:\n%v", want, err)
		}
	}
	if _, err := manifest.Read(t.TempDir()); err == nil {
		t.Error("an empty directory was read without an error")
	}
}

func TestSecretsComeFromFilesBesideTheManifest(t *testing.T) {
	docs := readDocuments(t, map[string]string{
		"team/a.yaml":  formatInstance("a") + "secrets: {line: {from_file: ../keys/line}, pem: {from_file: pem}, notepad: {from_file: notepad}}\n",
		"keys/line":    "hunter2 \n",
		"team/pem":     "one\ntwo\n",
		"team/notepad": "\ufeffhunter2\r\n",
	})
	if got, _ := json.Marshal(docs[0].Object.(*model.Instance).Secrets); string(got) != `{"line":"hunter2 ","notepad":"hunter2","pem":"one\ntwo\n"}` {
		t.Errorf("got %s", got)
	}
}

func TestEveryFileEncodingDecodesToTheSameDocument(t *testing.T) {
	clean := formatInstance("a") + "labels: {x: v, y: v}\nports: {http: 8000}\n"
	utf16Text := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		utf16Text = binary.LittleEndian.AppendUint16(utf16Text, unit)
	}
	want, _ := json.Marshal(readDocuments(t, map[string]string{"a.yaml": clean})[0].Object)
	for name, text := range map[string]string{
		"CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "BOM": "\ufeff" + clean, "UTF-16": string(utf16Text),
		"empty documents": "---\n# one\n---\n" + clean + "---\n", "quoted number": strings.Replace(clean, "8000", `"8000"`, 1),
		"anchors": strings.Replace(clean, "x: v, y: v", "x: &v v, y: *v", 1),
	} {
		docs := readDocuments(t, map[string]string{"a.yaml": text})
		if got, _ := json.Marshal(docs[0].Object); len(docs) != 1 || string(got) != string(want) {
			t.Errorf("%s gives %d documents, first %s", name, len(docs), got)
		}
	}
}

func TestScanReadsOnlyWhatChanged(t *testing.T) {
	files := map[string]string{"a.yaml": formatInstance("a"), "b.yaml": formatInstance("b") + "secrets: {k: {from_file: key}}\n", "key": "one"}
	dir := createDirectory(t, files)
	first := manifest.Scan(dir, nil, nil)
	if elsewhere := manifest.Scan(createDirectory(t, files), nil, nil); elsewhere.Digest != first.Digest {
		t.Error("two copies have different digests")
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "key"), []byte("three"), 0o644))
	second := manifest.Scan(dir, first, func(string) bool { return false })
	if second.Files[0] != first.Files[0] {
		t.Error("an unchanged file was read again")
	}
	if second.Digest == first.Digest || second.Files[1].Documents[0].Object.(*model.Instance).Secrets["k"].Value != "three" {
		t.Error("a change to a secret's file was missed")
	}
}

func BenchmarkRescanOf5000Files(b *testing.B) {
	files := map[string]string{}
	for i := range 5000 {
		files[fmt.Sprintf("team-%d/n%d.yaml", i%50, i)] = formatInstance(fmt.Sprint("n", i))
	}
	dir := createDirectory(b, files)
	snapshot := manifest.Scan(dir, nil, nil)
	for b.Loop() {
		snapshot = manifest.Scan(dir, snapshot, func(path string) bool { return strings.HasSuffix(path, "/n7.yaml") })
	}
}
