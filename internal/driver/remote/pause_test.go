//go:build linux

package remote_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/driver/remote"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// startPausedUpdate returns a harness whose client is paused, and an update that the host has accepted.
func startPausedUpdate(t *testing.T, d *daemon) (*drivertest.Harness, driver.Deployment) {
	client := d.newClient(token)
	harness := drivertest.NewHarness(t, client)
	deployment := drivertest.Service(1)
	harness.Run(deployment)
	client.Pause(true)
	deployment.Incarnation++
	return harness, harness.Apply(deployment)
}

func requireNotReplaced(t *testing.T, harness *drivertest.Harness, update driver.Deployment) {
	t.Helper()
	harness.AwaitAlive()
	r := harness.Seen(update.ID).Replicas[0]
	require.NotEqual(t, update.WorkloadVersion, r.WorkloadVersion)
	require.Equal(t, driver.Ready, r.Phase)
}

func TestPauseSurvivesHostRestartAndNewLeader(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	harness, update := startPausedUpdate(t, d)
	harness.Unwatch()
	require.NoError(t, d.host.Close())
	d.openHost()
	successor := d.newClient(token)
	successor.Pause(true)
	harness.Driver = successor
	harness.Fence.Epoch++
	harness.Watch()
	requireNotReplaced(t, harness, update)

	successor.Pause(false)
	harness.AwaitSettled(update)
}

// A config reload replaces the client within one epoch.
func TestResumeWhileDisconnectedAppliesOnReconnection(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	harness, update := startPausedUpdate(t, d)
	harness.Unwatch()
	reloaded := d.newClient(token)
	reloaded.Pause(false)
	harness.Driver = reloaded
	harness.Watch()
	harness.AwaitSettled(update)
}

func TestLeaderWithoutPauseSupportResumesHost(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	harness, update := startPausedUpdate(t, d)
	harness.Unwatch()
	d.wrapHandler(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Del("Regent-Pause")
		next.ServeHTTP(w, r)
	})
	harness.Fence.Epoch++
	harness.Watch()
	harness.AwaitSettled(update)
}

func TestFailedPauseRequestEndsTheWatch(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	d.wrapHandler(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Path == "/v1/pause" {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		next.ServeHTTP(w, r)
	})
	client := d.newClient(token)
	ctx, cancel := context.WithTimeout(t.Context(), testserver.DefaultTimeout)
	defer cancel()
	err := client.Watch(ctx, driver.FencingToken{Cluster: "c", Epoch: 1}, func(driver.Event) { client.Pause(false) })
	require.ErrorContains(t, err, "send the pause state")
}

func TestHostWithoutCapabilityGetsNoPauseRequestOrField(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.Equal(t, "/v1/watch", r.URL.Path)
		assert.JSONEq(t, `{"cluster":"c","epoch":1}`, string(body))
		fmt.Fprintln(w, `{"type":"synced"}`)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	defer server.Close()
	client, err := remote.New(server.URL, token, nil)
	require.NoError(t, err)
	client.Pause(true)
	err = client.Watch(t.Context(), driver.FencingToken{Cluster: "c", Epoch: 1}, func(driver.Event) { client.Pause(true) })
	require.ErrorContains(t, err, "watch received no message")
}

func TestMalformedPauseHeaderIsRejected(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	d.wrapHandler(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Set("Regent-Pause", "yes")
		next.ServeHTTP(w, r)
	})
	err := d.newClient(token).Watch(t.Context(), driver.FencingToken{Cluster: "c", Epoch: 1}, nil)
	require.Equal(t, model.CodeMalformed, model.CodeOf(err))
}

// wrapHandler puts middleware in front of the host's handler.
func (d *daemon) wrapHandler(middleware func(http.ResponseWriter, *http.Request, http.Handler)) {
	next := d.handler.Load().(http.Handler)
	d.handler.Store(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { middleware(w, r, next) }))
}
