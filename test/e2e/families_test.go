package e2e

import (
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

func TestShippedServersKeepTheirDataAndNeedTheirSecret(t *testing.T) {
	t.Parallel()
	site := harness.StartCluster(t, 2, "edge")
	leader := site.WaitForLeader()
	standby := site.FindOtherController(leader)
	pids := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(shippedServers)) {
		t.Run(name, func(t *testing.T) { pids[name] = testLifecycle(t, standby, name) })
	}

	leader.Kill()
	site.WaitForLeader(leader).AwaitHealthy()
	for name, pid := range pids {
		ref, server := "edge/"+name+"/db", shippedServers[name]
		if now := standby.AwaitState(ref, model.StateRunning).Status.Replicas[0].PID; now != pid {
			t.Errorf("the failover restarted %s", name)
		}
		expectResponse(t, server, getOutputs(standby.API, ref), server.read, persistedValue)
		standby.Must(http.MethodDelete, "/v1/instances/"+ref, "")
		standby.AwaitGone(ref)
	}
}

func expectResponse(t *testing.T, server shippedServer, o outputs, request, want string) {
	t.Helper()
	if got, err := server.ask(o, request); err != nil || !strings.Contains(got, want) {
		t.Fatalf("%s: got %q, %v; want %q", request, got, err, want)
	}
}

// testLifecycle never retries a client: running has to mean that the server serves.
func testLifecycle(t *testing.T, c *harness.Controller, name string) (pid int) {
	server, ref, a := shippedServers[name], "edge/"+name+"/db", c.As(t, c.Token)
	testserver.RequireProgram(t, server.program)
	inst := a.RunInstance(ref, "{}")
	first := getOutputs(a, ref)
	expectOnlyDeclaredPorts(t, inst)
	for _, request := range server.write {
		expectResponse(t, server, first, request, "")
	}
	var stillIn func(outputs) bool
	if name == "jupyter" {
		stillIn = logInToJupyter(t, first)
	}
	restartedBy := func(args ...string) outputs {
		t.Helper()
		harness.MustRun(t, c.Command(args...))
		before := inst.Status.Replicas[0].PID
		if inst = a.AwaitState(ref, model.StateRunning); inst.Status.Replicas[0].PID == before || inst.Status.Pending != "" {
			t.Fatalf("after %v: %+v", args, inst.Status)
		}
		return getOutputs(a, ref)
	}
	restartedBy("restart", ref)
	o := restartedBy("set", ref, server.change)
	if stillIn != nil && !stillIn(o) {
		t.Error("a restart signed the browser out")
	}
	o = restartedBy("secrets", "rotate", ref)
	expectResponse(t, server, o, server.readChanged, server.changed)
	for what, secret := range map[string]string{"no secret": "", "the old secret": first[server.secret]} {
		if got, err := server.ask(o.withSecret(server.secret, secret), server.read); err == nil || strings.Contains(got, persistedValue) {
			t.Errorf("with %s: got %q", what, got)
		}
	}
	if stillIn != nil && stillIn(o) {
		t.Error("a login outlived its token")
	}

	crashed := inst.Status.Replicas[0].PID
	if err := syscall.Kill(crashed, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	inst = a.AwaitInstance(ref, "is back", func(i model.Instance) bool {
		return i.Status.State == model.StateRunning && i.Status.Replicas[0].PID != crashed
	})
	expectResponse(t, server, o, server.read, persistedValue)
	if logs := a.Must(http.MethodGet, "/v1/instances/"+ref+"/logs", "").Body; strings.Contains(logs, o[server.secret]) || strings.Contains(logs, first[server.secret]) {
		t.Errorf("a secret is in the logs:\n%s", logs)
	}
	return inst.Status.Replicas[0].PID
}

func expectOnlyDeclaredPorts(t *testing.T, inst model.Instance) {
	t.Helper()
	const listening = 10
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		t.Fatal(err)
	}
	process, err := fs.Proc(inst.Status.Replicas[0].PID)
	if err != nil {
		t.Fatal(err)
	}
	open, _ := process.FileDescriptorTargets()
	v4, _ := fs.NetTCP()  //nolint:staticcheck // Netlink is faster, which a test does not need.
	v6, _ := fs.NetTCP6() //nolint:staticcheck // The same.
	got := map[string]bool{}
	for _, socket := range append(v4, v6...) {
		if socket.St == listening && slices.Contains(open, fmt.Sprintf("socket:[%d]", socket.Inode)) {
			got[net.JoinHostPort(socket.LocalAddr.String(), strconv.FormatUint(socket.LocalPort, 10))] = true
		}
	}
	want := map[string]bool{}
	for _, endpoints := range inst.Status.Endpoints {
		want[endpoints[0]] = true
	}
	if !maps.Equal(got, want) {
		t.Errorf("it listens on %v, and declares %v", got, want)
	}
}

func TestServiceRunsAnyCommandLine(t *testing.T) {
	t.Parallel()
	testserver.RequireProgram(t, "python3")
	c := harness.StartStandalone(t)
	const ref = "local/service/files"
	c.RunInstance(ref, `
options:
  command: |
    printf '%s|' "$MODE" "$API_KEY" "$REPLICA" >>"$DATA_DIR/seen"
    exec python3 -m http.server $PORT --bind $BIND --directory "$DATA_DIR"
  env: {MODE: 0755}
  check: /seen
secrets: {API_KEY: 'a "b" ${c} &'}`)
	c.Must(http.MethodPut, "/v1/instances/"+ref+"/secrets?wait=60s", `{"API_KEY": "second"}`)
	c.AwaitState(ref, model.StateRunning)
	got := harness.NewAPI(t, getOutputs(c.API, ref)["url"], "").Must(http.MethodGet, "seen", "").Body
	if want := `0755|a "b" ${c} &|0|0755|second|0|`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAMissingProgramSaysWhatToInstall(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	c.Must(http.MethodPut, "/v1/instances/local/postgres/db", "options: {version: 999}")
	if reason := c.AwaitState("local/postgres/db", model.StateFailed).Status.Reason; !strings.Contains(reason, "Install the postgresql package") {
		t.Errorf("the reason is %q", reason)
	}
}

func TestIdleJupyterIsSuspendedAndReturns(t *testing.T) {
	t.Parallel()
	testserver.RequireProgram(t, "jupyter-notebook")
	c := harness.StartStandalone(t)
	const ref = "local/jupyter/lab"
	jupyter := shippedServers["jupyter"]
	c.RunInstance(ref, "{}")

	// The second cell sets the timeout itself, then works in silence for longer than that.
	// The first returns the server time to connect to the new kernel, which it tries every 200 ms.
	cells := fmt.Sprintf(`
import ipykernel, time, urllib.request as r
time.sleep(0.5)
# %%%%
r.urlopen(r.Request(%q, b'{"idle_timeout": "3s"}', {"Authorization": %q, "Content-Type": "application/json"}, method="PATCH"))
time.sleep(7)
open("note", "w").write(%q)
print("finished over", ipykernel.get_connection_info(unpack=True)["transport"])`, c.URL+"/v1/instances/"+ref, "Bearer "+c.Token, persistedValue)
	expectResponse(t, jupyter, getOutputs(c.API, ref), cells, "finished over ipc")
	c.AwaitState(ref, model.StateSuspended)

	c.Must(http.MethodPatch, "/v1/instances/"+ref, `{"idle_timeout": "1h"}`)
	c.CLI("start", ref)
	expectResponse(t, jupyter, getOutputs(c.API, ref), jupyter.read, persistedValue)
}
