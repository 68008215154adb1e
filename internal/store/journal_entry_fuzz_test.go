package store

import (
	"bytes"
	"errors"
	runtimemetrics "runtime/metrics"
	"strings"
	"testing"
)

// FuzzMarker is in the seeds wherever stored content can be, and must be in no error.
const FuzzMarker = "s3cr3t"

// MeasureAllocation returns the bytes that the whole process allocates while fn runs.
func MeasureAllocation(fn func()) uint64 {
	sample := []runtimemetrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	runtimemetrics.Read(sample)
	before := sample[0].Value.Uint64()
	fn()
	runtimemetrics.Read(sample)
	return sample[0].Value.Uint64() - before
}

// FuzzJournalEntry parses data as a stored entry and, to get past the checksum, as the uncompressed content of one.
func FuzzJournalEntry(f *testing.F) {
	h := head{Format: Format, Cluster: FuzzMarker, Commit: "b", Parent: "a", Journal: journalRange{Compaction: compaction{From: 1, Next: FuzzMarker}}}
	record := keyValue{"notes/" + FuzzMarker, &storedValue{value: []byte(`"` + FuzzMarker + `"`)}}
	for _, s := range []journalEntry{
		{head: h},
		{h, []keyValue{record, {key: "notes/deleted"}}, []keyValue{record}},
		{head: head{Format: Format + 1, Cluster: FuzzMarker}},
	} {
		plain, _ := decompressEntry(s.encode())
		f.Add(s.encode())
		f.Add(plain)
	}
	f.Add([]byte("\x00\x00\x00\x00\xff\xff\xff\xff\x0f")) // The block declares 4 GiB.
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\x7f\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		checkJournalEntry(t, data)
		checkJournalEntry(t, CompressEntry(data))
	})
}

func checkJournalEntry(t *testing.T, stored []byte) {
	var parsed journalEntry
	var err error
	allocated := MeasureAllocation(func() { parsed, err = parseJournalEntry(stored) })
	plain, _ := decompressEntry(stored)
	// A field of one byte costs a slice header, several times over while the list grows. The constant
	// covers the decompression buffer, and the runtime's delay in counting small allocations.
	if limit := uint64(4<<20 + 200*len(plain)); allocated > limit {
		t.Fatalf("parsing %d bytes allocated %d, above %d", len(stored), allocated, limit)
	}
	if err != nil {
		if strings.Contains(err.Error(), FuzzMarker) || !errors.Is(err, errCorruptEntry) && !errors.Is(err, ErrNewerFormat) {
			t.Fatalf("unexpected error: %v", err)
		}
		return
	}
	encoded := parsed.encode()
	again, err := parseJournalEntry(encoded)
	if err != nil && len(plain) > maxEntryBytes/8 {
		return // Escaping can take a head that no commit wrote past maxEntryBytes.
	}
	if err != nil || again.head != parsed.head || !isSameRecords(again.changes, parsed.changes) || !isSameRecords(again.rewritten, parsed.rewritten) {
		t.Fatalf("%+v was encoded and parsed as %+v: %v", parsed, again, err)
	}
	if !bytes.Equal(again.encode(), encoded) {
		t.Fatal("the encoding is not stable")
	}
}
