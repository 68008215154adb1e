// Package config reads and validates the config files of `regent serve` and `regent host`.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/store/consul"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

// The default addresses.
const (
	DefaultAPIListen        = "127.0.0.1:7720"
	DefaultMonitoringListen = "127.0.0.1:7721"
	DefaultHostListen       = "127.0.0.1:7722"
)

const defaultHealthExpiry = 5 * driver.HeartbeatInterval

// Controller is the config file of `regent serve`.
type Controller struct {
	Name    string `json:"name,omitzero"`
	DataDir string `json:"data_dir,omitzero"`
	// Consul is nil for the embedded store.
	Consul         *consul.Config `json:"consul,omitzero"`
	API            API            `json:"api,omitzero"`
	Monitoring     Monitoring     `json:"monitoring,omitzero"`
	SecretsKeyFile string         `json:"secrets_key_file,omitzero"`
	Locations      []Location     `json:"locations,omitzero"`
	Manifests      []string       `json:"manifests,omitzero"`
	Settings       Settings       `json:"settings,omitzero"`
	// LiveSettings lets the Settings document override Settings.
	LiveSettings bool      `json:"live_settings"`
	LogFormat    LogFormat `json:"log_format,omitzero"`
	AuditFile    string    `json:"audit_file,omitzero"`
}

// API configures the API's listener and authentication.
type API struct {
	Listener
	AdminTokenFile string    `json:"admin_token_file,omitzero"`
	TrustedProxies []Network `json:"trusted_proxies,omitzero"`
}

// Monitoring configures the listener of the health endpoints and metrics.
type Monitoring struct {
	Listen string `json:"listen,omitzero"`
	// Advertise is where the other controllers reach Listen.
	Advertise    string         `json:"advertise,omitzero"`
	HealthExpiry model.Duration `json:"health_expiry,omitzero"`
	// Profiling serves Go's profiles under /debug/pprof/.
	Profiling bool `json:"profiling,omitzero"`
}

// Settings holds the defaults of the settings. Locations' values are not
// among them, since every controller has to render the same workloads.
type Settings struct {
	model.Tuning
	Locations map[string]LocationDefaults `json:"locations,omitzero"`
}

// LocationDefaults holds the default settings of one location.
type LocationDefaults struct {
	Paused *bool `json:"paused,omitzero"`
}

// ToDocument returns the defaults as a Settings document.
func (s Settings) ToDocument() model.Settings {
	doc := model.Settings{Tuning: s.Tuning, Locations: map[string]model.LocationSettings{}}
	for name, l := range s.Locations {
		doc.Locations[name] = model.LocationSettings{Paused: l.Paused}
	}
	return doc
}

