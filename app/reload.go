package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"reflect"
	"syscall"

	"go.uber.org/zap"
)

func (c *controller) handleReloadSignal() {
	err := c.reloadConfig()
	if err != nil {
		c.member.reportProblem(problemReload, fmt.Errorf("its last reload was refused: %w", err))
	} else {
		c.member.reportProblem(problemReload, nil)
	}
	logReload(c.log, err)
}

// reloadConfig applies the config's locations and the API's certificate.
// If it fails, neither changes.
func (c *controller) reloadConfig() error {
	cfg, err := c.options.Flags.Load()
	if err != nil {
		return err
	}
	if (cfg.Consul == nil) != (c.config.Consul == nil) {
		return errors.New("the store changes only with a restart")
	}
	// Ignoring this change would let agents modify a location that the config pauses.
	for name, l := range cfg.Settings.Locations {
		if !reflect.DeepEqual(l, c.config.Settings.Locations[name]) {
			return fmt.Errorf("settings.locations.%s changes only with a restart; a Settings document pauses a location at once", name)
		}
	}
	if err := checkCredentials(cfg); err != nil {
		return err
	}
	certificate, err := c.apiServer.readCertificate()
	if err != nil {
		return err
	}
	if err := c.setLocations(cfg.Locations); err != nil {
		return err
	}
	c.apiServer.certificate.Store(certificate)
	if cfg.Locations = c.config.Locations; !reflect.DeepEqual(cfg, c.config) {
		c.log.Warn("the config has changes outside its locations, which need a restart")
	}
	return nil
}

func logReload(log *zap.Logger, err error) {
	if err != nil {
		log.Error("the reload was refused, and the old config stays", zap.Error(err))
	} else {
		log.Info("reloaded")
	}
}

// notifyReloadSignals catches SIGHUP, which would otherwise end the process.
func notifyReloadSignals() (reloadSignals <-chan os.Signal, stop func()) {
	ch := make(chan os.Signal, 1)
	signal.Notify(ch, syscall.SIGHUP)
	return ch, func() { signal.Stop(ch) }
}

func handleSignals(ctx context.Context, signals <-chan os.Signal, handle func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			handle()
		}
	}
}
