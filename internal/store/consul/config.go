package consul

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/regent-cp/regent/model"
)

// The defaults and limits of Config.
const (
	DefaultPrefix = "regent"
	DefaultLease  = 1500 * time.Millisecond

	minLease        = 200 * time.Millisecond
	maxLease        = time.Minute
	maxPrefixLength = 128
	// maxIdleConnections is above what one controller uses at once, and well
	// below the 200 that Consul allows an address.
	maxIdleConnections = 32
)

var prefixPattern = regexp.MustCompile(`^[\w-][\w.-]*(/[\w-][\w.-]*)*$`)

// Config says how to reach Consul. What it leaves out comes from the usual
// CONSUL_* variables.
type Config struct {
	// Address is host:port, or a URL with the scheme http, https or unix.
	Address    string `json:"address,omitempty"`
	Datacenter string `json:"datacenter,omitempty"`
	TokenFile  string `json:"token_file,omitempty"`
	// TLS, even if empty, turns on HTTPS.
	TLS *TLS `json:"tls,omitempty"`
	// Prefix is the key prefix that this cluster owns.
	Prefix string `json:"prefix,omitempty"`
	// Lease is how long the leader keeps the lock without a heartbeat.
	Lease model.Duration `json:"lease,omitempty"`
}

// TLS names the files for HTTPS. Without CAFile the system's roots are used.
type TLS struct {
	CAFile     string `json:"ca_file,omitempty"`
	CertFile   string `json:"cert_file,omitempty"`
	KeyFile    string `json:"key_file,omitempty"`
	ServerName string `json:"server_name,omitempty"`
}

func (c Config) prefix() string { return cmp.Or(strings.TrimSuffix(c.Prefix, "/"), DefaultPrefix) }

func (c Config) lease() time.Duration { return cmp.Or(time.Duration(c.Lease), DefaultLease) }

// Validate checks what can be checked without files or the network.
func (c Config) Validate() error {
	switch {
	case len(c.prefix()) > maxPrefixLength || !prefixPattern.MatchString(c.prefix()):
		return model.Invalid("consul.prefix", "%q is not a path such as regent or teams/regent, of at most %d characters", c.Prefix, maxPrefixLength)
	case c.lease() < minLease || c.lease() > maxLease:
		return model.Invalid("consul.lease", "%v is not between %v and %v", c.lease(), minLease, maxLease)
	case c.TLS != nil && strings.HasPrefix(c.Address, "http://"):
		return model.Invalid("consul.address", "starts with http:// although tls is set")
	}
	return nil
}

// newClient returns a client with its own connection pool, and a function that closes the idle connections.
func (c Config) newClient() (client *api.Client, closeIdle func(), err error) {
	cfg := api.DefaultConfig()
	cfg.Address, cfg.Datacenter = cmp.Or(c.Address, cfg.Address), c.Datacenter
	cfg.TokenFile = cmp.Or(c.TokenFile, cfg.TokenFile)
	if c.TLS != nil {
		cfg.Scheme = "https"
		cfg.TLSConfig = api.TLSConfig{
			Address: c.TLS.ServerName, CAFile: c.TLS.CAFile, CAPath: cfg.TLSConfig.CAPath, CertFile: c.TLS.CertFile, KeyFile: c.TLS.KeyFile,
		}
	}
	// Consul's gzip makes a full load five times slower.
	cfg.Transport.DisableCompression = true
	cfg.Transport.MaxIdleConnsPerHost = maxIdleConnections
	// Most commits then leave in one system call.
	cfg.Transport.WriteBufferSize = 64 << 10
	// Over HTTP/1 a call that times out closes its connection, so a dead one is not reused.
	cfg.Transport.ForceAttemptHTTP2 = false
	// Given a unix:// address, the client library would replace the transport with its own.
	if socketPath, isSocket := strings.CutPrefix(cfg.Address, "unix://"); isSocket {
		cfg.Address = "localhost"
		cfg.Transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socketPath)
		}
	}
	if client, err = api.NewClient(cfg); err != nil {
		return nil, nil, fmt.Errorf("set up the Consul client: %w", err)
	}
	return client, cfg.HttpClient.CloseIdleConnections, nil
}
