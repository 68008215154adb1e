package output

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/mattn/go-runewidth"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func renderTable(t *Table) string {
	var b strings.Builder
	t.Print(&Printer{w: &b})
	return b.String()
}

func encodeJSON(v any) ([]byte, error) {
	var b bytes.Buffer
	err := (&Printer{Format: FormatJSON, w: &b}).Encode(v)
	return b.Bytes(), err
}

func TestCellsAndJSONEscapeEveryControlCharacter(t *testing.T) {
	texts := rapid.OneOf(rapid.String(), rapid.StringOf(rapid.RuneFrom([]rune("a \n\r\t\x1b\x7f\u009b\u202e"))), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
	rapid.Check(t, func(t *rapid.T) {
		text := texts.Draw(t, "text")
		tbl := NewTable("A", "B")
		tbl.AddRow(text, "end")
		lines := strings.Split(strings.TrimSuffix(renderTable(tbl), "\n"), "\n")
		if len(lines) != 2 || strings.ContainsFunc(lines[1], unicode.IsControl) || strings.Contains(lines[1], "\u202e") {
			t.Fatalf("the table is %q", lines)
		}
		if runewidth.StringWidth(lines[0])-len("B") != runewidth.StringWidth(lines[1])-len("end") {
			t.Fatalf("the columns do not line up: %q", lines)
		}

		data, err := encodeJSON(text)
		var back string
		if err != nil || json.Unmarshal(data, &back) != nil || back != string([]rune(text)) {
			t.Fatalf("the JSON %q reads back as %q, %v", data, back, err)
		}
		if strings.ContainsFunc(strings.TrimSuffix(string(data), "\n"), unicode.IsControl) {
			t.Fatalf("the JSON is %q", data)
		}
	})
}

func TestLongOutputIsComplete(t *testing.T) {
	cells := slices.Repeat([]string{"検索\u009b"}, BufferSize)
	tbl := NewTable("A")
	for _, cell := range cells {
		tbl.AddRow(cell)
	}
	if got := renderTable(tbl); got != "A\n"+strings.Repeat(`検索\u009b`+"\n", len(cells)) {
		t.Errorf("the table has %d bytes", len(got))
	}
	want := "[" + strings.Repeat("\n  "+`"検索\u009b",`, len(cells))
	if got, err := encodeJSON(cells); err != nil || string(got) != strings.TrimSuffix(want, ",")+"\n]\n" {
		t.Errorf("the JSON has %d bytes, %v", len(got), err)
	}
}

func TestWideCharactersTakeTwoColumns(t *testing.T) {
	tbl := NewTable("NAME", "ROLE")
	tbl.AddRow("検索🔑", "editor")
	tbl.AddRow("cafe\u0301", "viewer")
	if got, want := renderTable(tbl), "NAME    ROLE\n検索🔑  editor\ncafe\u0301    viewer\n"; got != want {
		t.Errorf("the table is:\n%s", got)
	}
}

func TestEmojiSequenceTakesTwoColumns(t *testing.T) {
	const technologist = "\U0001F469\u200d\U0001F4BB"
	tbl := NewTable("NAME", "ROLE")
	tbl.AddRow(technologist, "editor")
	require.Equal(t, "NAME  ROLE\n"+technologist+"    editor\n", renderTable(tbl))
}

func TestProgressLineIsTruncatedToTheTerminalWidth(t *testing.T) {
	var b strings.Builder
	(&Printer{w: &b, hasColor: true}).PrintProgress(strings.Repeat("検", 50))
	require.Equal(t, "\x1b[2m"+strings.Repeat("検", 39)+"…\x1b[0m", b.String())
}
