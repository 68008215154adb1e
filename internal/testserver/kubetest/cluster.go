// Package kubetest runs a real Kubernetes control plane on loopback, with a
// stand-in for the scheduler, the storage provisioner and kubelet. It is apart
// from testserver so that other tests do not link client-go.
//
// Service and pod addresses are bookkeeping: never dial them.
package kubetest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// StorageClass is the default class. It offers every access mode, and expansion.
const StorageClass = "stand-in"

// Cluster is a control plane with one node.
type Cluster struct {
	// Addr is the API server's host:port.
	Addr string
	// Admin bypasses RBAC. It decodes the core group's types.
	Admin *rest.RESTClient
	// Kubeconfig is a file whose user is that admin.
	Kubeconfig string
	// Servers holds etcd and the API server.
	Servers []*testserver.Process

	ca              *testserver.CA
	dir, signingKey string
}

// Start starts a cluster. Its pods find programs in the directories given, then on the test's PATH.
func Start(t testing.TB, path ...string) *Cluster {
	t.Helper()
	c := StartAPIServer(t)
	c.StartControllers(t)
	c.Apply(t, "/apis/storage.k8s.io/v1/storageclasses/"+StorageClass, `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: `+StorageClass+`, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: regent.test/stand-in
allowVolumeExpansion: true`)
	startNode(t, c, path)
	return c
}

