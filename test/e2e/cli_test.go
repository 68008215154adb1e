package e2e

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

func TestCLIWaitsThroughAFailover(t *testing.T) {
	t.Parallel()
	site := harness.StartCluster(t, 2, "edge")
	leader := site.WaitForLeader()
	standby := site.FindOtherController(leader)
	leader.Must("PUT", "/v1/families/shy", `
workload:
  command: [/bin/sh, -c, 'trap "touch $HOME/ready" USR1; echo waiting; while sleep 0.1; do :; done']
  check: {command: [/bin/sh, -c, 'test -e $HOME/ready']}
  stop: {timeout: 1s}`)
	create := harness.Launch(t, leader.Command("create", "edge/shy/one", "--addr", leader.URL+","+standby.URL))
	create.AwaitOutput("is starting")
	testserver.WaitUntil(t, "the replica waits", func() bool {
		return strings.Contains(standby.Do("GET", "/v1/instances/edge/shy/one/logs", "").Body, "waiting")
	})
	inst := standby.AwaitInstance("edge/shy/one", "has a pid", func(i model.Instance) bool {
		return len(i.Status.Replicas) > 0 && i.Status.Replicas[0].PID > 0
	})

	leader.Kill()
	if err := syscall.Kill(inst.Status.Replicas[0].PID, syscall.SIGUSR1); err != nil {
		t.Fatal(err)
	}
	if status := create.Wait(); status != 0 || !strings.Contains(create.Output(), "edge/shy/one is running") {
		t.Errorf("it ended with status %d:\n%s", status, create.Output())
	}
}

func TestCLIOverHTTPS(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	proxy := httptest.NewUnstartedServer(newProxy(func() *harness.Controller { return c }))
	proxy.Config.ErrorLog = log.New(io.Discard, "", 0)
	proxy.StartTLS()
	t.Cleanup(proxy.Close)
	if out, err := c.Command("whoami", "--addr", proxy.URL).CombinedOutput(); err == nil || !strings.Contains(string(out), "certificate") {
		t.Errorf("an unknown authority gave %v: %s", err, out)
	}
	ca := c.Cluster.WriteFile("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw})))
	if out := c.CLI("whoami", "--addr", proxy.URL, "--ca-file", ca); !strings.Contains(out, "admin") {
		t.Errorf("got %s", out)
	}
}

func TestCLILosesNoneOfTwoFirstSettings(t *testing.T) {
	t.Parallel()
	c := harness.StartStandalone(t)
	// The proxy lets another admin save between the command's read and its write.
	var rival sync.Once
	onward := newProxy(func() *harness.Controller { return c })
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			rival.Do(func() { _, _ = c.Try("PUT", "/v1/settings", "log_level: warn") })
		}
		onward.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	c.CLI("settings", "set", "locations.local.paused=true", "--addr", proxy.URL)
	if got := c.CLI("settings"); !strings.Contains(got, "log_level: warn") || !strings.Contains(got, "paused: true") {
		t.Errorf("the settings are:\n%s", got)
	}
}