// Network is a range of addresses, written as one address or in CIDR notation.
type Network netip.Prefix

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Network) UnmarshalText(text []byte) error {
	if addr, err := netip.ParseAddr(string(text)); err == nil {
		*n = Network(netip.PrefixFrom(addr, addr.BitLen()))
		return nil
	}
	prefix, err := netip.ParsePrefix(string(text))
	if err != nil {
		return fmt.Errorf("%q is neither an IP address nor a range such as 10.0.0.0/24", text)
	}
	*n = Network(prefix)
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (n Network) MarshalText() ([]byte, error) { return netip.Prefix(n).MarshalText() }

// ControllerFlags is the command line of `regent serve`. What is set overrides the config file.
type ControllerFlags struct {
	ConfigFile, Name, DataDir, Listen, MonitoringListen string
	// DefaultDataDir applies if neither the flags nor the file name a data directory.
	DefaultDataDir string
}

// Load reads the config file, if there is one, and returns a valid config with
// every default applied and every path absolute.
func (f ControllerFlags) Load() (*Controller, error) {
	c := &Controller{LiveSettings: true}
	file, err := readConfigFile(f.ConfigFile, c)
	if err != nil {
		return nil, err
	}
	if c.Consul == nil && file.hasField("consul") {
		return nil, file.withPosition(model.Invalid("consul", "the section is empty: write `consul: {}` for the local agent, or leave it out for the embedded store"))
	}
	file.resolvePaths(c.listPathFields()...)
	hostname, _ := os.Hostname() // Without one, validation asks for a name.
	c.Name = cmp.Or(f.Name, c.Name, hostname)
	c.DataDir = cmp.Or(ToAbsolutePath(f.DataDir), c.DataDir, f.DefaultDataDir)
	c.API.Listen = cmp.Or(f.Listen, c.API.Listen, DefaultAPIListen)
	c.Monitoring.Listen = cmp.Or(f.MonitoringListen, c.Monitoring.Listen, DefaultMonitoringListen)
	c.Monitoring.HealthExpiry = cmp.Or(c.Monitoring.HealthExpiry, model.Duration(defaultHealthExpiry))
	if c.Consul == nil {
		c.API.AdminTokenFile = cmp.Or(c.API.AdminTokenFile, filepath.Join(c.DataDir, "admin.token"))
		c.SecretsKeyFile = cmp.Or(c.SecretsKeyFile, filepath.Join(c.DataDir, "secrets.key"))
		if c.Locations == nil {
			c.Locations = []Location{{Name: "local", Host: &HostLocation{}}}
		}
	}
	if err := c.validate(); err != nil {
		return nil, file.withPosition(err)
	}
	return c, nil
}

func (c *Controller) listPathFields() []*string {
	paths := []*string{&c.DataDir, &c.SecretsKeyFile, &c.AuditFile, &c.API.AdminTokenFile, &c.API.TLS.CertFile, &c.API.TLS.KeyFile}
	if c.Consul != nil {
		paths = append(paths, &c.Consul.TokenFile)
		if tls := c.Consul.TLS; tls != nil {
			paths = append(paths, &tls.CAFile, &tls.CertFile, &tls.KeyFile)
		}
	}
	for i := range c.Manifests {
		paths = append(paths, &c.Manifests[i])
	}
	for _, l := range c.Locations {
		paths = append(paths, l.listPathFields()...)
	}
	return paths
}

func (c *Controller) validate() error {
	const requiredWithConsul = "it is required with consul, since all controllers share it; `regent init` makes one"
	switch {
	case c.Name == "":
		return model.Invalid("name", "it is required, since this machine has no host name")
	case c.DataDir == "":
		return errNoDataDir
	case c.API.AdminTokenFile == "":
		return model.Invalid("api.admin_token_file", requiredWithConsul)
	case c.SecretsKeyFile == "":
		return model.Invalid("secrets_key_file", requiredWithConsul)
	}
	if c.Consul != nil {
		if err := c.Consul.Validate(); err != nil {
			return err
		}
	}
	for i, directory := range c.Manifests {
		if directory == "" {
			return model.Invalid(fmt.Sprint("manifests.", i), "a directory is required")
		}
	}
	return cmp.Or(
		prefixField("api", c.API.validate()),
		prefixField("monitoring", c.Monitoring.validate()),
		ValidateLocations(c.Locations, c.Consul != nil),
		prefixField("settings", c.Settings.validate(c.Locations)),
	)
}

func (s Settings) validate(locations []Location) error {
	var names []string
	for _, l := range locations {
		names = append(append(names, l.Name), l.Aliases...)
	}
	// A misspelt name would leave the location that was meant unpaused.
	for name := range s.Locations {
		if !slices.Contains(names, name) {
			return model.Invalid("locations."+name, "there is no such location%s", document.Suggest(name, names))
		}
	}
	return validation.ValidateSettings(new(s.ToDocument()))
}

var errNoDataDir = errors.New("there is no home directory to keep data in: give --data-dir")

func (m Monitoring) validate() error {
	// An idle driver sends an event only every HeartbeatInterval, so a shorter expiry would flap.
	if minimum := driver.HeartbeatInterval + time.Second; time.Duration(m.HealthExpiry) < minimum {
		return model.Invalid("health_expiry", "%s is below the minimum %s", m.HealthExpiry, minimum)
	}
	if m.Advertise != "" {
		if err := ValidateAddress("advertise", m.Advertise); err != nil {
			return err
		}
	}
	return ValidateAddress("listen", m.Listen)
}
