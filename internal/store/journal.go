package store

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
)

const (
	// JournalLength is how many commits a controller can miss without a reload, unless one forces a compaction.
	JournalLength = 1024
	// blockLength is how many entries' keys differ only in their last digit.
	blockLength = 16
	// entriesPerRead limits the size of one response, so that a store of any size can be loaded.
	entriesPerRead     = 4 * blockLength
	maxConcurrentReads = 4
)

// formatEntryKey has a fixed width, so that as a prefix it matches one key.
func (h head) formatEntryKey(sequence uint64) string {
	return fmt.Sprintf("%s%016x", h.journalPrefix(), sequence)
}

// formatBlockPrefix matches the entries in the block of sequence.
func (h head) formatBlockPrefix(sequence uint64) string {
	key := h.formatEntryKey(sequence)
	return key[:len(key)-1]
}

// buildListOps returns the operations that read count entries from first on.
func (h head) buildListOps(first, count uint64) (ops []Op) {
	for n, end := first, first+count; n < end; {
		if n%blockLength == 0 && n+blockLength <= end {
			ops, n = append(ops, Op{Verb: List, Key: h.formatBlockPrefix(n)}), n+blockLength
		} else {
			ops, n = append(ops, Op{Verb: List, Key: h.formatEntryKey(n)}), n+1
		}
	}
	return ops
}

// parseJournalEntries returns the entries among pairs from first on, until one is missing or damaged.
func (h head) parseJournalEntries(pairs []Pair, first uint64) (entries []journalEntry) {
	for _, p := range pairs {
		if p.Key != h.formatEntryKey(first+uint64(len(entries))) {
			continue
		}
		next, err := parseJournalEntry(p.Value)
		if err != nil {
			break
		}
		entries = append(entries, next)
	}
	return entries
}

// journalTail is the result of one read of the journal's newest entries.
type journalTail struct {
	head head
	// entries are consecutive from the requested commit, and may end before head.
	entries []journalEntry
	tickets []commitTicket
	// discontinuous is true if the journal has no chain from that commit to head, after a truncation or a restore.
	discontinuous bool
}

// readJournalTail reads up to count commits after from, in one transaction with first.
func (s *Store) readJournalTail(ctx context.Context, from head, count uint64, first ...Op) (journalTail, error) {
	count = min(count, entriesPerRead)
	ops := slices.Concat(first, []Op{{Verb: List, Key: headKey}, {Verb: List, Key: ticketPrefix}}, from.buildListOps(from.Sequence+1, count))
	pairs, err := s.backend.Do(ctx, ops...)
	if err != nil {
		return journalTail{}, err
	}
	t := journalTail{tickets: parseTickets(pairs)}
	if t.head, pairs, err = extractHead(pairs); err != nil {
		return journalTail{}, err
	}
	for _, next := range from.parseJournalEntries(pairs, from.Sequence+1) {
		if next.head.Parent != from.Commit || from.Sequence >= t.head.Sequence {
			break
		}
		t.entries, from = append(t.entries, next), next.head
	}
	t.discontinuous = from.Commit != t.head.Commit && (uint64(len(t.entries)) < count || from.Sequence >= t.head.Sequence)
	return t, nil
}

// readJournal reads the entries from first to last.Sequence, and verifies their chain of commit ids.
func (s *Store) readJournal(ctx context.Context, first uint64, last head) ([]journalEntry, error) {
	var parts []*[]journalEntry
	g, reading := errgroup.WithContext(ctx)
	g.SetLimit(maxConcurrentReads)
	for n := first; n <= last.Sequence && reading.Err() == nil; {
		from, part := n, new([]journalEntry)
		n = min(n-n%blockLength+entriesPerRead, last.Sequence+1)
		count := n - from
		parts = append(parts, part)
		g.Go(func() (err error) {
			*part, err = s.readJournalEntries(reading, last, from, count)
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var entries []journalEntry
	for _, part := range parts {
		entries = append(entries, *part...)
	}
	commit := last.Commit
	for i, s := range slices.Backward(entries) {
		if s.head.Commit != commit {
			return nil, newMissingEntryError(last.formatEntryKey(first + uint64(i)))
		}
		commit = s.head.Parent
	}
	return entries, nil
}

// readJournalEntries reads count entries of the journal that leads to last, or fails.
func (s *Store) readJournalEntries(ctx context.Context, last head, first, count uint64) ([]journalEntry, error) {
	pairs, err := s.backend.Do(ctx, append(last.buildListOps(first, count), Op{Verb: List, Key: headKey})...)
	if err != nil {
		return nil, err
	}
	now, pairs, err := extractHead(pairs)
	if err != nil {
		return nil, err
	}
	entries := last.parseJournalEntries(pairs, first)
	switch missing := first + uint64(len(entries)); {
	case missing == first+count:
		return entries, nil
	case now.Generation != last.Generation || missing < now.Journal.Oldest || missing > now.Sequence:
		return nil, errReloading
	default:
		return nil, newMissingEntryError(last.formatEntryKey(missing))
	}
}
