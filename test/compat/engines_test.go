package compat

import (
	"github.com/stretchr/testify/require"

	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/kubernetes"
	"github.com/regent-cp/regent/internal/driver/nomad"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/compat/golden"
)

// These tests pin the objects that the drivers send. They use stub servers, since a real
// engine adds defaults that depend on its version, and no test can run Nomad's docker driver.

// deploymentJSON sets every field of a deployment in release 0.1.0.
//
//go:embed testdata/deployment.json
var deploymentJSON string

var testFence = driver.FencingToken{Cluster: "cluster1", Epoch: 7}

// newDeployment returns the first deployment of an instance, or one of its variants.
func newDeployment(t *testing.T, variant string) driver.Deployment {
	deployment := decodeJSON[driver.Deployment](t, deploymentJSON)
	deployment.Used = nil
	workload := deployment.Workload
	switch variant {
	case "minimal":
		deployment.Secrets = nil
		deployment.Workload = decodeJSON[*model.Workload](t, `{"image": "example/app:1", "command": [[{"literal": "server"}]], "replicas": 1,
			"ports": {"main": {"number": 8080}}, "check": {"port": "main"},
			"resources": {"cpu": 1, "memory_mb": 32}, "stop": {"signal": "SIGTERM", "timeout": "30s"}}`)
	case "stopped":
		workload.Replicas = 0
	case "shared volume":
		workload.Replicas, workload.Check.Command = 1, nil
		workload.Volumes["data"] = model.Volume{Class: model.VolumeShared, SizeMB: 32}
	}
	return deployment
}

// engineStub is an empty engine that records the objects written to it.
type engineStub struct {
	url string

	mu      sync.Mutex
	objects map[string]any
}

// startEngineStub serves requests with respond, which returns the response body, or "" for 404.
// It records each write under the name that identify returns for it.
func startEngineStub(t *testing.T, respond func(r *http.Request, body string) string, identify func(r *http.Request, object map[string]any) string) *engineStub {
	stub := &engineStub{objects: map[string]any{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		var object map[string]any
		if err == nil && r.Method != http.MethodGet {
			err = json.Unmarshal(body, &object)
			stub.mu.Lock()
			stub.objects[identify(r, object)] = object
			stub.mu.Unlock()
		}
		if err != nil {
			t.Errorf("%s %s: %v", r.Method, r.URL, err)
		}
		response := respond(r, string(body))
		if response == "" {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Nomad-Index", "1")
		w.Header().Set("X-Nomad-LastContact", "0")
		_, _ = io.WriteString(w, response) // The driver reports a truncated response.
	}))
	t.Cleanup(server.Close)
	stub.url = server.URL
	return stub
}

// applyDeployment returns the objects that d writes for a deployment, without the null members of the client library's types.
func (s *engineStub) applyDeployment(t *testing.T, d driver.Driver, deployment driver.Deployment) any {
	require.NoError(t, d.Apply(t.Context(), testFence, deployment))
	s.mu.Lock()
	defer s.mu.Unlock()
	objects := golden.Normalize(t, s.objects)
	clear(s.objects)
	golden.VisitObjects(objects, func(object map[string]any) {
		maps.DeleteFunc(object, func(_ string, value any) bool { return value == nil })
	})
	return objects
}

func respondAsNomad(r *http.Request, body string) string {
	switch {
	case r.URL.Path == "/v1/volume/host/create":
		return `{"Volume": {"HostPath": "/var/lib/nomad/host_volumes/volume1"}}`
	case r.Method != http.MethodGet:
		return body
	case r.URL.Path == "/v1/nodes":
		return `[{"ID": "node1", "Datacenter": "dc1", "NodePool": "pool1", "Status": "ready", "SchedulingEligibility": "eligible",
			"Drivers": {"raw_exec": {"Healthy": true}, "exec": {"Healthy": true}, "docker": {"Healthy": true}}}]`
	case r.URL.Path == "/v1/volumes", r.URL.Path == "/v1/vars":
		return "[]"
	}
	return ""
}

func identifyNomadObject(r *http.Request, object map[string]any) string {
	if volume, ok := object["Volume"].(map[string]any); ok {
		return fmt.Sprint(r.URL.Path, " ", volume["Name"])
	}
	return r.URL.Path
}

func TestNomadObjectsAreUnchanged(t *testing.T) {
	// The exec job is pinned from 0.2.0 on, since that of 0.1.0 had excess privileges.
	for _, taskDriver := range []string{"raw_exec", "docker", "exec"} {
		t.Run(taskDriver, func(t *testing.T) {
			stub := startEngineStub(t, respondAsNomad, identifyNomadObject)
			d, err := nomad.New(decodeJSON[nomad.Config](t, fmt.Sprintf(
				`{"address": %q, "task_driver": %q, "namespace": "namespace1", "node_pool": "pool1", "datacenters": ["dc1"]}`, stub.url, taskDriver)), zap.NewNop())
			require.NoError(t, err)
			defer d.Close()
			objects := map[string]any{}
			for _, variant := range []string{"full", "minimal", "stopped"} {
				objects[variant] = stub.applyDeployment(t, d, newDeployment(t, variant))
			}
			golden.Check(t, "nomad-"+taskDriver+".json", objects, "Name", "DestPath")
		})
	}
}

func respondAsKubernetes(r *http.Request, body string) string {
	if r.URL.Query().Has("labelSelector") {
		return `{"apiVersion": "v1", "kind": "PersistentVolumeClaimList"}`
	}
	return body
}

// identifyKubernetesObject includes the field manager, which owns the fields of a server-side apply.
func identifyKubernetesObject(r *http.Request, object map[string]any) string {
	objectPath := r.URL.Path
	if r.Method == http.MethodPost {
		metadata, _ := object["metadata"].(map[string]any)
		objectPath = path.Join(objectPath, fmt.Sprint(metadata["name"]))
	}
	return objectPath + "?fieldManager=" + r.URL.Query().Get("fieldManager")
}

func TestKubernetesObjectsAreUnchanged(t *testing.T) {
	stub := startEngineStub(t, respondAsKubernetes, identifyKubernetesObject)
	kubeconfig := testserver.WriteFile(t, t.TempDir(), "kubeconfig", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "stub",
		"clusters": [{"name": "stub", "cluster": {"server": %q}}], "contexts": [{"name": "stub", "context": {"cluster": "stub"}}]}`, stub.url))
	objects := map[string]any{}
	for variant, serviceType := range map[string]string{"full": "NodePort", "minimal": "ClusterIP", "stopped": "LoadBalancer", "shared volume": "Headless"} {
		d, err := kubernetes.New(decodeJSON[kubernetes.Config](t, fmt.Sprintf(
			`{"kubeconfig": %q, "namespace": "namespace1", "service_type": %q, "storage_classes": {"local": "ssd", "shared": "nfs"}}`, kubeconfig, serviceType)), zap.NewNop())
		require.NoError(t, err)
		objects[variant] = stub.applyDeployment(t, d, newDeployment(t, variant))
	}
	golden.VisitObjects(objects, func(object map[string]any) {
		annotations, _ := object["annotations"].(map[string]any)
		for key, value := range annotations {
			if text, _ := value.(string); strings.HasPrefix(text, "{") {
				record := decodeJSON[map[string]any](t, text)
				if record["template"] != nil {
					record["template"] = "digest" // It changes with every addition to the pod template.
				}
				annotations[key] = record
			}
		}
	})
	golden.Check(t, "kubernetes.json", objects, "name")
}
