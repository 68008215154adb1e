package secret

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Masked replaces a secret in text.
const Masked = "[secret]"

const (
	// minPartLength keeps the braces of a secret that spans lines, and the base64
	// of a very short one, from being masked wherever they appear.
	minPartLength = 8
	// A line break after minWrapWidth base64 characters may be inside a secret,
	// as may the indentation that follows, up to maxWrapGap bytes in all.
	// Encoders wrap at 60, 64 or 76 columns. Any other line break ends a match,
	// so that the end of an ordinary line is not held back from a stream.
	minWrapWidth = 60
	maxWrapGap   = 32
)

// Masker masks a fixed set of values, in time that is linear in the text.
// It is not safe for concurrent use.
type Masker struct{ automaton *automaton }

// NewMasker prepares to mask values, plain or encoded.
func NewMasker(values []string) Masker { return Masker{newAutomaton(listEncodings(values))} }

// Mask replaces each run of bytes that belong to a value with Masked.
func (m Masker) Mask(text string) string {
	s := maskStream{automaton: m.automaton}
	s.write([]byte(text))
	s.flush(len(text))
	return s.out.String()
}

// MaskReader masks a stream, however its reads divide a secret. It asks for
// the values after each read, so one that is set meanwhile is masked too.
func MaskReader(r io.Reader, getValues func() []string) io.Reader {
	return &maskReader{automaton: newAutomaton(nil), source: r, getValues: getValues, chunk: make([]byte, 8<<10)}
}

type maskReader struct {
	maskStream
	source    io.Reader
	getValues func() []string
	values    []string
	chunk     []byte
	err       error
}

func (r *maskReader) Read(p []byte) (int, error) {
	for r.out.Len() == 0 {
		if r.err != nil {
			return 0, r.err
		}
		var n int
		n, r.err = r.source.Read(r.chunk)
		if values := r.getValues(); !slices.Equal(values, r.values) {
			r.values = slices.Clone(values)
			r.setAutomaton(newAutomaton(listEncodings(values)))
		}
		r.write(r.chunk[:n])
		// After any other error, what is held back may be half a secret.
		if errors.Is(r.err, io.EOF) {
			r.flush(len(r.held))
		} else {
			r.flush(r.findPartialMatch())
		}
	}
	return r.out.Read(p)
}

// maskStream matches its input twice: as it is, and unwrapped, which is without
// the line breaks of wrapped base64.
type maskStream struct {
	automaton *automaton
	out       bytes.Buffer
	// held is the input that is not in out yet. matchLengths has, for each of its
	// bytes, the length of the longest match that starts there.
	held         []byte
	matchLengths []int32
	// maskedCount counts the leading bytes of held that a flushed match covers.
	maskedCount int
	// masking is true if the last byte to be flushed was masked.
	masking bool

	plainState, unwrappedState int32
	// unwrappedCount counts the bytes of unwrapped input. gaps has its value at
	// each byte of held that was left out.
	unwrappedCount int
	gaps           []int
	// base64Width and gapWidth count the base64 characters, or else the bytes
	// left out, that end the input.
	base64Width, gapWidth int
}

// setAutomaton matches held again with a, and keeps the matches found so far.
func (s *maskStream) setAutomaton(a *automaton) {
	s.automaton, s.plainState, s.unwrappedState = a, rootState, rootState
	if len(s.held) > 0 {
		s.gaps, s.base64Width = nil, minWrapWidth // The start of the line may have been flushed.
		s.scan(0)
	}
}

func (s *maskStream) write(data []byte) {
	s.held = append(s.held, data...)
	s.matchLengths = append(s.matchLengths, make([]int32, len(data))...)
	s.scan(len(s.held) - len(data))
}

// scan records the matches that end in held[start:].
func (s *maskStream) scan(start int) {
	a := s.automaton
	for i := start; i < len(s.held); i++ {
		if s.plainState == rootState && s.unwrappedState == rootState && s.gapWidth == 0 {
			count := a.skipNonMatching(s.held[i:])
			s.trackSkipped(s.held[i : i+count])
			i += count
		}
		c, previous := s.held[i], s.plainState
		s.plainState = a.step(previous, c)
		if length := int(a.states[s.plainState].matchLength); length > 0 {
			s.addMatch(i+1-length, i+1)
		}
		if s.trackWrapping(c) {
			s.gaps = append(s.gaps, s.unwrappedCount)
			continue
		}
		s.unwrappedCount++
		if s.unwrappedState == previous {
			s.unwrappedState = s.plainState
		} else {
			s.unwrappedState = a.step(s.unwrappedState, c)
		}
		if length := a.states[s.unwrappedState].matchLength; length > 0 {
			s.addMatch(s.findUnwrappedSuffix(i+1, length), i+1)
		}
	}
}

