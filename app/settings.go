package app

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/app/config"
	"github.com/regent-cp/regent/model"
)

const checkpointFormat = 1

// checkpoint is the on-disk copy of the last Settings document read. It holds
// only the settings that apply before the store is loaded.
type checkpoint struct {
	Format int `json:"format"`
	model.Tuning
}

// liveSettings sets the log level from the Settings document.
type liveSettings struct {
	config *config.Controller
	level  zap.AtomicLevel
	log    *zap.Logger
	saved  model.Tuning
}

func (s *liveSettings) getCheckpointPath() string {
	return filepath.Join(s.config.DataDir, "settings.json")
}

// loadCheckpoint applies the checkpoint, which is in effect until the store has been loaded.
func (s *liveSettings) loadCheckpoint() {
	saved, err := readCheckpoint(s.getCheckpointPath())
	if err != nil {
		s.log.Warn("reading the settings checkpoint failed; ignoring it", zap.Error(err))
	}
	s.saved = saved
	s.setLevel(saved)
}

func readCheckpoint(path string) (model.Tuning, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return model.Tuning{}, nil
	}
	var c checkpoint
	if err == nil {
		err = json.Unmarshal(data, &c)
	}
	if err == nil && c.Format != checkpointFormat {
		err = fmt.Errorf("it has format %d, and this release reads %d", c.Format, checkpointFormat)
	}
	if err != nil {
		return model.Tuning{}, fmt.Errorf("%s: %w", path, err)
	}
	return c.Tuning, nil
}

// apply sets the log level from overlay and writes the checkpoint, if overlay has changed.
func (s *liveSettings) apply(overlay model.Tuning) {
	if overlay == s.saved {
		return
	}
	s.saved = overlay
	s.setLevel(overlay)
	data, err := json.Marshal(checkpoint{checkpointFormat, overlay})
	if err == nil {
		err = renameio.WriteFile(s.getCheckpointPath(), data, 0o600)
	}
	if err != nil {
		s.log.Warn("writing the settings checkpoint failed", zap.String("path", s.getCheckpointPath()), zap.Error(err))
	}
}

func (s *liveSettings) setLevel(overlay model.Tuning) {
	tuning := s.config.Settings.Tuning
	if s.config.LiveSettings {
		tuning = overlay.Over(tuning)
	}
	// An empty level means info.
	if err := s.level.UnmarshalText([]byte(tuning.LogLevel)); err != nil {
		s.log.Warn("invalid log_level; keeping the current level", zap.String("log_level", tuning.LogLevel), zap.Error(err))
	}
	s.log.Debug("settings in force", zap.Any("settings", tuning))
}
