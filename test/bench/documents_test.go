package bench

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/internal/testserver/kubetest"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// buildPayload is the 1 KB that document i carries. It is random, so compression gains little.
func buildPayload(i int) string {
	var data [768]byte
	_, _ = rand.NewChaCha8([32]byte{byte(i), byte(i >> 8), byte(i >> 16), byte(i >> 24)}).Read(data[:])
	return base64.URLEncoding.EncodeToString(data[:])
}

// documentStore stores numbered documents that start nothing.
type documentStore struct {
	client
	create func(i int) error
	path   func(i int) string
	stored int
}

// fill adds n documents and returns their rate.
func (s *documentStore) fill(t *testing.T, n int) float64 {
	first := s.stored
	s.stored += n
	return float64(n) / measureSeconds(func() { runLoad(t, connectionCount, n, func(i int) error { return s.create(first + i) }) })
}

func (s *documentStore) newReadCall(query string) func(int) error {
	return func(int) error { return s.call(http.MethodGet, s.path(rand.IntN(s.stored))+query, "") }
}

func (s *documentStore) measureCreateRate(t *testing.T) float64 {
	return measureMedian(5, func(int) float64 { return s.fill(t, selectSize(10, 2000)) })
}

func (s *documentStore) measureReadRate(t *testing.T, query string) float64 {
	n := selectSize(20, 10_000)
	return measureMedian(selectSize(1, 5), func(int) float64 {
		return float64(n) / measureSeconds(func() { runLoad(t, connectionCount, n, s.newReadCall(query)) })
	})
}

// measureList first waits until the listing is whole, since a cache may lag.
func (s *documentStore) measureList(t *testing.T, path string) float64 {
	testserver.WaitUntilNoError(t, "every document is listed", func() error {
		page, err := decode[model.List[json.RawMessage]](s.client, http.MethodGet, path, "")
		if err == nil && len(page.Items) != s.stored {
			err = fmt.Errorf("%d of %d are", len(page.Items), s.stored)
		}
		return err
	})
	return median(runLoad(t, 1, selectSize(1, 9), func(int) error { return s.call(http.MethodGet, path, "") }))
}

const noteFamily = `{"options": {"note": {"type": "string"}}, "workload": {"command": ["sleep", "infinity"], "env": {"NOTE": "${options.note}"}}}`

func newRegentStore(t *testing.T, c *harness.Controller, prefix string) *documentStore {
	c.Must(http.MethodPut, "/v1/families/note", noteFamily)
	s := &documentStore{client: newClient(t, c.URL, c.Token, nil), path: func(i int) string { return fmt.Sprint("/v1/instances/edge/note/", prefix, i) }}
	s.create = func(i int) error {
		return s.call(http.MethodPut, s.path(i), `{"active":false,"options":{"note":"`+buildPayload(i)+`"}}`)
	}
	return s
}

// newNomadStore stores jobs with a count of zero. fields is more JSON for each.
func newNomadStore(t *testing.T, fields string) *documentStore {
	agent := testserver.StartNomad(t, testserver.NomadOptions{ServerOnly: true})
	s := &documentStore{client: newClient(t, agent.URL, "", nil), path: func(i int) string { return fmt.Sprint("/v1/job/n", i) }}
	s.create = func(i int) error {
		return s.call(http.MethodPut, "/v1/jobs", fmt.Sprintf(`{"Job":{"ID":"n%d",%s"Meta":{"note":%q},"TaskGroups":[{"Name":"g","Count":0,`+
			`"Tasks":[{"Name":"t","Driver":"raw_exec","Config":{"command":"sleep"}}]}]}}`, i, fields, buildPayload(i)))
	}
	return s
}

const notesPath = "/apis/bench.test/v1/namespaces/default/notes"

func newKubernetesStore(t *testing.T, cluster *kubetest.Cluster) *documentStore {
	cluster.Apply(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/notes.bench.test", `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: notes.bench.test}
spec:
  group: bench.test
  scope: Namespaced
  names: {kind: Note, plural: notes}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, properties: {note: {type: string}}}}`)
	config, err := clientcmd.BuildConfigFromFlags("", cluster.Kubeconfig)
	require.NoError(t, err)
	secure, err := rest.TLSConfigFor(config)
	require.NoError(t, err)
	s := &documentStore{client: newClient(t, config.Host, "", secure), path: func(i int) string { return fmt.Sprint(notesPath, "/n", i) }}
	post := func(query string, i int) error {
		return s.call(http.MethodPost, notesPath+query, fmt.Sprintf(`{"apiVersion":"bench.test/v1","kind":"Note","metadata":{"name":"n%d"},"note":%q}`, i, buildPayload(i)))
	}
	s.create = func(i int) error { return post("", i) }
	testserver.WaitUntilNoError(t, "notes are served", func() error { return post("?dryRun=All", 0) })
	return s
}

func measureDocumentStores(t *testing.T, r *report) {
	var creates, reads, lists, memories comparison
	for pass := range selectSize(1, 5) {
		t.Run("regent", func(t *testing.T) {
			site := harness.StartCluster(t, 1, "edge")
			s := newRegentStore(t, site.WaitForLeader(), "n")
			creates.add("Regent", s.measureCreateRate(t))
			reads.add("Regent", s.measureReadRate(t, ""))
			lists.add("Regent", s.measureList(t, "/v1/instances"))
			site.Hosts[0].Stop() // It would take a share of the binary's pages off the controller.
			memories.add("Regent", sumMemory(t, site.WaitForLeader().Pid(), site.Consul.Pid()))
		})
		t.Run("nomad tuned", func(t *testing.T) {
			// Registering a parameterized job makes no evaluation.
			creates.add("Nomad jobs, never evaluated", newNomadStore(t, `"Type":"batch","ParameterizedJob":{},`).measureCreateRate(t))
		})
		t.Run("nomad", func(t *testing.T) {
			s := newNomadStore(t, "")
			creates.add("Nomad jobs, default", s.measureCreateRate(t))
			reads.add("Nomad jobs, default", s.measureReadRate(t, ""))
			reads.add("Nomad jobs, stale reads", s.measureReadRate(t, "?stale=true"))
		})
		if pass%2 == 1 {
			continue // Kubernetes is slow to fill, and never the closest rate.
		}
		t.Run("kubernetes", func(t *testing.T) {
			cluster := kubetest.StartAPIServer(t)
			s := newKubernetesStore(t, cluster)
			creates.add("Kubernetes custom resources", s.measureCreateRate(t))
			reads.add("Kubernetes, default", s.measureReadRate(t, ""))
			reads.add("Kubernetes, from its cache", s.measureReadRate(t, "?resourceVersion=0"))
			lists.add("Kubernetes, from its cache", s.measureList(t, notesPath+"?resourceVersion=0"))
			memories.add("kube-apiserver and etcd", sumMemory(t, cluster.Servers[0].Pid(), cluster.Servers[1].Pid()))
			lists.add("Kubernetes, default", s.measureList(t, notesPath))
		})
	}
	if t.Failed() {
		return
	}
	n := selectSize(50, 10_000)
	creates.report(r, "Creates, 32 connections, 1 KB each", perSecond, 2)
	reads.report(r, "Reads, 32 connections", perSecond, 2)
	lists.report(r, fmt.Sprint("List ", n), seconds, 3)
	memories.report(r, fmt.Sprintf("Memory with %d (controller and Consul)", n), bytesUsed, 2)
}
