package api_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// startWatch returns a function that fails the test unless the next event matches its argument.
func (f *fixture) startWatch(c *client.Client, filter model.InstanceFilter) (expectEvent func(string)) {
	ctx, cancel := context.WithTimeout(f.Context(), testserver.DefaultTimeout)
	next, stop := iter.Pull2(c.Watch(ctx, filter))
	f.Cleanup(func() {
		stop()
		cancel()
	})
	return func(want string) {
		f.Helper()
		event, err, _ := next()
		got := string(event.Type)
		if event.Instance != nil {
			got += " " + event.Instance.Name
		}
		if event.Type == model.WatchChanged {
			got += " " + string(event.Instance.Status.State)
		}
		if err != nil || got != want {
			f.Fatalf("got %q and %v, want %q", got, err, want)
		}
	}
}

// readLineContaining returns the next line that contains text.
func (f *fixture) readLineContaining(r *bufio.Reader, text string) (line string) {
	f.Helper()
	for !strings.Contains(line, text) {
		line = lo.Must(r.ReadString('\n'))
	}
	return line
}

func TestWatchesStartedDuringWritesAreMonotonicAndConverge(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	ctx, cancel := context.WithTimeout(t.Context(), testserver.DefaultTimeout)
	defer cancel()
	var watchers sync.WaitGroup
	defer watchers.Wait()
	const writes = 40
	for i := range writes {
		seen := decodeJSON[model.Instance](t, f.doRequest("PUT", cachePath, fmt.Sprintf("labels: {left: '%d'}", writes-1-i)).body).Revision
		watchers.Go(func() {
			for event, err := range f.admin.Watch(ctx, model.InstanceFilter{}) {
				switch {
				case err != nil:
					t.Error(err)
				case event.Type == model.WatchSynced:
				case event.Instance.Revision < seen:
					t.Errorf("got %+v after revision %d", event.Instance, seen)
				case event.Instance.Labels["left"] == "0":
					return
				default:
					seen = event.Instance.Revision
				}
			}
		})
	}
}

func TestUnreadStreamTimesOut(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.server.SetStreamLimits(1, 500*time.Millisecond)
	f.expectStatus(201, "PUT", cachePath, "{}")
	replica := f.pipeReplicaOutput()
	resp := f.sendRequest("GET", cachePath+"/logs?follow=true", "")
	for lines := []byte(strings.Repeat("a line\n", 10_000)); ; {
		if _, err := replica.Write(lines); err != nil {
			break
		}
	}
	if _, err := io.Copy(io.Discard, resp.Body); err == nil {
		t.Error("a log stream that timed out ended without an error")
	}
}

func TestStreamLimitIsPerTenant(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.server.SetStreamLimits(1, time.Minute)
	f.expectStatus(201, "PUT", "/v1/tenants/other", "{}")
	f.expectStatus(201, "PUT", cachePath, "{}")
	first := f.sendRequest("GET", "/v1/watch", "", newBearerHeader(f.createToken(newViewerRoute, "default").Token)...)
	sameTenantHeader := newBearerHeader(f.createToken(editor, "default").Token)
	f.expectStatus(429, "GET", "/v1/watch", "", sameTenantHeader...)
	f.expectStatus(429, "GET", cachePath+"/logs", "", sameTenantHeader...)
	for _, token := range []string{f.createToken(newViewerRoute, "other").Token, adminToken} {
		if a := f.readSnapshot("GET", "/v1/watch", "", token); a.status != http.StatusOK {
			t.Errorf("another tenant got %d %s", a.status, a.body)
		}
	}
	_ = first.Body.Close()
	testserver.WaitUntil(t, "the closed stream is released", func() bool {
		return f.doRequest("GET", cachePath+"/logs", "", sameTenantHeader...).status == http.StatusOK
	})
}

