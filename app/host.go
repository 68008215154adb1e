package app

import (
	"context"
	"errors"
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/regent-cp/regent/app/config"
	"github.com/regent-cp/regent/internal/driver/host"
	"github.com/regent-cp/regent/internal/driver/remote"
)

// ServeHost runs the host daemon until ctx is cancelled, and leaves its replicas running.
func ServeHost(ctx context.Context, flags config.HostFlags, version string) (err error) {
	reloadSignals, stop := notifyReloadSignals()
	defer stop()
	cfg, err := flags.Load()
	if err != nil {
		return err
	}
	if err := checkNotWorldReadable(cfg.TokenFile, cfg.TLS.KeyFile); err != nil {
		return err
	}
	log := newLogger(os.Stderr, cfg.LogFormat, zapcore.Level(cfg.LogLevel))
	token, err := readToken("token_file", cfg.TokenFile)
	if err != nil {
		return err
	}
	srv, err := listen("host", cfg.Listener, log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, srv.close()) }()
	h, err := host.Open(cfg.DataDir, cfg.Config, log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()

	log.Info("serving", zap.String("version", version), zap.String("address", srv.getURL()), zap.String("data_dir", cfg.DataDir))
	go handleSignals(ctx, reloadSignals, func() { logReload(log, srv.loadCertificate()) })
	// There is no shutdown timeout: watches never finish, and controllers retry interrupted calls.
	return srv.serve(ctx, remote.NewHandler(h, token, log), 0)
}
