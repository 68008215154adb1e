package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/types"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/internal/testserver/kubetest"
	"github.com/regent-cp/regent/model"
)

// fixture is a driver with a namespace of its own, the shipped Role, and an open watch.
type fixture struct {
	*Driver
	t       *testing.T
	cluster *kubetest.Cluster
	ns      *kubetest.Namespace
	fence   driver.FencingToken
	harness *drivertest.Harness
}

func newFixture(t *testing.T, cluster *kubetest.Cluster, config Config) *fixture {
	r := &fixture{t: t, cluster: cluster, ns: cluster.NewNamespace(t)}
	config.Kubeconfig = r.ns.Kubeconfig
	var err error
	r.Driver, err = New(config, zap.NewNop())
	require.NoError(r.t, err)
	r.harness = drivertest.NewHarness(t, r.Driver)
	r.fence = r.harness.Fence
	return r
}

var ref = drivertest.Ref

// newScriptDeployment is a deployment that runs a script, then idles.
func newScriptDeployment(script string) driver.Deployment {
	return driver.Deployment{
		ID: model.NewID(), Storage: model.NewID(), Owner: model.Ref{Tenant: "search", Location: "prod", Family: "shell", Name: "one"},
		Workload: &model.Workload{
			Image:     "debian",
			Command:   drivertest.Args("sh", "-c", script+"\nexec sleep 600"),
			Env:       map[string]model.Text{},
			Ports:     map[string]model.Port{"http": {Number: 8080}},
			Resources: model.Resources{CPU: 0.25, MemoryMB: 64},
			Replicas:  1,
			Stop:      model.Stop{Signal: "SIGTERM", Timeout: model.Duration(30 * time.Second)},
		},
	}
}

// deploy applies d as the agent would, with a new serial and its workload's hash.
func (r *fixture) deploy(d *driver.Deployment) {
	r.t.Helper()
	d.Serial++
	d.Hash = d.Workload.Hash()
	require.NoError(r.t, r.Apply(r.t.Context(), r.fence, *d))
}

func (r *fixture) waitForObservation(d driver.Deployment, what string, condition func(*driver.Observation) bool) *driver.Observation {
	r.t.Helper()
	return r.harness.Await(d.ID, what, func(o *driver.Observation) bool { return o.Serial == d.Serial && condition(o) })
}

func (r *fixture) waitUntilReady(d driver.Deployment) *driver.Observation {
	r.t.Helper()
	return r.waitForObservation(d, "every replica is ready", func(o *driver.Observation) bool {
		return len(o.Replicas) == d.Workload.Replicas && !o.Drifted &&
			!slices.ContainsFunc(o.Replicas, func(r driver.Replica) bool { return r.Phase != driver.Ready || r.WorkloadVersion != d.WorkloadVersion })
	})
}

func (r *fixture) waitForLog(d driver.Deployment, replica int, want string) {
	r.t.Helper()
	testserver.WaitUntilNoError(r.t, "the log holds "+want, func() error {
		if text, err := r.harness.Logs(d.ID, replica, -1); err != nil || !strings.Contains(text, want) {
			return fmt.Errorf("it holds %q: %w", text, err)
		}
		return nil
	})
}

// listPodUIDs returns the pods' ids, in the order of their names.
func (r *fixture) listPodUIDs() (uids []types.UID) {
	for _, pod := range r.ns.Pods(r.t) {
		uids = append(uids, pod.UID)
	}
	return uids
}

func (r *fixture) objectPath(resource, name string) string {
	group := "/api/v1"
	if resource == "statefulsets" {
		group = "/apis/apps/v1"
	}
	return strings.TrimSuffix(group+"/namespaces/"+r.ns.Name+"/"+resource+"/"+name, "/")
}

// readJSON is the admin's view of an object or, with no name, a list.
func (r *fixture) readJSON(resource, name string) string {
	r.t.Helper()
	body, err := r.cluster.Admin.Get().AbsPath(r.objectPath(resource, name)).DoRaw(context.Background())
	require.NoError(r.t, err)
	return string(body)
}

func (r *fixture) countObjects(resource string) int {
	r.t.Helper()
	var list struct{ Items []json.RawMessage }
	require.NoError(r.t, json.Unmarshal([]byte(r.readJSON(resource, "")), &list))
	return len(list.Items)
}

func (r *fixture) deleteObject(resource, name string) {
	r.t.Helper()
	require.NoError(r.t, r.cluster.Admin.Delete().AbsPath(r.objectPath(resource, name)).Do(r.t.Context()).Error())
}
