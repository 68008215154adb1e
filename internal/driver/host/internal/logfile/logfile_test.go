//go:build linux

package logfile

import (
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
)

func readTail(t *testing.T, l *File, lines int) string {
	f, err := os.Open(l.path)
	require.NoError(t, err)
	defer f.Close()
	start, end, err := l.findTail(f, lines)
	require.NoError(t, err)
	var b strings.Builder
	require.NoError(t, l.copyRange(t.Context(), &b, f, start, end, false))
	return b.String()
}

func TestTailReturnsLastLinesOfRandomLogs(t *testing.T) {
	t.Parallel()
	random, dir := rand.New(rand.NewPCG(3, 4)), t.TempDir()
	for range 100 {
		var lines []string
		for range random.IntN(8) {
			lines = append(lines, strings.Repeat("x", []int{0, 1, chunkBytes - 2, chunkBytes - 1, chunkBytes, 70}[random.IntN(6)])+"\n")
		}
		if random.IntN(2) == 0 {
			lines = append(lines, "unfinished")
		}
		l := &File{path: testserver.WriteFile(t, dir, "log", strings.Join(lines, ""))}
		n, want := random.IntN(10)-1, lines
		if n >= 0 {
			want = lines[max(len(lines)-n, 0):]
		}
		if got := readTail(t, l, n); got != strings.Join(want, "") {
			t.Fatalf("the last %d of %d lines: %d bytes, want %d", n, len(lines), len(got), len(strings.Join(want, "")))
		}
	}
}

func TestReadLastLinesReturnsWholeLines(t *testing.T) {
	l := &File{path: testserver.WriteFile(t, t.TempDir(), "log", strings.Repeat("x", excerptBytes)+"\nlast\n")}
	if got := l.ReadLastLines(); got != "last\n" {
		t.Errorf("got %q", got)
	}
}

func TestReadPositionSurvivesTrim(t *testing.T) {
	t.Parallel()
	l := &File{path: testserver.WriteFile(t, t.TempDir(), "log", strings.Repeat("old line\n", MaxBytes/8)+"next\n")}
	f, err := os.Open(l.path)
	require.NoError(t, err)
	defer f.Close()
	position, _, err := l.findTail(f, 1)
	require.NoError(t, err)
	require.NoError(t, l.truncateHead())
	if text, _, err := l.readChunk(f, make([]byte, 100), position, noEnd); string(text) != "next\n" {
		t.Errorf("read %q, %v", text, err)
	}
}

func TestTailOmitsLinesWrittenAfterTheRequest(t *testing.T) {
	t.Parallel()
	for _, expected := range []string{"2\n3\n4\n", "2\n3\nunfinished"} {
		l := &File{path: testserver.WriteFile(t, t.TempDir(), "log", "1\n"+expected)}
		f, err := os.OpenFile(l.path, os.O_RDWR|os.O_APPEND, 0)
		require.NoError(t, err)
		defer f.Close()
		start, end, err := l.findTail(f, 3)
		require.NoError(t, err)
		_, err = f.WriteString(strings.Repeat("later\n", 100))
		require.NoError(t, err)
		var actual strings.Builder
		require.NoError(t, l.copyRange(t.Context(), &actual, f, start, end, false))
		require.Equal(t, expected, actual.String())
	}
}
