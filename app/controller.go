package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"go.uber.org/atomic"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/agent/instance"
	"github.com/regent-cp/regent/api"
	"github.com/regent-cp/regent/app/config"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/metering"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/source"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/bolt"
	"github.com/regent-cp/regent/internal/store/consul"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/monitoring"
)

// controller holds the components of `regent serve` that outlive a term.
type controller struct {
	config  *config.Controller
	options Options

	log, audit *zap.Logger
	metrics    *prometheus.Registry
	settings   *liveSettings
	adminToken string
	keys       *secret.Keyring

	apiServer, monitoringServer *server
	self                        model.Controller

	// consul is nil on the embedded store.
	consul *consul.Backend
	store  *store.Store
	lock   store.Lock
	member *memberReporter
	// clusterID is the id of the cluster that this controller last loaded, in this run or an earlier one, or "".
	clusterID atomic.String

	registry     *registry.Registry
	locations    *locationManager
	manifests    *source.Syncer
	metering     *metering.Service
	agentMetrics *instance.Metrics
	api          *api.Server

	// term is nil while the controller is a standby.
	term           atomic.Pointer[term]
	electionExited atomic.Bool
	stopping       atomic.Bool
	closers        []func() error
}

// open runs every start-up step that can fail. It connects to no other server.
func (c *controller) open() error {
	if err := checkCredentials(c.config); err != nil {
		return err
	}
	for _, step := range []func() error{c.openDataDir, c.openLogs, c.openListeners, c.openKeys, c.openStore, c.openServices} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (c *controller) close() (err error) {
	for _, closer := range slices.Backward(c.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

func (c *controller) openDataDir() error {
	if err := os.MkdirAll(c.config.DataDir, 0o700); err != nil {
		return fmt.Errorf("create data_dir: %w", err)
	}
	return nil
}

func (c *controller) openLogs() error {
	level := zap.NewAtomicLevel()
	c.log = newLogger(os.Stderr, c.config.LogFormat, level)
	c.settings = &liveSettings{config: c.config, level: level, log: c.log}
	c.settings.loadCheckpoint()
	c.metrics = prometheus.NewRegistry()
	c.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	audit, closeFile, err := openAuditLog(c.config)
	if err == nil {
		c.audit, c.closers = audit, append(c.closers, closeFile)
	}
	return err
}

func (c *controller) openListeners() (err error) {
	if c.apiServer, err = listen("API", c.config.API.Listener, c.log); err != nil {
		return err
	}
	c.closers = append(c.closers, c.apiServer.close)
	if c.monitoringServer, err = listen(monitoringName, config.Listener{Listen: c.config.Monitoring.Listen}, c.log); err != nil {
		return err
	}
	c.closers = append(c.closers, c.monitoringServer.close)

	hostname, _ := os.Hostname() // It only helps people to find the process.
	c.self = model.Controller{
		Name: c.config.Name, Host: hostname, PID: os.Getpid(), Version: c.options.Version, Started: time.Now().UTC(),
		MaxStoreFormat: store.Format,
		API:            c.apiServer.getURL(), Monitoring: cmp.Or(c.config.Monitoring.Advertise, c.monitoringServer.getAdvertisedAddress()),
	}
	return nil
}

func (c *controller) getBoltPath() string { return filepath.Join(c.config.DataDir, "store.db") }

func (c *controller) openKeys() (err error) {
	if c.config.Consul == nil {
		err = ensureKeyFile(c.config.API.AdminTokenFile)
		// A new key would not decrypt the secrets of an existing store.
		if _, missing := os.Stat(c.getBoltPath()); errors.Is(missing, fs.ErrNotExist) {
			err = errors.Join(err, ensureKeyFile(c.config.SecretsKeyFile))
		}
	}
	if err == nil {
		c.adminToken, err = readToken("api.admin_token_file", c.config.API.AdminTokenFile)
	}
	if err == nil {
		c.keys, err = readKeyring(c.config.SecretsKeyFile)
	}
	return err
}

func (c *controller) openStore() (err error) {
	cfg := store.Config{
		Seed: c.seedStore, Merge: registry.MergeSnapshot(c.keys, c.log.Named("store")),
		Tables: record.Tables(), Log: c.log.Named("store"), Metrics: c.metrics,
	}
	if c.config.Consul != nil {
		if c.consul, err = consul.New(*c.config.Consul); err != nil {
			return err
		}
		c.closers = append(c.closers, c.consul.Close)
	}
	if err := c.loadClusterID(); err != nil {
		return err
	}
	if c.consul != nil {
		c.lock = consul.NewLock(c.consul, c.self, c.log.Named("lock"), c.metrics)
		cfg.Backend, cfg.Cluster = c.consul, c.lock.Cluster
	} else {
		file, err := bolt.Open(c.getBoltPath())
		if err != nil {
			return err
		}
		c.closers = append(c.closers, file.Close)
		cfg.Backend, c.lock = file, bolt.NewLock(file, c.self)
	}
	c.member = &memberReporter{lock: c.lock, self: c.self, problems: map[problemKind]string{}}
	cfg.FirstStart = store.FirstStart{StoreName: c.getStoreName(), FindEvidence: c.findEarlierCluster, NewCluster: c.options.NewCluster}
	c.store = store.New(cfg)
	return nil
}

func (c *controller) openServices() error {
	cfg := c.config
	c.registry = registry.New(registry.Config{Store: c.store, Keys: c.keys, Defaults: cfg.Settings.ToDocument(), NoOverlay: !cfg.LiveSettings})
	c.locations = newLocationManager(cfg.DataDir, c.log.Named("driver"))
	c.closers = append(c.closers, c.locations.close)
	if err := c.setLocations(cfg.Locations); err != nil {
		return err
	}
	c.manifests = source.New(source.Config{
		Store: c.store, Registry: c.registry, Directories: cfg.Manifests, DataDir: cfg.DataDir, Log: c.log.Named("manifests"), Audit: c.audit,
	})
	c.metering = metering.New(metering.Config{
		Store: c.store, Log: c.log.Named("metering"),
		Drivers: func() map[string]driver.Driver { return c.locations.current.Load().drivers },
	})
	c.agentMetrics = instance.NewMetrics(c.metrics)
	collector := monitoring.Collector{
		Health: c.newHealthChecker(), Store: c.store, Version: c.options.Version,
		LeaderOnly: []prometheus.Collector{c.metering, source.NewCollector(c.store)},
	}
	if lock, isConsul := c.lock.(*consul.Lock); isConsul {
		collector.CountStandbys = lock.CountStandbys
	}
	c.metrics.MustRegister(collector)

	var proxies []netip.Prefix
	for _, network := range cfg.API.TrustedProxies {
		proxies = append(proxies, netip.Prefix(network))
	}
	c.api = api.New(api.Config{
		Store: c.store, Lock: c.lock, Registry: c.registry, Keys: c.keys, Metering: c.metering, Logs: c.streamLogs,
		AdminToken: c.adminToken, TrustedProxies: proxies,
		Name: cfg.Name, Version: c.options.Version, Log: c.log.Named("api"), Audit: c.audit, Metrics: c.metrics,
	})
	return nil
}

// setLocations makes the configured locations the current ones, or fails and changes nothing.
func (c *controller) setLocations(configured []config.Location) error {
	set, err := c.locations.openSet(configured)
	if err == nil {
		c.activateLocations(set)
	}
	return err
}

func (c *controller) activateLocations(set *locationSet) {
	c.registry.SetLocations(set.list)
	c.locations.replaceSet(set)
	c.member.setLocations(set.names)
}

// streamLogs calls the driver directly, so it works on a standby too.
func (c *controller) streamLogs(ctx context.Context, location string, q driver.LogQuery) (io.ReadCloser, error) {
	d, ok := c.locations.current.Load().drivers[location]
	if !ok {
		return nil, model.Errorf(model.CodeUnavailable, "the location %s is not in this controller's config", location)
	}
	return d.Logs(ctx, q)
}