// StartAPIServer starts etcd and the API server alone.
func StartAPIServer(t testing.TB) *Cluster {
	t.Helper()
	etcd, apiserver := testserver.RequireProgram(t, "etcd"), testserver.RequireProgram(t, "kube-apiserver")
	dir, ca := t.TempDir(), testserver.NewCA(t)
	port := testserver.ReservePort(t)
	c := &Cluster{Addr: fmt.Sprint("127.0.0.1:", port), ca: ca}
	serving, signing, admin := ca.Issue("kube-apiserver"), ca.Issue("service-accounts"), ca.Issue("admin", "system:masters")
	c.dir, c.signingKey = dir, signing.KeyFile
	c.Kubeconfig = c.writeKubeconfig(t, c.Addr, "default", fmt.Sprintf("{client-certificate: %q, client-key: %q}", admin.CertFile, admin.KeyFile))

	clients, peers := "http://"+testserver.ReserveAddress(t), "http://"+testserver.ReserveAddress(t)
	storage := testserver.Start(t, exec.Command(etcd, "--name", "test", "--data-dir", filepath.Join(dir, "etcd"), "--logger", "zap",
		"--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "test="+peers))
	server := testserver.Start(t, exec.Command(apiserver, "--etcd-servers="+clients,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprint("--secure-port=", port),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24",
		"--tls-cert-file="+serving.CertFile, "--tls-private-key-file="+serving.KeyFile,
		"--client-ca-file="+ca.CertFile, "--authorization-mode=RBAC",
		"--service-account-issuer=https://"+c.Addr,
		"--service-account-key-file="+signing.KeyFile, "--service-account-signing-key-file="+signing.KeyFile))
	c.Servers = []*testserver.Process{storage, server}
	c.Admin = newClient(t, c.Kubeconfig)
	server.Await("the API server is ready", func() error { return c.Admin.Get().AbsPath("/readyz").Do(t.Context()).Error() })
	return c
}

// StartControllers starts a controller manager, with any further arguments.
func (c *Cluster) StartControllers(t testing.TB, args ...string) *testserver.Process {
	t.Helper()
	return testserver.Start(t, exec.Command(testserver.RequireProgram(t, "kube-controller-manager"), append([]string{
		"--kubeconfig=" + c.Kubeconfig,
		"--bind-address=127.0.0.1", "--secure-port=0", "--flex-volume-plugin-dir=" + filepath.Join(c.dir, "flex"),
		"--service-account-private-key-file=" + c.signingKey, "--root-ca-file=" + c.ca.CertFile,
		"--kube-api-qps=500", "--kube-api-burst=1000",
	}, args...)...))
}

func newClient(t testing.TB, kubeconfig string) *rest.RESTClient {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	require.NoError(t, err)
	scheme := runtime.NewScheme()
	require.NoError(t, corev1.AddToScheme(scheme))
	config.APIPath, config.GroupVersion, config.QPS = "/api", &corev1.SchemeGroupVersion, -1
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.WarningHandler = rest.NoWarnings{}
	client, err := rest.RESTClientFor(config)
	require.NoError(t, err)
	return client
}

func (c *Cluster) writeKubeconfig(t testing.TB, addr, namespace, user string) string {
	t.Helper()
	return testserver.WriteFile(t, t.TempDir(), "kubeconfig", fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test, namespace: %q}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: test, user: %s}]
`, namespace, addr, c.ca.CertFile, user))
}

// Apply is the admin's server-side apply of YAML to an object's path.
func (c *Cluster) Apply(t testing.TB, path, yaml string) {
	t.Helper()
	c.Patch(t, types.ApplyYAMLPatchType, path, yaml)
}

// Patch is the admin's edit of the object at path.
func (c *Cluster) Patch(t testing.TB, kind types.PatchType, path, patch string) {
	t.Helper()
	r := c.Admin.Patch(kind).AbsPath(path).Param("fieldManager", "admin").Body([]byte(patch))
	if kind == types.ApplyYAMLPatchType {
		r.Param("force", "true")
	}
	require.NoError(t, r.Do(context.Background()).Error())
}

// Namespace is a namespace that is set up as configs/kubernetes-role.yaml says.
type Namespace struct {
	Name string
	// Kubeconfig is a file whose user has the shipped Role there, and nothing more.
	Kubeconfig string

	cluster *Cluster
	user    string
}

// NewNamespace applies the shipped Role under a new name.
func (c *Cluster) NewNamespace(t testing.TB) *Namespace {
	t.Helper()
	n := &Namespace{Name: "test-" + model.NewID(), cluster: c}
	rename := strings.NewReplacer("name: regent-nodes", "name: "+n.Name, "name: regent", "name: "+n.Name, "namespace: regent", "namespace: "+n.Name)
	for text := range strings.SplitSeq(rename.Replace(readShippedRole(t)), "\n---\n") {
		var value model.Value
		var object struct {
			APIVersion, Kind string
			Metadata         struct{ Name, Namespace string }
		}
		require.NoError(t, document.Decode("the Role", []byte(text), &value))
		require.NoError(t, json.Unmarshal(value, &object))
		path := "/api/v1"
		if object.APIVersion != "v1" {
			path = "/apis/" + object.APIVersion
		}
		if object.Metadata.Namespace != "" {
			path += "/namespaces/" + object.Metadata.Namespace
		}
		c.Apply(t, path+"/"+strings.ToLower(object.Kind)+"s/"+object.Metadata.Name, text)
	}
	accounts := "/api/v1/namespaces/" + n.Name + "/serviceaccounts/"
	response, err := c.Admin.Post().AbsPath(accounts+n.Name+"/token").SetHeader("Content-Type", runtime.ContentTypeJSON).
		Body([]byte(`{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}`)).DoRaw(t.Context())
	require.NoError(t, err)
	var granted struct{ Status struct{ Token string } }
	require.NoError(t, json.Unmarshal(response, &granted))
	n.user = fmt.Sprintf("{token: %q}", granted.Status.Token)
	n.Kubeconfig = n.KubeconfigVia(t, c.Addr)

	regent := newClient(t, n.Kubeconfig)
	testserver.WaitUntilNoError(t, "the namespace is ready", func() error {
		return errors.Join(
			c.Admin.Get().AbsPath(accounts+"default").Do(t.Context()).Error(), // Pods are rejected until then.
			regent.Get().Namespace(n.Name).Resource("pods").Do(t.Context()).Error(),
			regent.Get().Resource("nodes").Do(t.Context()).Error(),
		)
	})
	return n
}

// KubeconfigVia is Kubeconfig for a proxy in front of the API server.
func (n *Namespace) KubeconfigVia(t testing.TB, addr string) string {
	t.Helper()
	return n.cluster.writeKubeconfig(t, addr, n.Name, n.user)
}

// Pods lists the namespace's pods.
func (n *Namespace) Pods(t testing.TB) []corev1.Pod {
	t.Helper()
	var list corev1.PodList
	require.NoError(t, n.cluster.Admin.Get().Namespace(n.Name).Resource("pods").Do(context.Background()).Into(&list))
	return list.Items
}

// readShippedRole searches the parent directories of the package under test.
func readShippedRole(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	require.NoError(t, err)
	for ; ; dir = filepath.Dir(dir) {
		text, err := os.ReadFile(filepath.Join(dir, "configs", "kubernetes-role.yaml"))
		if err == nil || dir == filepath.Dir(dir) {
			require.NoError(t, err)
			return string(text)
		}
	}
}
