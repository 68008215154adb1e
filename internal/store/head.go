package store

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The keys of a back end, in every format:
//
//	head                              the latest commit; every commit swaps it
//	data/GENERATION/journal/SEQUENCE  the commits, which are all that is stored of the tables
//	data/GENERATION/archive/KEY       the archives
//	turns/WRITER                      controllers that wait for their turn to commit
//	restore                           the generation that a restore is filling
const (
	headKey      = "head"
	ticketPrefix = "turns/"
	dataPrefix   = "data/"
	restoreKey   = "restore"
)

var (
	// ErrNewerFormat is returned for data that a later release wrote.
	ErrNewerFormat = errors.New("written by a newer release of Regent; upgrade this one")

	errHeadMissing = errors.New("the cluster id has vanished from the store, so nothing is initialised, started or stopped; " +
		"bring the data back with `regent restore`")
)

// head describes a commit and the state after it.
type head struct {
	Format  int    `json:"format"`
	Cluster string `json:"cluster"`
	// Generation is part of every data key, so that a restore switches to new data by swapping the head.
	Generation string `json:"generation"`
	// Sequence counts commits. Commit is random, and Parent is the one before.
	Sequence uint64 `json:"sequence"`
	Commit   string `json:"commit"`
	Parent   string `json:"parent"`
	Revision uint64 `json:"revision"`
	Epoch    uint64 `json:"epoch"`
	// Term is the random id of the only term that may write.
	Term string `json:"term"`
	// Keys counts the cached keys, as a check on a replay.
	Keys int `json:"keys"`
	// Used is false while the store holds only its seed and what leaders derived from it.
	Used    bool         `json:"used"`
	Journal journalRange `json:"journal"`

	// version is the back end's version of headKey, or 0 if the head was not read from that key.
	version uint64
}

func newID() string { return strings.ToLower(rand.Text()[:16]) }

func getGenerationPrefix(generation string) string { return dataPrefix + generation + "/" }

func (h head) journalPrefix() string { return getGenerationPrefix(h.Generation) + "journal/" }
func (h head) archivePrefix() string { return getGenerationPrefix(h.Generation) + "archive/" }

// newEmptyState returns the empty state that a new generation starts from. Its first commit follows sequence.
func newEmptyState(s *Store, format int, cluster string, sequence uint64) *State {
	h := head{Format: format, Cluster: cluster, Generation: newID(), Sequence: sequence}
	h.Journal.Oldest, h.Journal.Base = sequence+1, sequence+1
	return &State{head: h, records: newTree(), store: s}
}

// newChild returns the head of a new commit on top of h.
func (h head) newChild() head {
	h.Sequence++
	h.Parent, h.Commit, h.version = h.Commit, newID(), 0
	return h
}

func (h head) encode() []byte {
	data, _ := json.Marshal(h) // Strings and integers always encode.
	return data
}

func parseHead(p Pair) (head, error) {
	if p.Value == nil && p.Version == 0 {
		return head{}, errHeadMissing
	}
	h := head{version: p.Version}
	err := json.Unmarshal(p.Value, &h)
	switch {
	case h.Format > Format:
		return head{}, fmt.Errorf("the store has format %d, above %d: %w", h.Format, Format, ErrNewerFormat)
	case err != nil || h.Format < oldestFormat || h.Commit == "":
		return head{}, errors.New("the key `head` under the store's prefix is not Regent's; give Regent a prefix of its own")
	}
	return h, nil
}

// extractHead finds the head among pairs, and returns the others.
func extractHead(pairs []Pair) (head, []Pair, error) {
	i := slices.IndexFunc(pairs, func(p Pair) bool { return p.Key == headKey })
	if i < 0 {
		return head{}, nil, errHeadMissing
	}
	h, err := parseHead(pairs[i])
	return h, slices.Delete(pairs, i, i+1), err
}

// listWithHead reads a prefix and the head in one transaction.
func (s *Store) listWithHead(ctx context.Context, prefix string) (head, []Pair, error) {
	pairs, err := s.backend.Do(ctx, Op{Verb: List, Key: prefix}, Op{Verb: List, Key: headKey})
	if err != nil {
		return head{}, nil, err
	}
	h, pairs, err := extractHead(pairs)
	return h, slices.DeleteFunc(pairs, func(p Pair) bool { return !strings.HasPrefix(p.Key, prefix) }), err
}
