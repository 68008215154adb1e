package kubernetes

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/regent-cp/regent/configs"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/family"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/internal/testserver/kubetest"
	"github.com/regent-cp/regent/model"
)

// TestOnAControlPlane shares one cluster. Its cases mostly wait, so they all run at once.
func TestOnAControlPlane(t *testing.T) {
	cluster := kubetest.Start(t)
	var cases sync.WaitGroup
	defer cases.Wait()
	run := func(name string, config Config, test func(*testing.T, *fixture)) {
		cases.Go(func() { t.Run(name, func(t *testing.T) { test(t, newFixture(t, cluster, config)) }) })
	}
	cases.Go(func() { t.Run("Suite", func(t *testing.T) { runSuite(t, cluster) }) })
	run("OnlyNewVersionRestartsPods", Config{}, testOnlyNewVersionRestartsPods)
	run("RevertReplacesFailedPod", Config{}, testRevertReplacesFailedPod)
	run("NoSharedClassMeansNoCapability", Config{}, func(t *testing.T, r *fixture) { drivertest.CheckCapabilities(t, r.harness, false) })
	run("EditsAreReportedAndReverted", Config{}, testEditsAreReportedAndReverted)
	run("DeletedObjectsAreRecreated", Config{}, testDeletedObjectsAreRecreated)
	run("BlockedPodsReportReason", Config{}, testBlockedPodsReportReason)
	run("SecretsStayInSecrets", Config{}, testSecretsStayInSecrets)
	run("SetupAndStopSignal", Config{}, testSetupAndStopSignal)
	run("ClaimsExpandAndAreReused", Config{ExpandVolumes: true, StorageClasses: StorageClasses{Shared: kubetest.StorageClass}}, testClaimsExpandAndAreReused)
	run("StaleWriteIsRejected", Config{}, testStaleWriteIsRejected)
	run("ShippedRedisRuns", Config{}, testShippedRedis)
	run("NodesAndUsage", Config{}, testNodesAndUsage)
	for _, class := range []model.VolumeClass{model.VolumeLocal, model.VolumeShared} {
		config := Config{StorageClasses: StorageClasses{Shared: kubetest.StorageClass}}
		run("MissingVolumeIsNotRecreated/"+string(class), config, func(t *testing.T, r *fixture) { drivertest.LostVolume(t, r.harness, class) })
	}
	for _, kind := range []ServiceType{ClusterIP, NodePort, LoadBalancer, Headless} {
		run("PinnedPortOn"+string(kind), Config{ServiceType: kind}, testPinnedPort)
	}
}

func testOnlyNewVersionRestartsPods(t *testing.T, r *fixture) {
	d := newScriptDeployment(`cat "$FILE"`)
	d.Workload.Files = map[string]model.Text{"a.conf": slices.Concat(model.Literal("replica "), ref(model.RefReplica, ""))}
	d.Workload.Env["FILE"] = ref(model.RefFile, "a.conf")
	r.deploy(&d)
	r.waitUntilReady(d)
	first := r.listPodUIDs()[0]

	d.Workload.Replicas, d.Workload.Stop.Signal = 2, "SIGINT"
	r.deploy(&d)
	r.waitUntilReady(d)
	r.waitForLog(d, 1, "replica 1")
	r.waitForLog(d, 0, "replica 0")
	before := r.listPodUIDs()
	if before[0] != first {
		t.Fatal("scaling and a new stop signal replaced the first pod")
	}

	d.Incarnation++
	r.deploy(&d)
	r.waitUntilReady(d)
	if after := r.listPodUIDs(); after[0] == before[0] || after[1] == before[1] {
		t.Errorf("a restart left pods: %v, then %v", before, after)
	}
	testserver.WaitUntil(t, "the first pod's Secret is cleared away", func() bool { return r.countObjects("secrets") == 1 })
	for _, o := range r.harness.History(d.ID) {
		if o.Drifted {
			t.Errorf("Regent's own write shows as drift: %s", encodeJSON(o))
		}
		if o.Serial == d.Serial && !slices.ContainsFunc(o.Replicas, func(r driver.Replica) bool { return r.Phase == driver.Ready }) {
			t.Errorf("no replica was ready during the restart: %s", encodeJSON(o))
		}
	}
}

