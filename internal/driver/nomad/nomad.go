// Package nomad runs workloads on a Nomad cluster.
//
// A deployment is a service job with one task group per replica, so that each
// replica has its own volumes and can be replaced on its own. A replacement
// that is not due yet is stored in the job as a group with a count of
// zero, and the leader's watch promotes it.
package nomad

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"go.uber.org/atomic"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// The task drivers that a location can use.
const (
	Exec    = "exec"
	Docker  = "docker"
	RawExec = "raw_exec"
)

// Nomad allows one client address 100 connections by default. Followed logs, and reads that are forwarded
// to a node, have separate connection pools, so that they cannot starve the other calls.
const (
	maxCalls     = 24
	maxNodeReads = 12
	maxStreams   = 60
	// maxFollowers allows each follower three streams: a task's stdout and stderr, and one more while the task is replaced.
	maxFollowers = maxStreams / 3
)

// callTimeout bounds the requests that the driver makes in the background.
const callTimeout = 10 * time.Second

// Config is a location's `nomad` section.
type Config struct {
	Address     string   `json:"address"`
	Namespace   string   `json:"namespace,omitempty"`
	TaskDriver  string   `json:"task_driver,omitempty"`
	TokenFile   string   `json:"token_file,omitempty"`
	TLS         TLS      `json:"tls,omitzero"`
	NodePool    string   `json:"node_pool,omitempty"`
	Datacenters []string `json:"datacenters,omitempty"`
	// CoreMHz is what one CPU of a workload reserves, since Nomad counts in MHz.
	CoreMHz int `json:"core_mhz,omitempty"`
}

// TLS configures the verification of Nomad's certificate, and the client certificate.
type TLS struct {
	CAFile     string `json:"ca_file,omitempty"`
	CertFile   string `json:"cert_file,omitempty"`
	KeyFile    string `json:"key_file,omitempty"`
	ServerName string `json:"server_name,omitempty"`
}

// Driver is a driver.Driver and a driver.UsageProvider on one namespace of a Nomad cluster.
type Driver struct {
	cfg          Config
	log          *zap.Logger
	client       *api.Client
	nodeClient   *api.Client
	streamClient *api.Client
	locks        *jobLocks
	cpu          driver.CPUAccumulator
	paused       atomic.Bool
	followers    *semaphore.Weighted
}

var (
	_ driver.Driver        = (*Driver)(nil)
	_ driver.UsageProvider = (*Driver)(nil)
	_ driver.Pauser        = (*Driver)(nil)
)

// New checks cfg and reads the files that it names. It does not contact Nomad.
func New(cfg Config, log *zap.Logger) (*Driver, error) {
	cfg.Namespace = cmp.Or(cfg.Namespace, api.DefaultNamespace)
	cfg.TaskDriver = cmp.Or(cfg.TaskDriver, Exec)
	cfg.NodePool = cmp.Or(cfg.NodePool, api.NodePoolDefault)
	cfg.CoreMHz = cmp.Or(cfg.CoreMHz, 2000)
	if len(cfg.Datacenters) == 0 {
		cfg.Datacenters = []string{"*"}
	}
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	token, err := readToken(cfg.TokenFile)
	if err != nil {
		return nil, fmt.Errorf("token_file: %w", err)
	}
	d := &Driver{cfg: cfg, log: log, locks: newJobLocks(), followers: semaphore.NewWeighted(maxFollowers)}
	if d.client, err = cfg.newClient(token, maxCalls); err != nil {
		return nil, err
	}
	if d.nodeClient, err = cfg.newClient(token, maxNodeReads); err != nil {
		return nil, err
	}
	if d.streamClient, err = cfg.newClient(token, maxStreams); err != nil {
		return nil, err
	}
	return d, nil
}

// Close closes the driver's idle connections. Workloads keep running.
func (d *Driver) Close() error {
	d.client.Close()
	d.nodeClient.Close()
	d.streamClient.Close()
	return nil
}

// Pause implements driver.Pauser.
func (d *Driver) Pause(paused bool) { d.paused.Store(paused) }

// Validate checks the fields of c without reading the files that they name.
func (c Config) Validate() error {
	u, err := url.Parse(c.Address)
	switch {
	case err != nil, u.Host == "", u.Scheme != "http" && u.Scheme != "https":
		return model.Invalid("address", "must be Nomad's http or https URL, such as http://127.0.0.1:4646")
	case u.Scheme == "http" && c.TLS != TLS{}:
		return model.Invalid("tls", "requires an https address")
	case !slices.Contains([]string{"", Exec, Docker, RawExec}, c.TaskDriver):
		return model.Invalid("task_driver", "%q is not one of exec, docker and raw_exec", c.TaskDriver)
	case c.Namespace == api.AllNamespacesNamespace:
		return model.Invalid("namespace", "%q is a wildcard, and must be a single namespace", c.Namespace)
	case c.CoreMHz < 0:
		return model.Invalid("core_mhz", "%d is negative", c.CoreMHz)
	}
	return nil
}

func readToken(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	data, err := os.ReadFile(path)
	token := strings.TrimSpace(string(data))
	if err == nil && token == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	return token, err
}

func (c Config) newClient(token string, connections int) (*api.Client, error) {
	client := &http.Client{Transport: &http.Transport{
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: callTimeout,
		MaxConnsPerHost:     connections,
		MaxIdleConnsPerHost: connections,
		IdleConnTimeout:     time.Minute,
	}}
	err := api.ConfigureTLS(client, &api.TLSConfig{
		CACert: c.TLS.CAFile, ClientCert: c.TLS.CertFile, ClientKey: c.TLS.KeyFile, TLSServerName: c.TLS.ServerName,
	})
	if err != nil {
		return nil, fmt.Errorf("tls: %w", err)
	}
	return api.NewClient(&api.Config{
		Address: strings.TrimSuffix(c.Address, "/"), Namespace: c.Namespace, SecretID: token, HttpClient: client,
	})
}

func (d *Driver) traits() model.Traits {
	confined := d.cfg.TaskDriver != RawExec
	return model.Traits{Isolated: confined, EnforcesLimits: confined}
}

func queryOptions(ctx context.Context) *api.QueryOptions {
	return new(api.QueryOptions).WithContext(ctx)
}

func writeOptions(ctx context.Context) *api.WriteOptions {
	return new(api.WriteOptions).WithContext(ctx)
}

// httpStatus returns the status of an error response from Nomad, or 0 for any other error.
func httpStatus(err error) int {
	if response, ok := errors.AsType[api.UnexpectedResponseError](err); ok {
		return response.StatusCode()
	}
	return 0
}
