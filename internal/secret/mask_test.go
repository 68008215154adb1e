package secret

import (
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

// chunkReader returns text in reads whose sizes cycle through sizes, each plus one.
type chunkReader struct {
	text      string
	sizes     []byte
	readCount int
}

func (r *chunkReader) Read(p []byte) (int, error) {
	if r.text == "" {
		return 0, io.EOF
	}
	if len(r.sizes) > 0 {
		p = p[:min(len(p), int(r.sizes[r.readCount%len(r.sizes)])+1)]
	}
	n := copy(p, r.text)
	r.text, r.readCount = r.text[n:], r.readCount+1
	return n, nil
}

func maskInChunks(t testing.TB, text string, values []string, sizes []byte) string {
	masked, err := io.ReadAll(MaskReader(&chunkReader{text: text, sizes: sizes}, func() []string { return values }))
	if err != nil {
		t.Fatal(err)
	}
	return string(masked)
}

var wrapGap = regexp.MustCompile(fmt.Sprintf(`[\w+/-]{%d}([\r\n][\r\n \t]{0,%d})`, minWrapWidth, maxWrapGap-1))

// maskNaively is the oracle: it compares every encoding at every index.
func maskNaively(text string, values []string) string {
	inGap := make([]bool, len(text))
	for _, match := range wrapGap.FindAllStringSubmatchIndex(text, -1) {
		for i := match[2]; i < match[3]; i++ {
			inGap[i] = true
		}
	}
	masked := make([]bool, len(text))
	for _, unwrap := range []bool{false, true} {
		var input []byte
		var indexes []int
		for i := range len(text) {
			if !unwrap || !inGap[i] {
				input, indexes = append(input, text[i]), append(indexes, i)
			}
		}
		for _, encoding := range listEncodings(values) {
			for start := 0; start+len(encoding) <= len(input); start++ {
				if string(input[start:start+len(encoding)]) == encoding {
					for i := indexes[start]; i <= indexes[start+len(encoding)-1]; i++ {
						masked[i] = true
					}
				}
			}
		}
	}
	var out strings.Builder
	for i := range masked {
		if !masked[i] {
			out.WriteByte(text[i])
		} else if i == 0 || !masked[i-1] {
			out.WriteString(Masked)
		}
	}
	return out.String()
}

func wrapBase64(text string, width int, separator string) string {
	encoded := base64.StdEncoding.EncodeToString([]byte(text))
	var wrapped strings.Builder
	for ; len(encoded) > width; encoded = encoded[width:] {
		wrapped.WriteString(encoded[:width] + separator)
	}
	return wrapped.String() + encoded
}

// FuzzMask separates its values with NUL. In the log, the bytes 1, 2 and 3 stand for
// the first value, its wrapped base64 and a full line of base64.
func FuzzMask(f *testing.F) {
	f.Add("token=abc&x=abc", "abc", []byte{0})
	f.Add("ushers and his", "he\x00she\x00his\x00hers", []byte{1, 0})
	f.Add("aaaaaaabaaaa", "aaab\x00aa\x00aaaaaaaa", []byte{2})
	f.Add("log: second line\nlog: }\n\x01", "{first line\r\nsecond line\n}", []byte{})
	f.Add("a \x02 b \x01", `p@ss word/"+&???>>> and some more`, []byte{6, 70})
	f.Add("\x03ab\r\n  cd\x03a\n\nbcd a\nbcd", "abcd\x00b\r\n", []byte{0})
	f.Add("\x03a"+strings.Repeat("\n", maxWrapGap+1)+"b", "ab\x00a\nb", []byte{3})
	f.Add("log \x03ab\n cd \x03a\r\nbcd x\x03\n\tabcd", "abcd\x00\tab", []byte{200})
	f.Add("no secret here\n", "\x00hunter2", []byte{4})
	f.Fuzz(func(t *testing.T, text, joinedValues string, sizes []byte) {
		if len(text) > 200 || len(joinedValues) > 200 {
			return // The oracle is cubic.
		}
		values := strings.Split(joinedValues, "\x00")
		text = strings.NewReplacer(
			"\x01", values[0], "\x02", wrapBase64(strings.Repeat("u", 40)+values[0], 64, "\n"), "\x03", strings.Repeat("A", minWrapWidth-1),
		).Replace(text)
		masker := NewMasker(values)
		masked := masker.Mask(text)
		if expected := maskNaively(text, values); masked != expected {
			t.Fatalf("got %q, expected %q", masked, expected)
		}
		if again := masker.Mask(text); again != masked {
			t.Fatalf("got %q, then %q", masked, again)
		}
		if chunked := maskInChunks(t, text, values, sizes); chunked != masked {
			t.Fatalf("got %q in chunks, and %q at once", chunked, masked)
		}
		hasSecret := wrapGap.MatchString(text)
		for _, encoding := range listEncodings(values) {
			hasSecret = hasSecret || strings.Contains(text, encoding)
			for plain := range strings.SplitSeq(masked, Masked) {
				if strings.Contains(plain, encoding) {
					t.Fatalf("%q shows %q", masked, encoding)
				}
			}
		}
		if !hasSecret && masked != text {
			t.Fatalf("%q has no secret, and became %q", text, masked)
		}
	})
}

func TestWrappedBase64IsMasked(t *testing.T) {
	value := generateText(200)
	for _, width := range []int{60, 64, 76} {
		for _, separator := range []string{"\n", "\r\n", "\n    "} {
			for prefixLength := range 60 {
				text := wrapBase64(strings.Repeat("u", prefixLength)+value, width, separator)
				before, after, found := strings.Cut(maskInChunks(t, text, []string{value}, []byte{0}), Masked)
				// One character at each end holds bits of the neighbours, and padding follows.
				before, after = strings.ReplaceAll(before, separator, ""), strings.ReplaceAll(after, separator, "")
				if !found || len(before) != base64.RawStdEncoding.EncodedLen(prefixLength) || len(after) > 3 {
					t.Fatalf("%q is masked as %q and %q", text, before, after)
				}
			}
		}
	}
}

func TestValueSetWithinAPartialMatchIsMasked(t *testing.T) {
	source := &chunkReader{text: "a hunter2 b", sizes: []byte{5}}
	masked, err := io.ReadAll(MaskReader(source, func() []string {
		return []string{"hunted", "hunter2"}[:min(source.readCount, 2)]
	}))
	if string(masked) != "a [secret] b" || err != nil {
		t.Errorf("got %q, %v", masked, err)
	}
}

func TestStatesAreBuiltOnlyWhenReached(t *testing.T) {
	masker := NewMasker([]string{generateText(16 << 10)})
	masker.Mask(strings.Repeat("GET /health 200\n", 1000))
	if count := len(masker.automaton.states); count > 100 {
		t.Errorf("a log without the secret built %d states", count)
	}
}

// generateText returns the same base64 characters for the same length.
func generateText(length int) string {
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It never fails.
	return base64.StdEncoding.EncodeToString(data)[:length]
}

func generateSecrets() map[string][]string {
	text := generateText(16 << 10)
	var lines, parts, nested []string
	for i := range 1700 {
		lines = append(lines, text[i*8:][:8])
	}
	for i := range 32 {
		parts, nested = append(parts, text[i*512:][:512]), append(nested, strings.Repeat("a", 1+i*30))
	}
	return map[string][]string{
		"short": {text[:26]}, "16KiB": {text}, "1700 lines": {strings.Join(lines, "\n")}, "32 secrets": parts,
		"repetitive": {strings.Repeat("a", 16<<10-1) + "b"}, "nested": nested,
	}
}

func BenchmarkMaskReader(b *testing.B) {
	logs := map[string]string{
		"ordinary":   strings.Repeat("2027-01-09T10:00:00Z INFO GET /v1/items/4711 status=200 took=3ms\n", 1<<14),
		"repetitive": strings.Repeat("a", 1<<20),
	}
	for secretName, values := range generateSecrets() {
		for logName, text := range logs {
			for readName, sizes := range map[string][]byte{"large reads": nil, "1-byte reads": {0}} {
				b.Run(secretName+"/"+logName+"/"+readName, func(b *testing.B) {
					b.SetBytes(int64(len(text)))
					for b.Loop() {
						maskInChunks(b, text, values, sizes)
					}
				})
			}
		}
	}
}

func BenchmarkNewMasker(b *testing.B) {
	for name, values := range generateSecrets() {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				NewMasker(values).Mask("FATAL: the configuration file has errors\n")
			}
		})
	}
}
