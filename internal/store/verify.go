package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"
	"unicode"
)

// Verify checks every pair of a back end that has no checksums of its own, in one pass. get reads one key.
// A store with no head, or of a newer format, passes: Run reports those.
func Verify(get func(key string) Pair, pairs iter.Seq[Pair]) error {
	h, err := parseHead(get(headKey))
	switch {
	case errors.Is(err, errHeadMissing) || errors.Is(err, ErrNewerFormat):
		return nil
	case err != nil || h.version == 0:
		return errors.New("the key head is damaged")
	}
	// The last entry repeats the head, which has no checksum.
	h.version = 0
	if last, err := parseJournalEntry(get(h.formatEntryKey(h.Sequence)).Value); err != nil || last.head != h {
		return errors.New("the key head does not match the last journal entry")
	}
	for sequence := h.Journal.Base; sequence < h.Sequence; sequence++ {
		if _, ok := decompressEntry(get(h.formatEntryKey(sequence)).Value); !ok {
			return fmt.Errorf("the key %s is missing or damaged", h.formatEntryKey(sequence))
		}
	}
	archivePrefix := h.archivePrefix()
	for p := range pairs {
		if strings.ContainsFunc(p.Key, unicode.IsControl) || strings.HasPrefix(p.Key, archivePrefix) && !json.Valid(p.Value) {
			return fmt.Errorf("the key %.120q is damaged", p.Key)
		}
	}
	return nil
}
