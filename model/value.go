package model

import (
	"bytes"
	"encoding/json"
	"fmt"
	"time"
)

// Value is a JSON value whose type only a family knows, such as an option.
// It stays as text, so 9007199254740993 and 1.10 keep every digit.
type Value []byte

// StringValue returns s encoded as a JSON string.
func StringValue(s string) Value {
	v, _ := json.Marshal(s) // A string always encodes.
	return v
}

// MarshalJSON implements json.Marshaler.
func (v Value) MarshalJSON() ([]byte, error) { return json.RawMessage(v).MarshalJSON() }

// UnmarshalJSON implements json.Unmarshaler.
func (v *Value) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte(`"`)) {
		*v = bytes.Clone(data) // A string is compact already.
		return nil
	}
	var compact bytes.Buffer
	err := json.Compact(&compact, data)
	*v = compact.Bytes()
	return err
}

// Duration is a time.Duration that is written like "30s".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed < 0 {
		return fmt.Errorf("%q is not a duration such as 500ms, 30s or 2h", text)
	}
	*d = Duration(parsed)
	return nil
}

func (d Duration) String() string { return time.Duration(d).String() }

// Or returns d, or fallback if d is not set.
func (d Duration) Or(fallback time.Duration) time.Duration {
	if d == 0 {
		return fallback
	}
	return time.Duration(d)
}