func (s *maskStream) addMatch(start, end int) {
	s.matchLengths[start] = max(s.matchLengths[start], int32(end-start))
}

var isBase64 = func() (set [256]bool) {
	for _, c := range "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_" {
		set[c] = true
	}
	return set
}()

// trackWrapping reports whether c, the next byte, is left out of the unwrapped input.
func (s *maskStream) trackWrapping(c byte) bool {
	if isBase64[c] {
		s.base64Width, s.gapWidth = s.base64Width+1, 0
		return false
	}
	isBreak := c == '\r' || c == '\n'
	if isBreak && s.base64Width >= minWrapWidth || (isBreak || c == ' ' || c == '\t') && 0 < s.gapWidth && s.gapWidth < maxWrapGap {
		s.gapWidth++
	} else {
		s.gapWidth = 0
	}
	s.base64Width = 0
	return s.gapWidth > 0
}

// trackSkipped has the effect of trackWrapping on text that has no line break and continues no gap.
func (s *maskStream) trackSkipped(text []byte) {
	s.unwrappedCount += len(text)
	for i, c := range slices.Backward(text) {
		if !isBase64[c] {
			s.base64Width = len(text) - 1 - i
			return
		}
	}
	s.base64Width += len(text)
}

// findUnwrappedSuffix returns the index of the last length unwrapped bytes in
// held[:end], which is all that has been scanned.
func (s *maskStream) findUnwrappedSuffix(end int, length int32) int {
	earlierGapCount, _ := slices.BinarySearch(s.gaps, s.unwrappedCount-int(length)+1)
	return end - int(length) - (len(s.gaps) - earlierGapCount)
}

// findPartialMatch returns the first index in held at which later input could complete a match.
func (s *maskStream) findPartialMatch() int {
	a, end := s.automaton, len(s.held)
	s.plainState, s.unwrappedState = a.skipLeaves(s.plainState), a.skipLeaves(s.unwrappedState)
	return min(end-int(a.states[s.plainState].depth), s.findUnwrappedSuffix(end, a.states[s.unwrappedState].depth))
}

// flush moves held[:end] to out.
func (s *maskStream) flush(end int) {
	plainStart, maskedEnd := 0, s.maskedCount
	for i, length := range s.matchLengths[:end] {
		if length == 0 && i > maskedEnd {
			continue // The previous byte was not masked either.
		}
		maskedEnd = max(maskedEnd, i+int(length))
		masked := i < maskedEnd
		if masked && !s.masking {
			s.out.Write(s.held[plainStart:i])
			s.out.WriteString(Masked)
		}
		if s.masking = masked; masked {
			plainStart = i + 1
		}
	}
	s.out.Write(s.held[plainStart:end])
	s.maskedCount = max(0, maskedEnd-end)
	s.held, s.matchLengths = dropPrefix(s.held, end), dropPrefix(s.matchLengths, end)
	flushedGapCount, _ := slices.BinarySearch(s.gaps, s.unwrappedCount-len(s.held))
	s.gaps = dropPrefix(s.gaps, flushedGapCount)
}

// dropPrefix reuses the slice's array when that copies no more than count elements.
func dropPrefix[E any](s []E, count int) []E {
	if len(s) > 2*count {
		return s[count:]
	}
	return append(s[:0], s[count:]...)
}

// listEncodings returns the values and their common encodings, sorted and without duplicates.
func listEncodings(values []string) (all []string) {
	for _, value := range values {
		if value == "" {
			continue
		}
		asJSON, _ := json.Marshal(value) // A string always encodes.
		all = append(all, value, url.QueryEscape(value), url.PathEscape(value), trimQuotes(string(asJSON)), trimQuotes(strconv.Quote(value)))
		// A log's tail, or a prefix on each line, would show a value line by line.
		for _, part := range slices.AppendSeq(listBase64Fragments(value), strings.Lines(value)) {
			if part = strings.TrimSpace(part); len(part) >= minPartLength {
				all = append(all, part)
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func trimQuotes(s string) string { return s[1 : len(s)-1] }

// listBase64Fragments returns the characters that depend on value alone, at each of the three
// offsets that it can have within longer text, such as user:password.
func listBase64Fragments(value string) (all []string) {
	for offset := range 3 {
		data := append(make([]byte, offset), value...)
		for _, alphabet := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
			all = append(all, alphabet.EncodeToString(data)[(offset*8+5)/6:len(data)*8/6])
		}
	}
	return all
}