func testRevertReplacesFailedPod(t *testing.T, r *fixture) {
	d := newScriptDeployment(`test -z "$BROKEN" || { echo no such setting; exit 3; }`)
	d.Workload.Replicas = 2
	r.deploy(&d)
	r.waitUntilReady(d)
	survivor := r.listPodUIDs()[1]

	d.Workload.Env["BROKEN"] = model.Literal("yes")
	r.deploy(&d)
	r.waitForObservation(d, "the new pod fails, with its status and output", func(o *driver.Observation) bool {
		broken := o.Replicas[0]
		return broken.Phase == driver.Failed && broken.Reason == "exited with status 3" && broken.Output == "no such setting\n"
	})

	delete(d.Workload.Env, "BROKEN")
	r.deploy(&d)
	r.waitUntilReady(d)
	if r.listPodUIDs()[1] != survivor {
		t.Error("the pod that still served was replaced")
	}
}

func testEditsAreReportedAndReverted(t *testing.T, r *fixture) {
	d := newScriptDeployment(`echo "intruder: [$INTRUDER]"`)
	r.deploy(&d)
	r.waitUntilReady(d)
	name, original := setName(d.Storage), r.listPodUIDs()
	drifted := func(o *driver.Observation) bool { return o.Drifted }
	const addVariable = `{"spec": {"template": {"spec": {"containers": [{"name": "main", "env": [{"name": "INTRUDER", "value": "here"}]}]}}}}`
	for _, edit := range []struct{ resource, patch, trace string }{
		{"statefulsets", `{"spec": {"replicas": 2}}`, `"replicas":2`},
		{"statefulsets", addVariable, `"value":"here"`},
		{"services", `{"spec": {"ports": [{"name": "extra", "port": 9999}], "selector": {"other": "app"}}}`, `9999`},
	} {
		r.cluster.Patch(t, types.StrategicMergePatchType, r.objectPath(edit.resource, name), edit.patch)
		r.waitForObservation(d, "the edit shows", drifted)
		r.deploy(&d)
		r.waitUntilReady(d)
		testserver.WaitUntil(t, "the edit is undone: "+edit.patch, func() bool { return !strings.Contains(r.readJSON(edit.resource, name), edit.trace) })
	}
	if !slices.Equal(r.listPodUIDs(), original) {
		t.Error("a repair replaced a pod that the edits never reached")
	}

	r.cluster.Patch(t, types.StrategicMergePatchType, r.objectPath("statefulsets", name), addVariable)
	r.waitForObservation(d, "the edit shows", drifted)
	r.deleteObject("pods", name+"-0")
	r.waitForLog(d, 0, "intruder: [here]")
	r.deploy(&d)
	r.waitForLog(d, 0, "intruder: []")
	r.waitUntilReady(d)
}

func testDeletedObjectsAreRecreated(t *testing.T, r *fixture) {
	d := newScriptDeployment("")
	r.deploy(&d)
	r.waitUntilReady(d)
	for resource, name := range map[string]string{"services": setName(d.Storage), "secrets": r.config.buildObjects(r.fence, d).secret.Name} {
		r.deleteObject(resource, name)
		r.waitForObservation(d, "the loss shows", func(o *driver.Observation) bool { return o.Drifted })
		r.deploy(&d)
		r.waitUntilReady(d)
	}
	address := r.waitUntilReady(d).Replicas[0].Endpoints["http"]
	r.deleteObject("statefulsets", setName(d.Storage))
	r.harness.AwaitGone(d.ID)
	r.deploy(&d)
	if got := r.waitUntilReady(d).Replicas[0].Endpoints["http"]; got != address {
		t.Errorf("the address went from %s to %s", address, got)
	}

	require.NoError(t, r.Remove(t.Context(), r.fence, d.ID))
	r.harness.AwaitGone(d.ID)
	for _, resource := range []string{"statefulsets", "services", "secrets", "pods"} {
		if r.countObjects(resource) > 0 {
			t.Errorf("Remove left %s", resource)
		}
	}
}

func testBlockedPodsReportReason(t *testing.T, r *fixture) {
	blocked := func(text string) func(*driver.Observation) bool {
		return func(o *driver.Observation) bool { return strings.Contains(o.Blocked, text) }
	}
	d := newScriptDeployment("")
	d.Workload.Resources.MemoryMB = 2 * kubetest.NodeMemoryMB
	r.deploy(&d)
	r.waitForObservation(d, "the scheduler's reason shows", blocked("Insufficient memory"))

	d.Workload.Resources.MemoryMB, d.Workload.Image = 64, kubetest.MissingImage
	r.deploy(&d)
	r.waitForObservation(d, "the image error shows", func(o *driver.Observation) bool {
		return o.Blocked == "" && o.Replicas[0].Phase == driver.Failed && strings.Contains(o.Replicas[0].Reason, kubetest.MissingImage)
	})

	r.cluster.Apply(t, r.objectPath("limitranges", "small"), `{apiVersion: v1, kind: LimitRange, metadata: {name: small}, spec: {limits: [{type: Container, max: {memory: 100Mi}}]}}`)
	d.Workload.Resources.MemoryMB, d.Workload.Image = 200, "debian"
	r.deploy(&d)
	r.waitForObservation(d, "the API server's error shows", blocked("maximum memory usage per Container is 100Mi"))

	d.Workload.Resources.MemoryMB = 64
	r.deploy(&d)
	if o := r.waitUntilReady(d); o.Blocked != "" {
		t.Errorf("it is still blocked: %s", o.Blocked)
	}
}

