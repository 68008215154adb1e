package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// startHAProxy runs the shipped config, with nothing changed but its ports.
func startHAProxy(t *testing.T, s *harness.Cluster) (p *testserver.Process, balanced, leaderOnly *harness.API) {
	shipped, err := os.ReadFile(filepath.Join(harness.Checkout(t), "configs", "haproxy.cfg"))
	if err != nil {
		t.Fatal(err)
	}
	api, leader := testserver.ReserveAddress(t), testserver.ReserveAddress(t)
	ports := []string{"127.0.0.1:7700", api, "127.0.0.1:7701", leader, "127.0.0.1:7702", testserver.ReserveAddress(t)}
	for i, c := range s.Controllers {
		_, monitoring, _ := strings.Cut(c.MonitoringAddr, ":")
		ports = append(ports, fmt.Sprintf("127.0.0.1:%d port %d", 7720+10*i, 7721+10*i), c.Addr+" port "+monitoring)
	}
	config := strings.NewReplacer(ports...).Replace(string(shipped))
	if strings.Contains(config, ":77") {
		t.Fatalf("a shipped port is left:\n%s", config)
	}
	p = testserver.Start(t, exec.Command(testserver.RequireProgram(t, "haproxy"), "-db", "-f", s.WriteFile("haproxy.cfg", config)))
	p.Await("HAProxy listens", func() error { return harness.Dial(api) })
	return p, harness.NewAPI(t, "http://"+api, s.AdminToken), harness.NewAPI(t, "http://"+leader, s.AdminToken)
}

func TestNoCallThroughHAProxyFailsAcrossAFailover(t *testing.T) {
	t.Parallel()
	s := harness.StartCluster(t, 3, "edge")
	haproxy, balanced, leaderOnly := startHAProxy(t, s)
	balanced.HTTP.Transport = &http.Transport{MaxIdleConnsPerHost: 8}
	awaitLeaderBackEnd := func() {
		t.Helper()
		streak := 0
		testserver.WaitUntil(t, "the leader's back end reaches only the leader", func() bool {
			r := leaderOnly.Do(http.MethodGet, "/v1/status", "")
			if streak++; !strings.Contains(r.Body, `"controller":"`+s.WaitForLeader().Config.Name+`"`) {
				streak = 0
			}
			return streak == 6
		})
	}
	awaitLeaderBackEnd()

	var rounds atomic.Int64
	var clients sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer clients.Wait()
	defer stop()
	for client := range 8 {
		clients.Go(func() {
			path := fmt.Sprint("/v1/instances/edge/hello/client-", client)
			for n := 0; ctx.Err() == nil; n++ {
				written := fmt.Sprintf(`{"n":"%d"}`, n)
				put, err := balanced.Try(http.MethodPut, path, `{"active":false,"labels":`+written+`}`)
				if err != nil || put.Status/100 != 2 {
					t.Errorf("PUT: %v %d %s", err, put.Status, put.Body)
				} else if got, err := balanced.Try(http.MethodGet, path, ""); err != nil || !strings.Contains(got.Body, written) {
					t.Errorf("GET after writing %s: %v %d %s", written, err, got.Status, got.Body)
				}
				rounds.Add(1)
			}
		})
	}
	keepLoad := func() {
		t.Helper()
		goal := rounds.Load() + 200
		testserver.WaitUntil(t, "the clients make progress", func() bool { return rounds.Load() >= goal })
	}

	keepLoad()
	killed := s.WaitForLeader()
	killed.Kill()
	keepLoad()
	awaitLeaderBackEnd()

	killed.Start()
	keepLoad()
	s.WaitForLeader().Stop()
	keepLoad()
	awaitLeaderBackEnd()

	stop()
	balanced.Must(http.MethodPut, "/v1/instances/edge/hello/web", "{}")
	balanced.AwaitState("edge/hello/web", model.StateRunning)

	seen := len(haproxy.Output())
	s.Consul.Kill()
	testserver.WaitUntil(t, "no controller is ready", func() bool {
		return strings.Contains(haproxy.Output()[seen:], "'api' has no server available")
	})
	balanced.Must(http.MethodGet, "/v1/instances/edge/hello/web?stale=true", "")
}