func TestWatchSendsTheInitialListAndThenChanges(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.expectStatus(201, "PUT", "/v1/tenants/other", "{}")
	f.expectStatus(201, "PUT", cachePath, "labels: {team: x}")
	expectEvent := f.startWatch(f.newClient(f.createToken(newViewerRoute, "default").Token), model.InstanceFilter{Location: "e", Labels: []string{"team=x"}})
	expectEvent("changed cache starting")
	expectEvent("synced")

	f.expectStatus(201, "PUT", "/v1/instances/edge/redis/foreign?tenant=other", "labels: {team: x}")
	f.expectStatus(201, "PUT", "/v1/instances/core/redis/elsewhere", "labels: {team: x}")
	f.expectStatus(201, "PUT", "/v1/instances/edge/redis/unlabelled", "{}")
	f.putStatus(cacheRef, model.StateRunning, true)
	expectEvent("changed cache running")

	f.writeAsLeader(func(tx *store.Txn) { record.Locations.Put(tx, "edge", &record.Location{Reason: "down"}) })
	expectEvent("changed cache unknown")
	f.writeAsLeader(func(tx *store.Txn) { record.Locations.Put(tx, "edge", &record.Location{Reachable: true}) })
	expectEvent("changed cache running")

	f.expectStatus(200, "PATCH", cachePath, `{"labels": {"team": null}}`)
	expectEvent("gone cache")
	f.expectStatus(200, "PATCH", cachePath, `{"labels": {"team": "x"}}`)
	expectEvent("changed cache running")
	f.writeAsLeader(func(tx *store.Txn) { record.Instances.Delete(tx, cacheRef.Key()) })
	expectEvent("gone cache")
}

func TestStalledWatcherBlocksNoOtherAndGetsTheLatestState(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	// The initial list exceeds the socket buffers.
	f.createInstances(4000, 3000)
	stalled := bufio.NewReader(f.sendRequest("GET", "/v1/watch", "").Body)
	expectEvent := f.startWatch(f.admin, model.InstanceFilter{Name: "cache"})
	expectEvent("synced")
	for i := range 20 {
		f.doRequest("PUT", cachePath, fmt.Sprintf("labels: {n: v%d}", i))
		expectEvent("changed cache starting")
	}
	if line := f.readLineContaining(stalled, `"name":"cache"`); !strings.Contains(line, `"n":"v19"`) {
		t.Errorf("the watcher was queued an old state: %s", line)
	}

	// A stream that is stuck in a write must not outlast the server either.
	f.sendRequest("GET", "/v1/watch", "")
	f.stop()
	testserver.WaitUntil(t, "every stream has ended", func() bool { return f.sumMetric("regent_http_streams") == 0 })
}

// pipeReplicaOutput returns a writer whose data becomes the replicas' log output.
func (f *fixture) pipeReplicaOutput() *io.PipeWriter {
	r, w := io.Pipe()
	f.openLogs = func(ctx context.Context, _ driver.LogQuery) (io.ReadCloser, error) {
		context.AfterFunc(ctx, func() { _ = w.CloseWithError(ctx.Err()) })
		return r, nil
	}
	return w
}

func TestLogsAreMaskedAcrossARotation(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.expectStatus(201, "PUT", cachePath, "{}")
	password := func() string {
		return decodeJSON[map[string]string](t, f.expectStatus(200, "GET", cachePath+"/secrets", "").body)["password"]
	}
	replica := f.pipeReplicaOutput()
	logs := lo.Must(f.admin.Logs(t.Context(), cacheRef, client.LogOptions{Follow: true}))
	defer logs.Close()

	old := password()
	_, _ = io.WriteString(replica, "first "+old[:5])
	_, _ = io.WriteString(replica, old[5:]+"\n")
	f.expectStatus(200, "POST", cachePath+"/secrets/rotate", "")
	_, _ = io.WriteString(replica, "then "+password()+" and "+old+"\n")
	_ = replica.Close()
	if got, want := string(lo.Must(io.ReadAll(logs))), "first [secret]\nthen [secret] and [secret]\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLogsForwardTheQueryAndMapErrorsToStatuses(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	id := decodeJSON[model.Instance](t, f.expectStatus(201, "PUT", cachePath, "{}").body).ID
	f.openLogs = func(_ context.Context, q driver.LogQuery) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader(fmt.Sprint(q))), nil
	}
	for query, want := range map[string]driver.LogQuery{
		"":                              {Tail: -1},
		"?tail=0&replica=2&follow=true": {Replica: 2, Follow: true},
	} {
		want.ID, want.Cluster = id, f.store.CachedState().Cluster()
		if got := f.expectStatus(200, "GET", cachePath+"/logs"+query, "").body; got != fmt.Sprint(want) {
			t.Errorf("%q: got %s, want %v", query, got, want)
		}
	}
	for failure, status := range map[error]int{driver.ErrNoLogs: 404, errors.New("the host is unreachable"): 503} {
		f.openLogs = func(context.Context, driver.LogQuery) (io.ReadCloser, error) { return nil, failure }
		f.expectStatus(status, "GET", cachePath+"/logs", "")
	}

	replica := f.pipeReplicaOutput()
	resp := f.sendRequest("GET", cachePath+"/logs", "")
	_ = replica.CloseWithError(errors.New("the host is unreachable"))
	if _, err := io.ReadAll(resp.Body); err == nil {
		t.Error("an interrupted log stream ended without an error")
	}
}