func testSecretsStayInSecrets(t *testing.T, r *fixture) {
	const marker = "marker-$(HOME)-$$-0123456789"
	d := newScriptDeployment(`echo "$URL"; cat "$FILE"; exit 1`)
	d.Secrets, d.Workload.Secrets = map[string]string{"password": marker}, map[string]string{"password": "v1"}
	d.Workload.Env["URL"] = slices.Concat(model.Literal("db://$"), ref(model.RefSecret, "password"), model.Literal("@"), ref(model.RefReplica, ""))
	d.Workload.Env["FILE"] = ref(model.RefFile, "conf")
	d.Workload.Files = map[string]model.Text{"conf": slices.Concat(model.Literal("pass "), ref(model.RefSecret, "password"))}
	r.deploy(&d)
	r.waitForObservation(d, "the process has printed the secret, and failed", func(o *driver.Observation) bool {
		return o.Replicas[0].Output == "db://$"+marker+"@0\npass "+marker
	})
	for _, resource := range []string{"statefulsets", "pods", "services", "configmaps", "events"} {
		if text := r.readJSON(resource, ""); strings.Contains(text, "marker-") || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte("marker"))) {
			t.Errorf("%s hold the secret: %s", resource, text)
		}
	}
	if pod := r.readJSON("pods", ""); strings.Contains(pod, "serviceAccountToken") {
		t.Errorf("the pod has a service-account token: %s", pod)
	}
}

func testSetupAndStopSignal(t *testing.T, r *fixture) {
	d := newScriptDeployment(`trap 'echo got INT; exit 0' INT; cat "$HOME/note"; echo "as $USER"; while :; do sleep 0.1; done`)
	d.Workload.Stop.Signal = "SIGINT"
	d.Workload.Setup = []model.Text{model.Literal("sh"), model.Literal("-c"), model.Literal("echo cannot prepare; exit 4")}
	r.deploy(&d)
	r.waitForObservation(d, "setup fails", func(o *driver.Observation) bool {
		return o.Replicas[0].Phase == driver.Failed && o.Replicas[0].Reason == "setup exited with status 4" && o.Replicas[0].Output == "cannot prepare\n"
	})

	d.Workload.Setup[2] = model.Literal(`echo prepared > "$TMPDIR/note" && mv "$TMPDIR/note" "$HOME"`)
	r.deploy(&d)
	r.waitForLog(d, 0, "prepared\nas regent")
	log, err := r.Logs(t.Context(), driver.LogQuery{Cluster: r.fence.Cluster, ID: d.ID, Follow: true})
	require.NoError(t, err)
	defer log.Close()
	d.Workload.Replicas = 0
	r.deploy(&d)
	if text, _ := io.ReadAll(log); string(text) != "got INT\n" {
		t.Errorf("on stopping it printed %q", text)
	}
}

