package kubetest

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/regent-cp/regent/internal/clock"
)

// The one node. A pod that asks for more memory than it has is never placed.
const (
	NodeName     = "node-1"
	NodeCPU      = 16
	NodeMemoryMB = 64 << 10
	// NodeIP is what pods report as their host's address. It is reserved for documentation.
	NodeIP = "192.0.2.1"
)

// pollInterval is the interval at which a pod polls its process.
const pollInterval = 25 * time.Millisecond

// node simulates the components that Kubernetes runs outside the API server and the controller manager.
type node struct {
	t       testing.TB
	ctx     context.Context
	api     *rest.RESTClient
	dir     string
	path    []string
	running sync.WaitGroup

	mu   sync.Mutex
	pods map[types.UID]*pod
}

func startNode(t testing.TB, c *Cluster, path []string) {
	t.Helper()
	n := &node{
		t: t, ctx: logr.NewContext(t.Context(), logr.Discard()), api: c.Admin, dir: t.TempDir(),
		path: slices.Concat(path, filepath.SplitList(os.Getenv("PATH"))), pods: map[types.UID]*pod{},
	}
	pair := c.ca.Issue(NodeName)
	certificate, err := tls.LoadX509KeyPair(pair.CertFile, pair.KeyFile)
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", n.serveLog)
	logs := httptest.NewUnstartedServer(mux)
	logs.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	logs.StartTLS()
	t.Cleanup(logs.Close)
	t.Cleanup(n.running.Wait)

	c.Apply(t, "/api/v1/nodes/"+NodeName, `{apiVersion: v1, kind: Node, metadata: {name: `+NodeName+`}}`)
	n.running.Go(func() {
		for ok := true; ok; ok = clock.Sleep(n.ctx, 10*time.Second) {
			n.sendHeartbeat(logs.Listener.Addr().(*net.TCPAddr).Port)
		}
	})
	n.startInformer("pods", &corev1.Pod{}, cache.ResourceEventHandlerFuncs{
		AddFunc:    func(o any) { n.syncPod(o.(*corev1.Pod)) },
		UpdateFunc: func(_, o any) { n.syncPod(o.(*corev1.Pod)) },
		DeleteFunc: func(o any) {
			if deleted, ok := o.(*corev1.Pod); ok {
				n.removePod(deleted.UID)
			}
		},
	})
	n.startInformer("persistentvolumeclaims", &corev1.PersistentVolumeClaim{}, cache.ResourceEventHandlerFuncs{
		AddFunc: func(o any) { n.provisionVolume(o.(*corev1.PersistentVolumeClaim)) },
	})
}

func (n *node) startInformer(resource string, kind runtime.Object, handler cache.ResourceEventHandler) {
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(n.api, resource, "", fields.Everything()), ObjectType: kind, Handler: handler,
	})
	n.running.Go(func() { informer.RunWithContext(n.ctx) })
}

func (n *node) sendHeartbeat(logPort int) {
	resources := fmt.Sprintf(`{"cpu": "%d", "memory": "%dMi"}`, NodeCPU, NodeMemoryMB)
	n.api.Patch(types.MergePatchType).Resource("nodes").Name(NodeName).SubResource("status").Body(fmt.Appendf(nil, `{"status": {
		"capacity": %s, "allocatable": %[1]s,
		"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": %d}},
		"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": %q}]}}`,
		resources, logPort, time.Now().Format(time.RFC3339))).Do(n.ctx)
}

// provisionVolume creates a volume for claim, which the real controller then binds. The data is in the node's directory.
func (n *node) provisionVolume(claim *corev1.PersistentVolumeClaim) {
	if class := claim.Spec.StorageClassName; class == nil || *class != StorageClass {
		return
	}
	n.api.Post().Resource("persistentvolumes").Body(&corev1.PersistentVolume{
		Name: "pvc-" + string(claim.UID),
		Spec: corev1.PersistentVolumeSpec{
			Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes, StorageClassName: StorageClass,
			ClaimRef:                      &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
			PersistentVolumeSource:        corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: n.claimDirectory(claim)}},
		},
	}).Do(n.ctx)
}

func (n *node) claimDirectory(claim *corev1.PersistentVolumeClaim) string {
	return filepath.Join(n.dir, "claims", string(claim.UID))
}

func (n *node) syncPod(spec *corev1.Pod) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.pods[spec.UID]
	if p == nil {
		p = newPod(n, spec)
		n.pods[spec.UID] = p
		n.running.Go(p.runUntilDeleted)
	}
	if spec.DeletionTimestamp != nil {
		p.cancel()
	}
}

func (n *node) removePod(uid types.UID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if p := n.pods[uid]; p != nil {
		p.cancel()
	}
	delete(n.pods, uid)
}

// serveLog is the part of kubelet's API that the API server forwards logs from.
func (n *node) serveLog(w http.ResponseWriter, r *http.Request) {
	var run *process
	n.mu.Lock()
	for _, p := range n.pods {
		if p.spec.Namespace == r.PathValue("namespace") && p.spec.Name == r.PathValue("pod") {
			run = p.lastRun(r.PathValue("container"), r.FormValue("previous") == "true")
		}
	}
	n.mu.Unlock()
	if run == nil || n.ctx.Err() != nil {
		http.Error(w, "the container is waiting to start", http.StatusBadRequest)
		return
	}
	text, sent := run.Output(), 0
	if tail, err := strconv.Atoi(r.FormValue("tailLines")); err == nil {
		lines := slices.Collect(strings.Lines(text))
		sent = len(strings.Join(lines[:max(0, len(lines)-tail)], ""))
	}
	for following := r.FormValue("follow") == "true"; ; {
		_, _ = w.Write([]byte(text[sent:]))
		w.(http.Flusher).Flush()
		if !following || !clock.Sleep(r.Context(), pollInterval) || n.ctx.Err() != nil {
			return
		}
		following = run.Running()
		text, sent = run.Output(), len(text)
	}
}
