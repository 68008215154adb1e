package store

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
)

// CompressEntry returns the stored form of an entry's bytes.
func CompressEntry(plain []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(plain)), s2.EncodeSnappy(nil, plain)...)
}

func isSameRecords(a, b []keyValue) bool {
	return slices.EqualFunc(a, b, func(a, b keyValue) bool { return a.key == b.key && isSameValue(a.storedValue, b.storedValue) })
}

func TestJournalEntriesRoundTripAndCorruptionIsDetected(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	random := func(n int) []byte {
		data := make([]byte, n)
		for i := range data {
			data[i] = byte(r.Uint32())
		}
		return data
	}
	someEntries := func() (entries []keyValue) {
		for range r.IntN(5) {
			e := keyValue{key: string(random(r.IntN(200)))}
			if r.IntN(3) > 0 {
				e.storedValue = &storedValue{value: random(1 + r.IntN(200))}
			}
			entries = append(entries, e)
		}
		return entries
	}
	for range 2000 {
		want := journalEntry{head{Format: Format, Revision: r.Uint64()}.newChild(), someEntries(), someEntries()}
		isWanted := func(got journalEntry) bool {
			return got.head == want.head && isSameRecords(got.changes, want.changes) && isSameRecords(got.rewritten, want.rewritten)
		}
		stored := want.encode()
		if got, err := parseJournalEntry(stored); err != nil || !isWanted(got) {
			t.Fatalf("%+v came back as %+v: %v", want, got, err)
		}

		if _, err := parseJournalEntry(stored[:r.IntN(len(stored))]); err == nil {
			t.Fatalf("a truncated journal entry was accepted: %q", stored)
		}
		flipped := bytes.Clone(stored)
		flipped[r.IntN(len(flipped))] ^= 1 << r.IntN(8)
		if got, err := parseJournalEntry(flipped); err == nil && !isWanted(got) {
			t.Fatalf("a flipped bit made %+v of %+v", got, want)
		}

		plain, _ := decompressEntry(stored)
		if _, err := parseJournalEntry(CompressEntry(plain[:len(plain)-1])); err == nil {
			t.Fatalf("a journal entry that ends inside a field was accepted: %q", plain)
		}
		copy(plain[r.IntN(len(plain)):], random(4))
		_, _ = parseJournalEntry(CompressEntry(plain))
	}
}
