package store

import "testing"

type aliasingRecord struct{ Stored []byte }

func (s *aliasingRecord) AliasBuffer(stored []byte) { s.Stored = stored }

func TestAliasBufferReceivesTheStoredBytes(t *testing.T) {
	c := &storedValue{value: []byte("{}")}
	if got, err := decodeValue[aliasingRecord](c); err != nil || len(got.Stored) == 0 || &got.Stored[0] != &c.value[0] {
		t.Errorf("decoded %v, %v", got, err)
	}
}
