package model

import (
	"bytes"
	"encoding/json"
)

// SecretInput is a secret as its owner supplies it: a string, or in a
// manifest {from_file: PATH}.
type SecretInput struct {
	Value    string `json:"-"`
	FromFile string `json:"from_file"`
}

type secretFile SecretInput

// MarshalJSON implements json.Marshaler.
func (s SecretInput) MarshalJSON() ([]byte, error) {
	if s.FromFile != "" {
		return json.Marshal(secretFile(s))
	}
	return json.Marshal(s.Value)
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *SecretInput) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("{")) {
		return json.Unmarshal(data, (*secretFile)(s))
	}
	return json.Unmarshal(data, &s.Value)
}
