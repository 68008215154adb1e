package app

import (
	"fmt"
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/regent-cp/regent/app/config"

	terminal "golang.org/x/term"
)

func newLogger(out *os.File, format config.LogFormat, level zapcore.LevelEnabler) *zap.Logger {
	config := zap.NewProductionEncoderConfig()
	config.TimeKey, config.EncodeTime = "time", zapcore.ISO8601TimeEncoder
	config.EncodeDuration = zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(config)
	if format == "text" || format == "" && terminal.IsTerminal(int(out.Fd())) {
		config.EncodeLevel, config.ConsoleSeparator = zapcore.CapitalLevelEncoder, " "
		encoder = zapcore.NewConsoleEncoder(config)
	}
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(out), level))
}

// openAuditLog returns the audit log, which no log level can silence.
func openAuditLog(cfg *config.Controller) (audit *zap.Logger, closeFile func() error, err error) {
	if cfg.AuditFile == "" {
		return newLogger(os.Stderr, cfg.LogFormat, zap.InfoLevel).Named("audit"), func() error { return nil }, nil
	}
	file, err := os.OpenFile(cfg.AuditFile, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, nil, fmt.Errorf("audit_file: %w", err)
	}
	return newLogger(file, "json", zap.InfoLevel).Named("audit"), file.Close, nil
}
