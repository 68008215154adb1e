package app

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"reflect"

	"go.uber.org/atomic"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/app/config"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/host"
	"github.com/regent-cp/regent/internal/driver/kubernetes"
	"github.com/regent-cp/regent/internal/driver/nomad"
	"github.com/regent-cp/regent/internal/driver/remote"
	"github.com/regent-cp/regent/internal/registry"
)

// locationSet holds the locations of one load of the config. It is immutable once it is current.
type locationSet struct {
	list    []registry.Location
	names   []string
	drivers map[string]driver.Driver
	// replaced is closed once a reload has made another set the current one.
	replaced chan struct{}
}

func newLocationSet() *locationSet {
	return &locationSet{drivers: map[string]driver.Driver{}, replaced: make(chan struct{})}
}

func (s *locationSet) add(l config.Location, d driver.Driver) {
	s.list = append(s.list, registry.Location{Name: l.Name, Aliases: l.Aliases, Engine: l.ListEngines()[0], Driver: d, TrustTenants: l.TrustTenants})
	s.names = append(s.names, l.Name)
	s.drivers[l.Name] = d
}

// closeIdleConnections closes the idle connections to remote engines.
func (s *locationSet) closeIdleConnections() {
	for _, d := range s.drivers {
		switch d := d.(type) {
		case *host.Host: // It outlives the set.
		case io.Closer:
			_ = d.Close() // Closing idle connections loses no data.
		}
	}
}

// locationManager keeps a driver for each location in the config. Only one
// goroutine at a time may call its methods.
type locationManager struct {
	dataDir string
	log     *zap.Logger
	current atomic.Pointer[locationSet]
	// hosts holds the in-process drivers. One that leaves the config stays
	// open, so that its replicas are still restarted, as on any other engine.
	hosts map[string]inProcessHost
}

type inProcessHost struct {
	*host.Host
	config host.Config
}

func newLocationManager(dataDir string, log *zap.Logger) *locationManager {
	l := &locationManager{dataDir: dataDir, log: log, hosts: map[string]inProcessHost{}}
	l.current.Store(newLocationSet())
	return l
}

// openSet opens the configured locations. It recreates every remote driver,
// which loads new tokens and certificates. If it fails, it closes the in-process hosts that it opened.
func (l *locationManager) openSet(configured []config.Location) (*locationSet, error) {
	set, previousHosts := newLocationSet(), maps.Clone(l.hosts)
	for _, c := range configured {
		d, err := l.openDriver(c)
		if err != nil {
			for name, h := range l.hosts {
				if _, wasOpen := previousHosts[name]; !wasOpen {
					err = errors.Join(err, h.Close())
				}
			}
			l.hosts = previousHosts
			return nil, fmt.Errorf("location %s: %w", c.Name, err)
		}
		set.add(c, d)
	}
	return set, nil
}

func (l *locationManager) replaceSet(set *locationSet) {
	old := l.current.Swap(set)
	close(old.replaced)
	old.closeIdleConnections()
}

func (l *locationManager) openDriver(c config.Location) (driver.Driver, error) {
	log := l.log.With(zap.String("location", c.Name))
	switch {
	case c.Nomad != nil:
		return nomad.New(*c.Nomad, log)
	case c.Kubernetes != nil:
		return kubernetes.New(*c.Kubernetes, log)
	case c.Host.Address != "":
		return openRemoteHost(c.Host.RemoteHost)
	}
	if h, open := l.hosts[c.Name]; open {
		if !reflect.DeepEqual(h.config, c.Host.Config) {
			return nil, errors.New("the settings of an in-process host change only with a restart")
		}
		return h.Host, nil
	}
	h, err := host.Open(filepath.Join(l.dataDir, "hosts", c.Name), c.Host.Config, log)
	if err != nil {
		return nil, err
	}
	l.hosts[c.Name] = inProcessHost{h, c.Host.Config}
	return h, nil
}

func openRemoteHost(c config.RemoteHost) (driver.Driver, error) {
	token, err := readToken("token_file", c.TokenFile)
	if err != nil {
		return nil, err
	}
	tls, err := c.TLS.Load()
	if err != nil {
		return nil, err
	}
	return remote.New(c.Address, token, tls)
}

// close leaves every replica running.
func (l *locationManager) close() (err error) {
	l.current.Load().closeIdleConnections()
	for _, h := range l.hosts {
		err = errors.Join(err, h.Close())
	}
	return err
}
