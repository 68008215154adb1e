package config

import (
	"fmt"

	"go.uber.org/zap/zapcore"

	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

// LogFormat is text or json. Unset, it is text on a terminal and json elsewhere.
type LogFormat string

// UnmarshalText implements encoding.TextUnmarshaler.
func (f *LogFormat) UnmarshalText(text []byte) error {
	if *f = LogFormat(text); *f != "text" && *f != "json" {
		return fmt.Errorf("expected text or json, found %q", text)
	}
	return nil
}

// LogLevel is one of the levels that the settings allow. Its zero value is info.
type LogLevel zapcore.Level

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *LogLevel) UnmarshalText(text []byte) error {
	if validation.ValidateSettings(&model.Settings{LogLevel: string(text)}) != nil {
		return fmt.Errorf("expected debug, info, warn or error, found %q", text)
	}
	return (*zapcore.Level)(l).UnmarshalText(text)
}

// MarshalText implements encoding.TextMarshaler.
func (l LogLevel) MarshalText() ([]byte, error) { return zapcore.Level(l).MarshalText() }
