package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"

	"github.com/klauspost/compress/s2"
)

const (
	// maxLengthPrefixBytes is the maximum size of the length prefixes of one key and its value.
	maxLengthPrefixBytes = 5
	// maxEntryBytes is above the size of any entry before compression.
	maxEntryBytes = 3 * MaxBytes
)

var errCorruptEntry = errors.New("a journal entry is corrupt")

// journalEntry is one commit in the journal.
type journalEntry struct {
	head    head
	changes []keyValue
	// rewritten has the unchanged records that a compaction stores again.
	rewritten []keyValue
}

// encode returns a CRC-32 followed by a Snappy block. The block has the number of changes, then length-prefixed
// fields: the head, and every key and its value. A deletion has an empty value, which is never valid JSON.
func (s journalEntry) encode() []byte {
	h := s.head.encode()
	data := make([]byte, 0, maxLengthPrefixBytes+len(h)+sumSizes(s.changes)+sumSizes(s.rewritten))
	data = appendField(binary.AppendUvarint(data, uint64(len(s.changes))), h)
	for _, e := range slices.Concat(s.changes, s.rewritten) {
		data = appendField(appendField(data, e.key), e.bytes())
	}
	out := make([]byte, crc32.Size+s2.MaxEncodedLen(len(data)))
	block := s2.EncodeSnappy(out[crc32.Size:], data)
	return append(binary.BigEndian.AppendUint32(out[:0], crc32.ChecksumIEEE(data)), block...)
}

func appendField[T string | []byte](data []byte, field T) []byte {
	return append(binary.AppendUvarint(data, uint64(len(field))), field...)
}

func parseJournalEntry(stored []byte) (journalEntry, error) {
	data, ok := decompressEntry(stored)
	changes, n := binary.Uvarint(data)
	if !ok || n <= 0 {
		return journalEntry{}, errCorruptEntry
	}
	fields, ok := splitFields(data[n:])
	if !ok || len(fields)%2 == 0 || changes > uint64(len(fields)/2) {
		return journalEntry{}, errCorruptEntry
	}
	h, err := parseHead(Pair{Value: fields[0]})
	if errors.Is(err, ErrNewerFormat) {
		return journalEntry{}, err
	} else if err != nil {
		return journalEntry{}, errCorruptEntry
	}
	records := make([]keyValue, 0, len(fields)/2)
	for field := range slices.Chunk(fields[1:], 2) {
		e := keyValue{key: string(field[0])}
		if len(field[1]) > 0 {
			// A copy, so that one record does not keep its whole entry in memory.
			e.storedValue = &storedValue{value: bytes.Clone(field[1])}
		}
		records = append(records, e)
	}
	return journalEntry{head: h, changes: records[:changes:changes], rewritten: records[changes:]}, nil
}

func decompressEntry(stored []byte) (data []byte, ok bool) {
	block := stored[min(crc32.Size, len(stored)):]
	if size, err := s2.DecodedLen(block); err != nil || size > maxEntryBytes {
		return nil, false
	}
	data, err := s2.Decode(nil, block)
	return data, err == nil && crc32.ChecksumIEEE(data) == binary.BigEndian.Uint32(stored)
}

func splitFields(data []byte) (fields [][]byte, ok bool) {
	for len(data) > 0 {
		size, n := binary.Uvarint(data)
		if n <= 0 || size > uint64(len(data[n:])) {
			return nil, false
		}
		fields, data = append(fields, data[n:][:size]), data[n:][size:]
	}
	return fields, true
}

// ListJournalEntryKeys returns the keys that a stored journal entry changes.
func ListJournalEntryKeys(stored []byte) ([]string, error) {
	s, err := parseJournalEntry(stored)
	return s.listChangedKeys(), err
}

func (s journalEntry) listChangedKeys() []string {
	keys := make([]string, len(s.changes))
	for i, c := range s.changes {
		keys[i] = c.key
	}
	return keys
}

// applyTo applies the entry's changes to the records of its parent commit.
func (s journalEntry) applyTo(records *tree) {
	for _, c := range s.changes {
		applyChange(records, c)
	}
}

func (e keyValue) bytes() []byte {
	if e.storedValue == nil {
		return nil
	}
	return e.value
}

// size is the number of bytes that e adds to a journal entry, before compression.
func (e keyValue) size() int { return maxLengthPrefixBytes + len(e.key) + len(e.bytes()) }

func sumSizes(records []keyValue) (size int) {
	for _, e := range records {
		size += e.size()
	}
	return size
}
