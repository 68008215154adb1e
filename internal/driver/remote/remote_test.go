//go:build linux

package remote_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/driver/host"
	"github.com/regent-cp/regent/internal/driver/remote"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

const token = "a-token-for-the-tests"

// daemon is a real host behind TLS, which can restart at the same address.
type daemon struct {
	*httptest.Server
	t       *testing.T
	dir     string
	cfg     host.Config
	host    *host.Host
	handler atomic.Value
}

func startDaemon(t *testing.T) *daemon {
	first, last := testserver.ReservePortRange(t, 10)
	d := &daemon{t: t, dir: t.TempDir(), cfg: host.Config{PortRange: fmt.Sprint(first, "-", last)}}
	d.openHost()
	d.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d.handler.Load().(http.Handler).ServeHTTP(w, r)
	}))
	t.Cleanup(func() {
		d.host.Close()
		d.Close()
		require.NoError(t, host.KillAll(d.dir))
	})
	return d
}

func (d *daemon) openHost() {
	var err error
	d.host, err = host.Open(d.dir, d.cfg, zap.NewNop())
	require.NoError(d.t, err)
	d.handler.Store(remote.NewHandler(d.host, token, zap.NewNop()))
}

func (d *daemon) newClient(token string) *remote.Driver {
	c, err := remote.New(d.URL, token, d.Client().Transport.(*http.Transport).TLSClientConfig)
	require.NoError(d.t, err)
	d.t.Cleanup(func() { c.Close() })
	return c
}

func TestDriverSuite(t *testing.T) {
	t.Parallel()
	drivertest.Run(t, func(t *testing.T) drivertest.SuiteConfig {
		d := startDaemon(t)
		client := d.newClient(token)
		return drivertest.SuiteConfig{
			Driver: client,
			Reopen: func() driver.Driver {
				d.host.Close()
				d.openHost()
				return client
			},
			Interrupt: func() driver.Driver {
				d.CloseClientConnections()
				return client
			},
			Dial: true, StablePorts: true, SharedVolumes: true, CommandChecks: true, FencesCluster: true,
		}
	})
}

func TestWrongTokenIsRejectedWithRetryableError(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	c, fence := d.newClient("another-token"), driver.FencingToken{Cluster: "c", Epoch: 9}
	_, errLogs := c.Logs(t.Context(), driver.LogQuery{})
	_, errNodes := c.Nodes(t.Context())
	for _, err := range []error{
		c.Apply(t.Context(), fence, drivertest.Service(1)), c.Remove(t.Context(), fence, "id"),
		c.Purge(t.Context(), fence, driver.VolumeID{}), c.Watch(t.Context(), fence, nil), errLogs, errNodes,
	} {
		if err == nil || !strings.Contains(err.Error(), "token was refused") || model.CodeOf(err) != "" {
			t.Errorf("got %v", err)
		}
	}
	fence.Epoch = 1
	if err := d.newClient(token).Remove(t.Context(), fence, "id"); err != nil {
		t.Errorf("a refused call raised the epoch: %v", err)
	}
}

func TestEmptyTokenRejectsEveryClient(t *testing.T) {
	r, w := httptest.NewRequest(http.MethodPost, "/v1/nodes", strings.NewReader("{}")), httptest.NewRecorder()
	r.Header.Set("Authorization", "Bearer ")
	if remote.NewHandler(&remote.Driver{}, "", zap.NewNop()).ServeHTTP(w, r); w.Code != http.StatusUnauthorized {
		t.Errorf("status %d", w.Code)
	}
}

func TestInvalidRequestsAreRejectedAndChangeNothing(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	c := d.newClient(token)
	for field, mutate := range map[string]func(*driver.Deployment){
		"id":               func(d *driver.Deployment) { d.ID = "../outside" },
		"storage":          func(d *driver.Deployment) { d.Storage = "" },
		"workload":         func(d *driver.Deployment) { d.Workload = nil },
		"workload.files":   func(d *driver.Deployment) { d.Workload.Files = map[string]model.Text{"../x": nil} },
		"workload.volumes": func(d *driver.Deployment) { d.Workload.Volumes = map[string]model.Volume{"..": {}} },
		"secrets.key":      func(d *driver.Deployment) { d.Workload.Secrets = map[string]string{"key": "v1"} },
		"hash":             func(d *driver.Deployment) { d.WorkloadVersion = driver.WorkloadVersion{} },
	} {
		deployment := drivertest.Service(1)
		deployment.Hash = "h"
		mutate(&deployment)
		err := c.Apply(t.Context(), driver.FencingToken{Cluster: "c", Epoch: 1}, deployment)
		if e, ok := errors.AsType[*model.Error](err); !ok || e.Fields[0].Field != field {
			t.Errorf("a bad %s returned %v", field, err)
		}
	}
	req, err := http.NewRequest(http.MethodPost, d.URL+"/v1/apply", strings.NewReader(`{"deployment": "marker"`))
	require.NoError(t, err)
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := d.Client().Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	if body, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusUnprocessableEntity || strings.Contains(string(body), "marker") {
		t.Errorf("a broken body returned %d %s", resp.StatusCode, body)
	}
	if stored, err := os.ReadDir(filepath.Join(d.dir, "deployments")); len(stored) > 0 || err != nil {
		t.Errorf("stored %v, %v", stored, err)
	}
}

