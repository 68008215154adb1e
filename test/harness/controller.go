package harness

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver/host"
	"github.com/regent-cp/regent/internal/testserver"
)

// Config is a controller's config file. Its sections hold YAML values by field name.
type Config struct {
	Name string
	// Consul is nil for the embedded store.
	Consul, API, Monitoring map[string]string
	SecretsKeyFile          string
	// Locations holds one YAML flow mapping for each.
	Locations []string
	// Extra is more YAML for the top level, such as "manifests: [manifests]".
	Extra string
}

// Controller is a `regent serve`. Its API calls carry the admin token.
type Controller struct {
	*testserver.Process
	*API
	Cluster *Cluster
	// Config is written out by each Launch, Start and Reload.
	Config                        Config
	Addr, MonitoringAddr, DataDir string
	// Binary is the regent that Launch runs. If it is empty, that is the one under test.
	Binary string

	file string
}

// NewController adds a controller that is not started. Its locations are the
// cluster's hosts so far, or on the embedded store without any, one named local.
func (s *Cluster) NewController(name string) *Controller {
	t := s.t
	t.Helper()
	id := fmt.Sprint("controller-", len(s.Controllers)+1)
	c := &Controller{Cluster: s, Addr: testserver.ReserveAddress(t), MonitoringAddr: testserver.ReserveAddress(t), DataDir: filepath.Join(s.Dir, id), file: id + ".yaml"}
	c.API = NewAPI(t, "http://"+c.Addr, s.AdminToken)
	c.Config = Config{
		Name:           name,
		API:            map[string]string{"listen": c.Addr, "admin_token_file": "admin.token"},
		Monitoring:     map[string]string{"listen": c.MonitoringAddr},
		SecretsKeyFile: "secrets.key",
	}
	for _, h := range s.Hosts {
		c.Config.Locations = append(c.Config.Locations, HostLocation(h.Name, h.Addr))
	}
	if s.Consul != nil {
		c.Config.Consul = map[string]string{"address": s.Consul.URL}
		if s.Consul.Token != "" {
			c.Config.Consul["token_file"] = s.WriteFile("consul.token", s.Consul.Token)
		}
		if s.Consul.CA != nil {
			c.Config.Consul["tls"] = fmt.Sprintf("{ca_file: %q}", s.Consul.CA.CertFile)
		}
	} else if len(s.Hosts) == 0 {
		c.Config.Locations = []string{fmt.Sprintf("{name: local, host: {port_range: %s, path: %s}}", PortRange(t, portsPerHost), WorkloadPath())}
	}
	s.Controllers = append(s.Controllers, c)
	return c
}

// KillReplicas ends every replica of the in-process hosts of a controller that is not running.
func (c *Controller) KillReplicas() {
	directories, _ := filepath.Glob(filepath.Join(c.DataDir, "hosts", "*"))
	for _, dir := range directories {
		require.NoError(c.Cluster.t, host.KillAll(dir))
	}
}

// WriteConfig writes the config file and returns its path.
func (c *Controller) WriteConfig() string {
	var b strings.Builder
	fmt.Fprintf(&b, "name: %s\ndata_dir: %q\nsecrets_key_file: %q\n", c.Config.Name, c.DataDir, c.Config.SecretsKeyFile)
	for name, fields := range map[string]map[string]string{"consul": c.Config.Consul, "api": c.Config.API, "monitoring": c.Config.Monitoring} {
		if fields != nil {
			fmt.Fprintf(&b, "%s:\n", name)
		}
		for field, value := range fields {
			fmt.Fprintf(&b, "  %s: %s\n", field, value)
		}
	}
	fmt.Fprintf(&b, "locations: [%s]\n%s\n", strings.Join(c.Config.Locations, ", "), c.Config.Extra)
	return c.Cluster.WriteFile(c.file, b.String())
}

// Launch starts the controller, again after Kill or Stop, and does not wait.
func (c *Controller) Launch() {
	c.Cluster.t.Helper()
	c.Process = Launch(c.Cluster.t, c.Cluster.newCommand(c.Binary, "serve", "--config", c.WriteConfig()))
}

// Start is Launch, then AwaitReady.
func (c *Controller) Start() {
	c.Cluster.t.Helper()
	c.Launch()
	c.AwaitReady()
}

// Reload writes the config and sends SIGHUP.
func (c *Controller) Reload() {
	c.WriteConfig()
	c.Signal(syscall.SIGHUP)
}

// AwaitReady waits until the controller can serve the API.
func (c *Controller) AwaitReady() {
	c.Cluster.t.Helper()
	c.Await(c.Config.Name+" is ready", func() error { return c.Probe("/readyz") })
}

// AwaitHealthy waits until the controller leads and reaches every location.
func (c *Controller) AwaitHealthy() {
	c.Cluster.t.Helper()
	c.Await(c.Config.Name+" is healthy", func() error { return c.Probe("/is_healthy") })
}

// Probe asks the monitoring port. The error of a response other than 200 holds its body.
func (c *Controller) Probe(path string) error {
	r, err := c.monitoring().Try(http.MethodGet, path, "")
	if err == nil && r.Status != http.StatusOK {
		err = fmt.Errorf("%s: %d %s", path, r.Status, r.Body)
	}
	return err
}

// Metrics returns the text of /metrics.
func (c *Controller) Metrics() string {
	c.Cluster.t.Helper()
	return c.monitoring().Must(http.MethodGet, "/metrics", "").Body
}

func (c *Controller) monitoring() *API { return NewAPI(c.Cluster.t, "http://"+c.MonitoringAddr, "") }

// Command prepares a client command that talks to this controller as the admin.
func (c *Controller) Command(args ...string) *exec.Cmd {
	cmd := c.Cluster.Command(args...)
	cmd.Env = append(cmd.Env, "REGENT_ADDR="+c.URL, "REGENT_TOKEN="+c.Token)
	return cmd
}

// CLI runs a client command that has to succeed, and returns its standard output.
func (c *Controller) CLI(args ...string) string {
	c.Cluster.t.Helper()
	return MustRun(c.Cluster.t, c.Command(args...))
}