func testClaimsExpandAndAreReused(t *testing.T, r *fixture) {
	d := newScriptDeployment(`echo run >> "$DATA/runs"; echo "runs: $(wc -l < "$DATA/runs")"`)
	d.Workload.Env["DATA"] = ref(model.RefVolume, "my_data")
	d.Workload.Volumes = map[string]model.Volume{"my_data": {Class: model.VolumeLocal, SizeMB: 100}, "pool": {Class: model.VolumeShared, SizeMB: 100}}
	r.deploy(&d)
	r.waitForLog(d, 0, "runs: 1")
	first := r.listPodUIDs()[0]

	// The second replica's claim may come from the template, which keeps the old size.
	d.Workload.Replicas = 2
	d.Workload.Volumes = map[string]model.Volume{"my_data": {Class: model.VolumeLocal, SizeMB: 200}, "pool": {Class: model.VolumeShared, SizeMB: 200}}
	testserver.WaitUntil(t, "all three claims ask for the new size", func() bool {
		r.deploy(&d)
		return strings.Count(r.readJSON("persistentvolumeclaims", ""), `"requests":{"storage":"200Mi"}`) == 3
	})
	r.waitUntilReady(d)
	if r.listPodUIDs()[0] != first {
		t.Error("growing a volume replaced a pod")
	}

	volume := driver.VolumeID{Storage: d.Storage, Name: "my_data"}
	if err := r.Purge(t.Context(), r.fence, volume); err == nil {
		t.Fatal("a volume in use was purged")
	}
	recreate := func(meanwhile func()) {
		require.NoError(t, r.Remove(t.Context(), r.fence, d.ID))
		r.harness.AwaitGone(d.ID)
		meanwhile()
		d.ID, d.Workload.Replicas = model.NewID(), 1
		r.deploy(&d)
	}
	recreate(func() {})
	r.waitForLog(d, 0, "runs: 2")
	recreate(func() {
		require.NoError(t, r.Purge(t.Context(), r.fence, volume))
		if left := r.countObjects("persistentvolumeclaims"); left != 1 {
			t.Errorf("%d claims are left, and only the shared one should be", left)
		}
	})
	r.waitForLog(d, 0, "runs: 1")
}

// testStaleWriteIsRejected simulates a leader that is deposed after it has read the namespace's epoch.
func testStaleWriteIsRejected(t *testing.T, r *fixture) {
	d := newScriptDeployment("")
	late := r.config.buildObjects(driver.FencingToken{Cluster: r.fence.Cluster, Epoch: r.fence.Epoch - 1}, d)
	r.deploy(&d)
	if err, ok := errors.AsType[*driver.FencedError](r.applySet(t.Context(), late)); !ok || err.Epoch != r.fence.Epoch {
		t.Errorf("a late write returned %v", err)
	}
	// It may even have read that there was no StatefulSet.
	setPrecondition(late.set, nil)
	if err := r.api.sets.apply(t.Context(), late.set); err == nil {
		t.Error("a late creation replaced the new leader's StatefulSet")
	}
}

func testPinnedPort(t *testing.T, r *fixture) {
	d := newScriptDeployment(`echo "port $PORT"`)
	d.Workload.Env["PORT"] = ref(model.RefPort, "admin_console_port")
	d.Workload.Ports["admin_console_port"] = model.Port{Number: 80, Pinned: 30080}
	r.deploy(&d)
	r.waitForLog(d, 0, "port 30080")
	if r.config.ServiceType == LoadBalancer {
		r.waitForObservation(d, "it waits for an address", func(o *driver.Observation) bool { return strings.Contains(o.Replicas[0].Reason, "no address yet") })
		r.cluster.Patch(t, types.MergePatchType, r.objectPath("services", setName(d.Storage))+"/status", `{"status": {"loadBalancer": {"ingress": [{"hostname": "lb.invalid"}]}}}`)
	}
	host := map[ServiceType]string{ClusterIP: "10.96.0.", NodePort: kubetest.NodeIP, LoadBalancer: "lb.invalid", Headless: r.ns.Pods(t)[0].Status.PodIP}[r.config.ServiceType]
	if got := r.waitUntilReady(d).Replicas[0].Endpoints["admin_console_port"]; !strings.HasPrefix(got, host) || !strings.HasSuffix(got, ":30080") {
		t.Errorf("the endpoint is %s, and should be %s with the port 30080", got, host)
	}
	if r.config.ServiceType == NodePort {
		// The cluster allocates from the upper part of its range first, so this one is free.
		r.cluster.Patch(t, types.StrategicMergePatchType, r.objectPath("services", setName(d.Storage)), `{"spec": {"ports": [{"port": 30080, "nodePort": 30081}]}}`)
		r.waitForObservation(d, "the edit shows", func(o *driver.Observation) bool { return o.Drifted })
		r.deploy(&d)
		r.waitForObservation(d, "the pin is back", func(o *driver.Observation) bool {
			return strings.HasSuffix(o.Replicas[0].Endpoints["admin_console_port"], ":30080")
		})

		d.ID, d.Storage = model.NewID(), model.NewID()
		if err := r.Apply(t.Context(), r.fence, d); model.CodeOf(err) != model.CodeInvalid || !strings.Contains(err.Error(), "already allocated") {
			t.Errorf("pinning a port that is taken returned %v", err)
		}
	}
}

