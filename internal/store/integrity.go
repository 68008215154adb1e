package store

import (
	"encoding/json"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
)

// To readers, a missing or undecodable record would look deleted. So writes, loads, backups and restores reject one.

// AnyTable is a Table, whatever the type of its values.
type AnyTable interface {
	Match(storeKey string) (key string, ok bool)
	check(*storedValue) error
}

func newMissingEntryError(key string) error {
	return fmt.Errorf("the key %s is missing or damaged: the token cannot read the whole prefix, "+
		"or keys were changed by hand and need `regent restore --force`", key)
}

// checkValue decodes a cached record, and keeps the result for its readers.
func (s *Store) checkValue(e keyValue) error {
	for _, t := range s.tables {
		if _, ok := t.Match(e.key); ok {
			return t.check(e.storedValue)
		}
	}
	return checkJSON(e.value)
}

func checkJSON(value []byte) error { return json.Unmarshal(value, new(json.RawMessage)) }

// checkState checks every record of a replayed state, on every core.
func (s *Store) checkState(state *State) error {
	records := slices.Collect(state.scan("", ""))
	if len(records) != state.head.Keys {
		return fmt.Errorf("found %d records where the head counts %d, so run `regent restore --force`", len(records), state.head.Keys)
	}
	var g errgroup.Group
	for part := range slices.Chunk(records, len(records)/runtime.GOMAXPROCS(0)+1) {
		g.Go(func() error {
			for _, e := range part {
				if err := s.checkValue(e); err != nil {
					return newCorruptRecordError(e.key, err)
				}
			}
			return nil
		})
	}
	return g.Wait()
}

func newCorruptRecordError(key string, err error) error {
	return fmt.Errorf("the record %s cannot be read, so run `regent restore --force`: %w", key, err)
}