func TestRevokingATokenEndsItsStreamsAndNoOthers(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.expectStatus(201, "PUT", cachePath, "{}")
	f.pipeReplicaOutput()
	token := f.createToken(editor, "default")
	streams := []*http.Response{
		f.sendRequest("GET", "/v1/watch?stale=true", "", newBearerHeader(token.Token)...),
		f.sendRequest("GET", cachePath+"/logs?follow=true", "", newBearerHeader(token.Token)...),
	}
	other := f.startWatch(f.newClient(f.createToken(newViewerRoute, "default").Token), model.InstanceFilter{Name: "later"})
	other("synced")

	f.expectStatus(200, "DELETE", "/v1/tokens/"+token.ID, "")
	f.expectStatus(401, "GET", cachePath, "", newBearerHeader(token.Token)...)
	testserver.WaitUntil(t, "only the other stream is open", func() bool { return f.sumMetric("regent_http_streams") == 1 })
	for _, resp := range streams {
		_, _ = io.Copy(io.Discard, resp.Body)
	}
	f.expectStatus(201, "PUT", "/v1/instances/edge/hello/later", "active: false")
	other("changed later stopped")
	if n := f.sumMetric("regent_http_requests_total", "/v1/watch"); n != 1 {
		t.Errorf("%v watches have ended, want 1", n)
	}
}

func TestTokenIsRevalidatedAfterTheBodyIsRead(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	token := f.createToken(editor, "default")
	body, sender := io.Pipe()
	req, recorder := httptest.NewRequest(http.MethodPut, cachePath, body), httptest.NewRecorder()
	req.Header.Set("Authorization", "Bearer "+token.Token)
	var served sync.WaitGroup
	served.Go(func() { f.server.ServeHTTP(recorder, req) })
	_, _ = io.WriteString(sender, "{") // This returns once the request has been authorized.
	f.expectStatus(200, "DELETE", "/v1/tokens/"+token.ID, "")
	_, _ = io.WriteString(sender, "}")
	_ = sender.Close()
	if served.Wait(); recorder.Code != http.StatusUnauthorized {
		t.Errorf("got %d %s", recorder.Code, recorder.Body)
	}
}

func TestWatchEndsWhenItsTokenExpires(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	// On a slow machine a token may expire before it is used, so the TTL doubles on each attempt.
	for ttl := time.Second; ; ttl *= 2 {
		created, err := f.admin.CreateToken(t.Context(), &model.Token{Name: "brief", Role: newViewerRoute, Expires: time.Now().Add(ttl)}, client.WriteOptions{})
		if model.CodeOf(err) == model.CodeInvalid {
			continue
		}
		token := lo.Must(created, err).Document
		if resp := f.sendRequest("GET", "/v1/watch", "", newBearerHeader(token.Token)...); resp.StatusCode == http.StatusOK {
			testserver.WaitUntil(t, "the watch has ended", func() bool { return f.sumMetric("regent_http_streams") == 0 })
			if time.Now().Before(token.Expires) {
				t.Error("the watch ended early")
			}
			f.expectStatus(401, "GET", "/v1/watch", "", newBearerHeader(token.Token)...)
			return
		}
	}
}
