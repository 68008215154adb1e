package testserver

import (
	"github.com/stretchr/testify/require"

	_ "embed"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"text/template"

	"github.com/hashicorp/consul/api"
)

//go:embed consul.hcl.tmpl
var consulTemplate string

// consulRootToken is the management token of a throwaway server with ACLs.
const consulRootToken = "00000000-0000-4000-8000-000000000001"

// ConsulOptions chooses a kind of cluster. The zero value is one plain server.
type ConsulOptions struct {
	Servers int
	// ACL denies everything by default.
	ACL bool
	// TLS serves the API over HTTPS alone.
	TLS bool
	DNS bool
}

// Consul is a cluster of Consul servers. Its embedded server is the first.
type Consul struct {
	*ConsulServer
	Servers []*ConsulServer
	// Token may do anything. It is empty without ACLs.
	Token string
	// CA signed the servers' certificate. It is nil without TLS.
	CA *CA
}

// ConsulServer is one server, which keeps its ports and data across restarts.
type ConsulServer struct {
	*Process
	// Addr is the host:port of the API, and URL the same with its scheme.
	Addr, URL string
	// DNSAddr is the host:port of DNS, if that was asked for.
	DNSAddr string
	// RaftAddr is how Status().Leader() names this server.
	RaftAddr string
	// Client talks to this server with the cluster's Token.
	Client *api.Client

	t               testing.TB
	program, config string
}

type consulSettings struct {
	KeyPair
	Index, Servers              int
	HTTP, HTTPS, Serf, RPC, DNS int
	DataDir, Token              string
	Peers                       []string
}

// StartConsul starts a cluster and waits until it takes writes.
func StartConsul(t testing.TB, o ConsulOptions) *Consul {
	t.Helper()
	program := RequireProgram(t, "consul")
	c := &Consul{}
	s := consulSettings{Servers: max(o.Servers, 1), HTTP: -1, HTTPS: -1, DNS: -1}
	if o.ACL {
		c.Token, s.Token = consulRootToken, consulRootToken
	}
	if o.TLS {
		c.CA = NewCA(t)
		s.KeyPair = c.CA.Issue("consul")
	}
	for s.Index = range s.Servers {
		port, _ := ReservePortRange(t, 4)
		directory := t.TempDir()
		s.DataDir, s.Serf, s.RPC = filepath.Join(directory, "data"), port+1, port+2
		server := &ConsulServer{Addr: formatLoopbackAddress(port), RaftAddr: formatLoopbackAddress(s.RPC), t: t, program: program}
		client := &api.Config{Token: c.Token}
		if o.TLS {
			s.HTTPS, server.URL, client.TLSConfig.CAFile = port, "https://"+server.Addr, c.CA.CertFile
		} else {
			s.HTTP, server.URL = port, "http://"+server.Addr
		}
		if o.DNS {
			s.DNS, server.DNSAddr = port+3, formatLoopbackAddress(port+3)
		}
		var config strings.Builder
		require.NoError(t, template.Must(template.New("").Parse(consulTemplate)).Execute(&config, s))
		server.config = WriteFile(t, directory, "consul.hcl", config.String())

		var err error
		client.Address = server.URL
		server.Client, err = api.NewClient(client)
		require.NoError(t, err)
		server.Start()
		c.Servers = append(c.Servers, server)
		s.Peers = append(s.Peers, formatLoopbackAddress(s.Serf))
	}
	c.ConsulServer = c.Servers[0]
	for _, server := range c.Servers {
		server.AwaitReady()
	}
	return c
}

// Start starts the server, again after Kill or Stop, and does not wait for it.
func (s *ConsulServer) Start() {
	s.t.Helper()
	s.Process = Start(s.t, exec.Command(s.program, "agent", "-config-file", s.config))
}

// AwaitReady waits until the server can make a session, which needs a Raft
// leader and the server's own entry in the catalog.
func (s *ConsulServer) AwaitReady() {
	s.t.Helper()
	s.Await("Consul takes writes", func() error {
		id, _, err := s.Client.Session().CreateNoChecks(nil, nil)
		if err == nil {
			_, err = s.Client.Session().Destroy(id, nil)
		}
		return err
	})
}

// NewToken makes a token that has only the given policy, in HCL.
func (c *Consul) NewToken(name, rules string) string {
	t := c.t
	t.Helper()
	var policy *api.ACLPolicy
	// A new server refuses policies until it has left its legacy ACL mode.
	WaitUntilNoError(t, "Consul takes the policy", func() (err error) {
		policy, _, err = c.Client.ACL().PolicyCreate(&api.ACLPolicy{Name: name, Rules: rules}, nil)
		return err
	})
	token, _, err := c.Client.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLLink{{ID: policy.ID}}}, nil)
	require.NoError(t, err)
	return token.SecretID
}
