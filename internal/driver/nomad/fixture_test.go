package nomad

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap/zaptest"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// fixture is one Regent cluster on a shared Nomad agent.
type fixture struct {
	*drivertest.Harness
	t      *testing.T
	driver *Driver
	admin  *api.Client
}

func newDriver(t *testing.T, cfg Config) *Driver {
	t.Helper()
	d, err := New(cfg, zaptest.NewLogger(t))
	require.NoError(t, err)
	t.Cleanup(func() { d.Close() })
	return d
}

func newFixture(t *testing.T, agent *testserver.Nomad, cfg Config) *fixture {
	d := newDriver(t, cfg)
	return &fixture{Harness: drivertest.NewHarness(t, d), t: t, driver: d, admin: agent.Client}
}

func (s *fixture) waitForObservation(dep *driver.Deployment, what string, condition func(*driver.Observation) bool) *driver.Observation {
	s.t.Helper()
	return s.Await(dep.ID, what, func(o *driver.Observation) bool {
		return o.DeploymentMetadata == dep.DeploymentMetadata && condition(o)
	})
}

func (s *fixture) waitForPhase(dep *driver.Deployment, phase driver.Phase) *driver.Observation {
	s.t.Helper()
	return s.waitForObservation(dep, "every replica is "+string(phase), func(o *driver.Observation) bool {
		return !o.Drifted && len(o.Replicas) == dep.Workload.Replicas &&
			!slices.ContainsFunc(o.Replicas, func(r driver.Replica) bool { return r.Phase != phase || r.WorkloadVersion != dep.WorkloadVersion })
	})
}

// apply applies dep, and updates its metadata to what was applied.
func (s *fixture) apply(dep *driver.Deployment) {
	s.t.Helper()
	dep.DeploymentMetadata = s.Apply(*dep).DeploymentMetadata
}

func (s *fixture) readJob(dep *driver.Deployment) *api.Job {
	s.t.Helper()
	job, _, err := s.admin.Jobs().Info(jobID(s.Fence.Cluster, dep.ID), nil)
	require.NoError(s.t, err)
	return job
}

// waitForLogs returns the first replica's logs once they end with the text given.
func (s *fixture) waitForLogs(dep *driver.Deployment, end string) (logs string) {
	s.t.Helper()
	testserver.WaitUntilNoError(s.t, fmt.Sprintf("the logs end with %q", end), func() (err error) {
		if logs, err = s.Logs(dep.ID, 0, -1); err != nil || !strings.HasSuffix(logs, end) {
			return fmt.Errorf("read %q: %w", logs, err)
		}
		return nil
	})
	return logs
}

// newScriptDeployment is a deployment that runs shell commands, then idles.
func newScriptDeployment(commands string, args ...model.Text) *driver.Deployment {
	command := append(literalArgs("sh", "-c", commands+"\nexec sleep 600", "sh"), args...)
	return &driver.Deployment{
		ID: model.NewID(), Storage: model.NewID(), Incarnation: 1,
		Owner: model.Ref{Tenant: "default", Location: "dc1", Family: "script", Name: "one"},
		Workload: &model.Workload{
			Command: command, Resources: model.Resources{CPU: 0.1, MemoryMB: 32},
			Replicas: 1,
			Stop:     model.Stop{Signal: "SIGTERM", Timeout: model.Duration(time.Second)},
		},
	}
}

var literalArgs, ref = drivertest.Args, drivertest.Ref

func withSecret(dep *driver.Deployment, version, value string) *driver.Deployment {
	dep.Workload.Secrets, dep.Secrets = map[string]string{"key": version}, map[string]string{"key": value}
	dep.Workload.Env = map[string]model.Text{"KEY": ref(model.RefSecret, "key")}
	return dep
}
