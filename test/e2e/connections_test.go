package e2e

import (
	"io"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

func TestStalledConnectionsLeaveDescriptorsForReplicas(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, nil).NewController("solo")
	cmd := c.Cluster.Command("serve", "--config", c.WriteConfig())
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -n 256 && exec "$@"`, "sh"}, cmd.Args...)
	c.Process = harness.Launch(t, cmd)
	c.AwaitHealthy()
	const ref = "local/hello/web"
	pid := c.RunInstance(ref, "{}").Status.Replicas[0].PID
	for _, address := range []string{c.Addr, c.MonitoringAddr} {
		for range 300 {
			connection, err := net.Dial("tcp", address)
			if err != nil {
				t.Fatal(err)
			}
			defer connection.Close()
			// The controller may already have evicted the connection.
			_, _ = io.WriteString(connection, "PUT /v1/settings HTTP/1.1\r\nHost: a\r\nContent-Length: 100\r\n\r\nx")
		}
	}
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	c.AwaitInstance(ref, "has restarted", func(i model.Instance) bool {
		return i.Status.State == model.StateRunning && i.Status.Replicas[0].PID != pid
	})
	c.AwaitHealthy()
	if strings.Contains(c.Output(), "too many open files") {
		t.Error("the controller ran out of descriptors")
	}
}
