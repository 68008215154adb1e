package harness

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver/host"
	"github.com/regent-cp/regent/internal/testserver"
)

// portsPerHost is the size of the port range that a host gets by default.
const portsPerHost = 64

// Host is a `regent host`. Its fields are read at each Start.
type Host struct {
	*testserver.Process
	Name, Addr, DataDir string
	PortRange           string
	// Extra is more YAML for its config.
	Extra string
	// Binary is the regent that Start runs. If it is empty, that is the one under test.
	Binary string

	cluster *Cluster
}

// NewHost adds a host, which controllers made later have as a location. It is not started.
func (s *Cluster) NewHost(name string) *Host {
	s.t.Helper()
	h := &Host{Name: name, Addr: testserver.ReserveAddress(s.t), DataDir: filepath.Join(s.Dir, "host-"+name), PortRange: PortRange(s.t, portsPerHost), cluster: s}
	s.Hosts = append(s.Hosts, h)
	return h
}

// Start starts the host, again after Kill or Stop, and waits until it listens.
func (h *Host) Start() {
	h.cluster.t.Helper()
	config := h.cluster.WriteFile("host-"+h.Name+".yaml", fmt.Sprintf(
		"listen: %s\ndata_dir: %q\ntoken_file: host.token\nport_range: %s\npath: %s\n%s\n", h.Addr, h.DataDir, h.PortRange, WorkloadPath(), h.Extra))
	h.Process = Launch(h.cluster.t, h.cluster.newCommand(h.Binary, "host", "--config", config))
	h.Await("host "+h.Name+" listens", func() error { return Dial(h.Addr) })
}

// KillReplicas ends every replica of a host that is not running, as a reboot would.
func (h *Host) KillReplicas() { require.NoError(h.cluster.t, host.KillAll(h.DataDir)) }

// HostLocation is the entry in Config.Locations for a host of the cluster at addr.
func HostLocation(name, addr string) string {
	return fmt.Sprintf(`{name: %s, host: {address: "http://%s", token_file: host.token}}`, name, addr)
}

// WorkloadPath is a host's `path`. It leads replicas to a Redis that was
// fetched rather than installed.
func WorkloadPath() string {
	if redis := testserver.FindProgram("redis-server"); redis != "" && !strings.HasPrefix(redis, "/usr/") {
		return fmt.Sprintf("[%q]", filepath.Dir(redis))
	}
	return "[]"
}

// PortRange reserves n ports, spelled as a host's port_range.
func PortRange(t testing.TB, n int) string {
	t.Helper()
	first, last := testserver.ReservePortRange(t, n)
	return fmt.Sprintf("%d-%d", first, last)
}

// Dial reports whether addr accepts a connection.
func Dial(addr string) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}
