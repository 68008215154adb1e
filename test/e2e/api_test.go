package e2e

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// openStream starts a request, and returns a function that waits for the server to end it.
func openStream(t *testing.T, api *harness.API, path string) (awaitEnd func()) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, api.URL+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	req.Header.Set("Authorization", "Bearer "+api.Token)
	resp, err := api.HTTP.Do(req)
	if err != nil || resp.StatusCode != http.StatusOK {
		t.Fatalf("%s: %v, %v", path, resp, err)
	}
	return func() {
		t.Helper()
		defer resp.Body.Close()
		if _, err := io.Copy(io.Discard, resp.Body); err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%s did not end: %v", path, err)
		}
	}
}

func TestAPIAcrossControllers(t *testing.T) {
	t.Parallel()
	site := harness.StartCluster(t, 2, "edge")
	leader := site.WaitForLeader()
	standby := site.FindOtherController(leader)
	const page = "/v1/instances/edge/hello/page"
	expect := func(api *harness.API, status int, method, path string) string {
		t.Helper()
		r := api.Do(method, path, "")
		if r.Status != status {
			t.Errorf("%s %s: got %d, want %d: %s", method, path, r.Status, status, r.Body)
		}
		return r.Body
	}

	t.Log("a standby waits for the leader's work")
	if body := standby.Must("PUT", page+"?wait=1m", "{}").Body; !strings.Contains(body, `"state":"running"`) {
		t.Fatalf("got %s", body)
	}

	t.Log("a token made and revoked on one controller is so on the other at once")
	token := issueToken(t, leader.API, model.RoleEditor)
	user := standby.As(t, token.Token)
	watch, logs := openStream(t, user, "/v1/watch"), openStream(t, user, page+"/logs?follow=true")
	leader.Must("DELETE", "/v1/tokens/"+token.ID, "")
	expect(user, http.StatusUnauthorized, "GET", page)
	watch()
	logs()
	standby.AwaitOutput("get-logs")

	t.Log("without Consul, only what is asked for as stale is served")
	user = standby.As(t, issueToken(t, leader.API, model.RoleEditor).Token)
	logs = openStream(t, user, page+"/logs?follow=true")
	site.Consul.Servers[0].Kill()
	expect(user, http.StatusServiceUnavailable, "GET", page)
	expect(user, http.StatusServiceUnavailable, "POST", page+"/stop")
	expect(user, http.StatusOK, "GET", page+"?stale=true")
	expect(user, http.StatusServiceUnavailable, "GET", page+"/outputs?stale=true")
	expect(standby.API, http.StatusOK, "GET", page+"/outputs?stale=true")
	if body := expect(user, http.StatusOK, "GET", "/v1/status"); !strings.Contains(body, "last known") || !strings.Contains(body, `"running":1`) {
		t.Errorf("the status is %s", body)
	}
	logs()
}
