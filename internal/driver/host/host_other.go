//go:build !linux

package host

import (
	"errors"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver"
)

var errNeedsLinux = errors.New("the host driver needs Linux: run `regent host` on a Linux machine and give its address, or use a Nomad or Kubernetes location")

// Host is not supported on this platform.
type Host struct {
	driver.Driver
	driver.UsageProvider
}

// Open returns an error, because the host driver needs Linux.
func Open(string, Config, *zap.Logger) (*Host, error) { return nil, errNeedsLinux }

// Close does nothing.
func (*Host) Close() error { return nil }

// KillAll returns an error, because the host driver needs Linux.
func KillAll(string) error { return errNeedsLinux }
