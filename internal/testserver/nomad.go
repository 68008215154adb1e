package testserver

import (
	"cmp"

	"github.com/stretchr/testify/require"

	_ "embed"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"text/template"

	"github.com/hashicorp/nomad/api"
)

//go:embed nomad.hcl.tmpl
var nomadTemplate string

// nomadRootToken is the management token of a throwaway agent with ACLs.
const nomadRootToken = "00000000-0000-4000-8000-000000000002"

// NomadOptions chooses a kind of agent. The zero value is a server that also runs raw_exec tasks.
type NomadOptions struct {
	ACL bool
	// ServerOnly runs no tasks, and starts sooner.
	ServerOnly bool
	// Ports is how many dynamic ports the tasks have; by default 128.
	Ports int
	// Exec also enables the exec task driver, which needs root.
	Exec bool
	// ChrootFiles maps more files or directories to their paths in each exec task's
	// chroot. The files there are hard links, so a test maps its own to write to them.
	ChrootFiles map[string]string
}

// Nomad is one agent, which keeps its ports, data and tasks across restarts.
type Nomad struct {
	*Process
	// Addr is the host:port of the API, and URL the same with its scheme.
	Addr, URL string
	// Token may do anything, and Client has it. It is empty without ACLs.
	Token  string
	Client *api.Client

	t                  testing.TB
	program, directory string
	settings           nomadSettings
}

type nomadSettings struct {
	DataDir                                      string
	HTTP, RPC, Serf, Unused, FirstPort, LastPort int
	ACL, Client, Exec                            bool
	ChrootFiles                                  map[string]string
}

// StartNomad starts an agent and waits until it can run tasks. They end with the test.
func StartNomad(t testing.TB, o NomadOptions) *Nomad {
	t.Helper()
	if o.Exec {
		RequireRoot(t)
	}
	n := &Nomad{t: t, program: RequireProgram(t, "nomad")}
	var err error
	// Not t.TempDir: the test's name would make the paths of Nomad's sockets too long.
	n.directory, err = os.MkdirTemp("", "nomad")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(n.directory)) })
	port, _ := ReservePortRange(t, 4)
	n.settings = nomadSettings{DataDir: filepath.Join(n.directory, "data"), HTTP: port, RPC: port + 1, Serf: port + 2, Unused: port + 3, ACL: o.ACL}
	n.settings.FirstPort, n.settings.LastPort = ReservePortRange(t, cmp.Or(o.Ports, 128))
	n.settings.Exec, n.settings.ChrootFiles = o.Exec, o.ChrootFiles
	n.Addr = formatLoopbackAddress(port)
	n.URL = "http://" + n.Addr
	if o.ACL {
		n.Token = nomadRootToken
	}
	n.Client, err = api.NewClient(&api.Config{Address: n.URL, SecretID: n.Token})
	require.NoError(t, err)
	t.Cleanup(n.Client.Close)
	n.endTasksWithTest()

	// A client that registers before the server has its keyring backs off for 30 s.
	n.Start()
	n.AwaitOutput("initialized keyring")
	if o.ACL {
		n.Await("Nomad has ACLs", func() error {
			_, _, err := n.Client.ACLTokens().BootstrapOpts(n.Token, nil)
			return err
		})
	}
	if !o.ServerOnly {
		n.Kill()
		n.settings.Client = true
		n.Start()
	}
	n.AwaitReady()
	return n
}

// Start starts the agent, again after Kill or Stop, and does not wait for it.
func (n *Nomad) Start() {
	n.t.Helper()
	var config strings.Builder
	require.NoError(n.t, template.Must(template.New("").Parse(nomadTemplate)).Execute(&config, n.settings))
	cmd := exec.Command(n.program, "agent", "-config", WriteFile(n.t, n.directory, "nomad.hcl", config.String()))
	// Everything that the agent starts works in this directory or below it, which is how it is found.
	cmd.Dir = n.directory
	cmd.Env = append(os.Environ(), "TMPDIR="+n.directory) // Where a killed task's executor leaves its socket.
	n.Process = Start(n.t, cmd)
}

// AwaitReady waits until the agent leads and its node, if it has one, takes tasks.
func (n *Nomad) AwaitReady() {
	n.t.Helper()
	n.Await("Nomad is ready", func() error {
		nodes, _, err := n.Client.Nodes().List(nil)
		if err == nil && n.settings.Client && (len(nodes) == 0 || nodes[0].Status != api.NodeStatusReady) {
			return errors.New("its node is not ready")
		}
		return err
	})
}

// NewToken makes a token that has only the given policy, in HCL.
func (n *Nomad) NewToken(name, rules string) string {
	n.t.Helper()
	_, err := n.Client.ACLPolicies().Upsert(&api.ACLPolicy{Name: name, Rules: rules}, nil)
	require.NoError(n.t, err)
	token, _, err := n.Client.ACLTokens().Create(&api.ACLToken{Type: "client", Policies: []string{name}}, nil)
	require.NoError(n.t, err)
	return token.SecretID
}