func renderShipped(t *testing.T, name string, options map[string]model.Value) *model.Workload {
	t.Helper()
	var f model.Family
	if err := document.Decode(name, configs.Families()[name], &f); err != nil {
		t.Fatal(err)
	}
	compiled, err := family.Compile(&f)
	if err != nil {
		t.Fatal(err)
	}
	versions := map[string]string{}
	for secret := range f.Secrets {
		versions[secret] = "v1"
	}
	w, err := compiled.Render(family.Input{Ref: newScriptDeployment("").Owner, Engine: model.EngineKubernetes, Options: options, Secrets: versions})
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func testShippedRedis(t *testing.T, r *fixture) {
	testserver.RequireProgram(t, "redis-server")
	d := newScriptDeployment("")
	d.Workload, d.Secrets = renderShipped(t, "redis", nil), map[string]string{"password": "a-long-enough-password"}
	r.deploy(&d)
	r.waitUntilReady(d)
	d.Workload = renderShipped(t, "redis", map[string]model.Value{"memory_mb": model.Value("256")})
	r.deploy(&d)
	r.waitUntilReady(d)
	r.waitForLog(d, 0, "DB loaded from append only file")
}

// testNodesAndUsage serves the metrics API from custom resources of the same names.
func testNodesAndUsage(t *testing.T, r *fixture) {
	d := newScriptDeployment("")
	r.deploy(&d)
	r.waitUntilReady(d)
	nodes, err := r.Nodes(t.Context())
	require.NoError(t, err)
	want := fmt.Sprintf(`[{"name":"node-1","healthy":true,"capacity":{"cpu":%d,"memory_mb":%d},"reserved":{"cpu":0.25,"memory_mb":64}}]`, kubetest.NodeCPU, kubetest.NodeMemoryMB)
	if got := string(encodeJSON(nodes)); got != want {
		t.Errorf("nodes are %s, want %s", got, want)
	}
	if usage, err := r.Usage(t.Context(), r.fence.Cluster); err != nil || usage != nil {
		t.Errorf("with no metrics API usage is %v, %v", usage, err)
	}

	for plural, spec := range map[string]string{"pods": "scope: Namespaced, names: {plural: pods, kind: PodMetrics}", "nodes": "scope: Cluster, names: {plural: nodes, kind: NodeMetrics}"} {
		r.cluster.Apply(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"+plural+".metrics.k8s.io", `{
			apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
			metadata: {name: `+plural+`.metrics.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}},
			spec: {group: metrics.k8s.io, `+spec+`, versions: [{name: v1beta1, served: true, storage: true,
				schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
		testserver.WaitUntilNoError(t, "the metrics API is served", func() error {
			return r.cluster.Admin.Get().AbsPath("/apis/metrics.k8s.io/v1beta1", plural).Do(t.Context()).Error()
		})
	}
	r.cluster.Apply(t, "/apis/metrics.k8s.io/v1beta1/nodes/node-1", `{apiVersion: metrics.k8s.io/v1beta1, kind: NodeMetrics, metadata: {name: node-1}, usage: {cpu: 1500m, memory: 2Gi}}`)
	if nodes, err := r.Nodes(t.Context()); err != nil || nodes[0].Used == nil || *nodes[0].Used != (model.Resources{CPU: 1.5, MemoryMB: 2048}) {
		t.Errorf("nodes are %s, %v", encodeJSON(nodes), err)
	}
	pod := r.ns.Pods(t)[0]
	for _, step := range []struct {
		at, cpu string
		seconds float64
	}{{"00:10", "500m", 5}, {"00:10", "500m", 5}, {"00:50", "250000000n", 15}} {
		r.cluster.Apply(t, "/apis/metrics.k8s.io/v1beta1/namespaces/"+r.ns.Name+"/pods/"+pod.Name, fmt.Sprintf(`{
			apiVersion: metrics.k8s.io/v1beta1, kind: PodMetrics, metadata: {name: %s, labels: %s},
			timestamp: "2027-01-01T00:%sZ", window: 10s, containers: [{name: main, usage: {cpu: %s, memory: 3Mi}}]}`, pod.Name, encodeJSON(pod.Labels), step.at, step.cpu))
		usage, err := r.Usage(t.Context(), r.fence.Cluster)
		at, _ := time.Parse(time.RFC3339, "2027-01-01T00:"+step.at+"Z")
		if want := []driver.Usage{{ID: d.ID, MemoryBytes: 3 << 20, CPUSeconds: step.seconds, At: at}}; err != nil || !slices.Equal(usage, want) {
			t.Errorf("at %s usage is %v, %v; want %v", step.at, usage, err, want)
		}
	}
}