func TestUnknownFieldIsRejectedAtAnyDepth(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	deployment := drivertest.Service(1)
	deployment.Hash = "h"
	encoded, err := json.Marshal(deployment)
	require.NoError(t, err)
	valid := `{"cluster":"c","epoch":1,"deployment":` + string(encoded) + `}`
	for before, pointer := range map[string]string{
		`"cluster"`:  "/restore",
		`"workload"`: "/deployment/restore",
		`"command"`:  "/deployment/workload/restore",
		`"literal"`:  "/deployment/workload/command/0/0/restore",
	} {
		body := strings.Replace(valid, before, `"restore":"marker",`+before, 1)
		req, err := http.NewRequest(http.MethodPost, d.URL+"/v1/apply", strings.NewReader(body))
		require.NoError(t, err)
		req.Header.Set("Authorization", "Bearer "+token)
		resp, err := d.Client().Do(req)
		require.NoError(t, err)
		response, err := io.ReadAll(resp.Body)
		require.NoError(t, errors.Join(err, resp.Body.Close()))
		if resp.StatusCode != http.StatusUnprocessableEntity || !strings.Contains(string(response), "field "+pointer+":") || strings.Contains(string(response), "marker") {
			t.Errorf("the field %s returned %d %s", pointer, resp.StatusCode, response)
		}
	}
	if stored, err := os.ReadDir(filepath.Join(d.dir, "deployments")); len(stored) > 0 || err != nil {
		t.Errorf("stored %v, %v", stored, err)
	}
}

func TestUsageIsReturnedToTheClient(t *testing.T) {
	t.Parallel()
	c := startDaemon(t).newClient(token)
	l := drivertest.NewHarness(t, c)
	d := drivertest.WithData(drivertest.Service(1), model.VolumeLocal)
	l.Run(d)
	if nodes, err := c.Nodes(t.Context()); err != nil || len(nodes) != 1 || *nodes[0].Reserved != d.Workload.Resources {
		t.Errorf("nodes: %+v, %v", nodes, err)
	}
	if usage, err := c.Usage(t.Context(), l.Fence.Cluster); err != nil || len(usage) != 1 || usage[0].ID != d.ID || usage[0].MemoryBytes == 0 {
		t.Errorf("usage: %+v, %v", usage, err)
	}
	if used, err := c.VolumeUsage(t.Context(), l.Fence.Cluster); err != nil || len(used) != 1 || used[0].Storage != d.Storage || used[0].UsedBytes == 0 {
		t.Errorf("volumes: %+v, %v", used, err)
	}
	if usage, err := c.Usage(t.Context(), "other"); err != nil || len(usage) > 0 {
		t.Errorf("another cluster's usage: %+v, %v", usage, err)
	}
}

func TestWatchOfUnresponsiveHostTimesOut(t *testing.T) {
	t.Parallel()
	unresponsive := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprintln(w, `{"type": "synced"}`)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	defer unresponsive.Close()
	c, err := remote.New(unresponsive.URL, token, nil)
	require.NoError(t, err)
	err = c.Watch(t.Context(), driver.FencingToken{}, func(driver.Event) {})
	if errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "no message") {
		t.Errorf("got %v", err)
	}
}

func TestInvalidAddressIsRejected(t *testing.T) {
	for _, address := range []string{"", "127.0.0.1:7722", "ftp://h", "http://", "http://user:pw@h"} {
		if _, err := remote.New(address, token, nil); model.CodeOf(err) != model.CodeInvalid {
			t.Errorf("%q returned %v", address, err)
		}
	}
}
