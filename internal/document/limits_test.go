package document

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/regent-cp/regent/model"
)

func measureAllocation(run func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestRequestAllocationIsBounded(t *testing.T) {
	const maxAllocation = 128 << 20
	for _, pattern := range [][3]string{
		{"[", "0,", "0]"}, {"a: [", "0,", "0]"}, {"{", "a,", "a}"}, {"[", "a: b,", "]"}, {"[", "?,", "]"}, {"[", `""`, "]"},
		{"", "-\n", ""}, {"", "?\n", ""}, {"", "#\n\n", "a"}, {"", "- a #\n", ""}, {"", "---\n", ""}, {"[&a a,", "*a,", "]"},
	} {
		repeat := func(count int) []byte { return []byte(pattern[0] + strings.Repeat(pattern[1], count) + pattern[2]) }
		var err error
		tooLarge := repeat(1 << 20 / len(pattern[1]))
		if size := measureAllocation(func() { err = DecodeRequest(tooLarge, new(model.Value)) }); model.CodeOf(err) != model.CodeTooLarge || size > 20<<20 {
			t.Errorf("1 MiB of %q: allocated %d bytes and returned %v", pattern, size, err)
		}
		largest := repeat(MaxRequestTokens/countIndicators([]byte(pattern[1])) - 8)
		if size := measureAllocation(func() { err = DecodeRequest(largest, new(model.Value)) }); model.CodeOf(err) == model.CodeTooLarge || size > maxAllocation {
			t.Errorf("%d bytes of %q: allocated %d bytes and returned %v", len(largest), pattern, size, err)
		}
	}
}

func TestFilesHaveNoTokenLimit(t *testing.T) {
	for _, prefix := range []string{"[", "# YAML\n["} {
		if err := Decode("", []byte(prefix+strings.Repeat("0,", MaxRequestTokens)+"0]"), new(model.Value)); err != nil {
			t.Errorf("prefix %q: %v", prefix, err)
		}
	}
}

func TestTagDirectivesAreRefused(t *testing.T) {
	text := "%TAG !a! " + strings.Repeat("x", 10_000) + "\n---\n[" + strings.Repeat("!a!b c,", 1000) + "]"
	for _, input := range []string{text, "# comment\r" + text, "\ufeff" + text, encodeUTF16(binary.BigEndian, text)} {
		if err := Decode("", []byte(input), new(model.Value)); err == nil || !strings.Contains(err.Error(), "%TAG directives") {
			t.Errorf("%.20q: got %v", input, err)
		}
	}
	if err := Decode("", []byte("a: |\n  %TAG b c\n"), new(model.Value)); err != nil {
		t.Errorf("%%TAG inside a scalar: %v", err)
	}
}

func TestAliasExpansionIsProportionalToTheInput(t *testing.T) {
	small := "[&a0 [x,x,x,x]"
	for i := range 6 {
		small += fmt.Sprintf(",&a%d [*a%d,*a%[2]d,*a%[2]d,*a%[2]d]", i+1, i)
	}
	large := "[&a " + strings.Repeat("x", 500_000) + strings.Repeat(",*a", 10)
	for _, input := range []string{small + "]", large + "]"} {
		if err := DecodeRequest([]byte(input), new(model.Value)); err == nil || !strings.Contains(err.Error(), "aliases make the document too large") {
			t.Errorf("%d bytes: got %v", len(input), err)
		}
	}
}
