package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// awaitLockHolder waits until the lock has a holder other than the session given.
func awaitLockHolder(t *testing.T, s *harness.Cluster, notBy string) (lock *api.KVPair) {
	t.Helper()
	testserver.WaitUntilNoError(t, "the lock is held", func() (err error) {
		lock, _, err = s.Consul.Client.KV().Get("regent/lock/leader", nil)
		if err == nil && (lock == nil || lock.Session == "" || lock.Session == notBy) {
			err = fmt.Errorf("it is %+v", lock)
		}
		return err
	})
	return lock
}

// deposeThroughConsul destroys the leader's session, and waits for the next term.
func deposeThroughConsul(t *testing.T, s *harness.Cluster) {
	t.Helper()
	session := awaitLockHolder(t, s, "").Session
	if _, err := s.Consul.Client.Session().Destroy(session, nil); err != nil {
		t.Fatal(err)
	}
	awaitLockHolder(t, s, session)
}

func TestRedisOutlivesItsLeaders(t *testing.T) {
	t.Parallel()
	testserver.RequireProgram(t, "redis-server")
	s := harness.StartCluster(t, 3, "edge", "core")
	first := s.WaitForLeader()
	redis := s.FindOtherController(first).RunInstance("edge/redis/cache", "options: {memory_mb: 64}")
	redisCLI := func(c *harness.Controller, args ...string) string {
		// Without a user name, redis-cli would send an empty one.
		url := strings.Replace(harness.Get[map[string]string](c.API, "/v1/instances/edge/redis/cache/outputs")["url"], "//:", "//default:", 1)
		return strings.TrimSpace(harness.MustRun(t, exec.Command(testserver.RequireProgram(t, "redis-cli"), append([]string{"-u", url}, args...)...)))
	}
	redisCLI(first, "SET", "greeting", "hello")
	for _, c := range s.Controllers {
		c.RequireNotRestarted(redis)
	}

	var holder struct {
		Name, Host string
		PID        int
	}
	hostname, _ := os.Hostname()
	value := awaitLockHolder(t, s, "").Value
	if err := json.Unmarshal(value, &holder); err != nil || holder.Name != first.Config.Name || holder.Host != hostname || holder.PID != first.Pid() {
		t.Errorf("the lock of %s (pid %d) says %s", first.Config.Name, first.Pid(), value)
	}

	first.Kill()
	second := s.WaitForLeader()
	second.AwaitHealthy()
	s.FindOtherController(second).RunInstance("core/hello/after-kill", "{}")
	second.RequireNotRestarted(redis)

	deposeThroughConsul(t, s)
	second.RunInstance("core/hello/after-destroy", "{}")
	second.RequireNotRestarted(redis)

	// Each old leader competes again: it leads once it is the only one left.
	s.FindOtherController(second).Stop()
	second.AwaitHealthy()
	first.Start()
	if code := second.Stop(); code != 0 {
		t.Errorf("SIGTERM gave exit status %d", code)
	}
	first.AwaitHealthy()
	first.RequireNotRestarted(redis)
	if got := redisCLI(first, "GET", "greeting"); got != "hello" {
		t.Errorf("Redis has %q", got)
	}
}

func TestOnlyTheLeaderExportsInstances(t *testing.T) {
	t.Parallel()
	s := harness.StartCluster(t, 2, "edge")
	leader := s.WaitForLeader()
	leader.RunInstance("edge/hello/web", "{}")
	leading, standing := leader.Metrics(), s.FindOtherController(leader).Metrics()
	for _, series := range []string{"\nregent_leader 1", `regent_instances{family="hello",location="edge",state="running"} 1`, `regent_location_healthy{location="edge"} 1`} {
		if !strings.Contains(leading, series) || strings.Contains(standing, series) {
			t.Errorf("%s is not exported by the leader alone", series)
		}
	}
	for _, series := range []string{"\nregent_leader 0", "\nregent_store_", "\nregent_lock_", "\nregent_build_info"} {
		if !strings.Contains(standing, series) {
			t.Errorf("a standby does not export %s", series)
		}
	}
}

func TestAHungHostDoesNotKeepADeposedLeaderFromLeadingAgain(t *testing.T) {
	t.Parallel()
	s := harness.StartCluster(t, 1, "edge", "core")
	c := s.WaitForLeader()
	s.Hosts[0].Signal(syscall.SIGSTOP)
	c.Must(http.MethodPut, "/v1/instances/edge/hello/stuck", "{}")
	c.RunInstance("core/hello/before", "{}")

	deposeThroughConsul(t, s)
	c.RunInstance("core/hello/after", "{}")
	if err := c.Probe("/is_healthy/edge"); err == nil || c.Probe("/is_healthy/core") != nil {
		t.Errorf("edge gives %v and core %v", err, c.Probe("/is_healthy/core"))
	}
	s.Hosts[0].Signal(syscall.SIGCONT)
	c.AwaitState("edge/hello/stuck", model.StateRunning)
}

func awaitWarning(t *testing.T, c *harness.Controller, words ...string) {
	t.Helper()
	testserver.WaitUntilNoError(t, fmt.Sprint("status warns of ", words), func() error {
		warnings := strings.Join(harness.Get[model.Status](c.API, "/v1/status").Problems, "\n")
		for _, word := range words {
			if !strings.Contains(warnings, word) {
				return fmt.Errorf("it warns of %q", warnings)
			}
		}
		if len(words) == 0 && warnings != "" {
			return fmt.Errorf("it warns of %q", warnings)
		}
		return nil
	})
}

func TestControllersWithTheSameNameDamageNothing(t *testing.T) {
	t.Parallel()
	s := harness.StartCluster(t, 1, "edge")
	first := s.WaitForLeader()
	web := first.RunInstance("edge/hello/web", "{}")
	twin := s.NewController(first.Config.Name)
	twin.Start()
	for _, c := range s.Controllers {
		awaitWarning(t, c, "are named ctl-1", fmt.Sprint(first.Pid()), fmt.Sprint(twin.Pid()))
	}
	s.WaitForLeader()

	first.Stop()
	twin.AwaitHealthy()
	twin.RequireNotRestarted(web)
	awaitWarning(t, twin)
}

func TestControllersWithDifferentLocationsDamageNothing(t *testing.T) {
	t.Parallel()
	s := harness.StartCluster(t, 1, "edge", "core")
	full := s.WaitForLeader()
	web := full.RunInstance("core/hello/web", "{}")
	partial := s.NewController("partial")
	partial.Config.Locations = partial.Config.Locations[:1]
	partial.Start()
	for _, c := range s.Controllers {
		awaitWarning(t, c, "different locations", "core", "partial")
	}

	full.Stop()
	partial.AwaitHealthy()
	partial.RunInstance("edge/hello/web", "{}")
	full.Start()
	if status := full.AwaitState("core/hello/web", model.StateUnknown).Status; !strings.Contains(status.Reason, "config") {
		t.Errorf("the reason is %q", status.Reason)
	}

	partial.Config.Locations = full.Config.Locations
	partial.Reload()
	full.RequireNotRestarted(web)
	awaitWarning(t, full)
}
