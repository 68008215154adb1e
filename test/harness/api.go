package harness

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// API makes plain HTTP calls, as a user's script would.
type API struct {
	URL, Token string
	HTTP       *http.Client

	t testing.TB
}

// Response is a whole response.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// NewAPI makes calls to url with a token, which may be empty.
func NewAPI(t testing.TB, url, token string) *API {
	// No connection is kept, so none is found dead after a test restarts its server.
	transport := &http.Transport{DisableKeepAlives: true}
	return &API{URL: url, Token: token, HTTP: &http.Client{Transport: transport, Timeout: testserver.DefaultTimeout}, t: t}
}

// As makes the same calls with another token, or for a subtest.
func (a *API) As(t testing.TB, token string) *API {
	return &API{URL: a.URL, Token: token, HTTP: a.HTTP, t: t}
}

// Try makes a call. A body is sent as JSON if it is valid JSON, else as YAML.
func (a *API) Try(method, path, body string) (Response, error) {
	req, err := http.NewRequest(method, a.URL+path, strings.NewReader(body))
	if err != nil {
		return Response{}, err
	}
	if a.Token != "" {
		req.Header.Set("Authorization", "Bearer "+a.Token)
	}
	if json.Valid([]byte(body)) {
		req.Header.Set("Content-Type", "application/json")
	} else if body != "" {
		req.Header.Set("Content-Type", "application/yaml")
	}
	resp, err := a.HTTP.Do(req)
	if err != nil {
		return Response{}, err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	return Response{resp.StatusCode, resp.Header, string(answer)}, err
}

// Do makes a call that must get a response, with any status.
func (a *API) Do(method, path, body string) Response {
	a.t.Helper()
	r, err := a.Try(method, path, body)
	require.NoError(a.t, err)
	return r
}

// Must makes a call that has to succeed.
func (a *API) Must(method, path, body string) Response {
	a.t.Helper()
	r := a.Do(method, path, body)
	if r.Status/100 != 2 {
		a.t.Fatalf("%s %s: %d %s", method, path, r.Status, r.Body)
	}
	return r
}

// Get reads a document that has to exist.
func Get[T any](a *API, path string) (doc T) {
	a.t.Helper()
	require.NoError(a.t, json.Unmarshal([]byte(a.Must(http.MethodGet, path, "").Body), &doc))
	return doc
}

// Instance reads the instance location/family/name.
func (a *API) Instance(ref string) model.Instance {
	a.t.Helper()
	return Get[model.Instance](a, "/v1/instances/"+ref)
}

// RunInstance puts the instance location/family/name and waits until it runs.
func (a *API) RunInstance(ref, body string) model.Instance {
	a.t.Helper()
	a.Must(http.MethodPut, "/v1/instances/"+ref, body)
	return a.AwaitState(ref, model.StateRunning)
}

// AwaitState waits until an instance has settled in a state.
func (a *API) AwaitState(ref string, state model.State) model.Instance {
	a.t.Helper()
	return a.AwaitInstance(ref, "is "+string(state), func(i model.Instance) bool {
		return i.Status.State == state && i.Status.Settled
	})
}

// AwaitInstance waits until a condition holds of an instance.
func (a *API) AwaitInstance(ref, what string, holds func(model.Instance) bool) (inst model.Instance) {
	a.t.Helper()
	testserver.WaitUntilNoError(a.t, ref+" "+what, func() error {
		r, err := a.Try(http.MethodGet, "/v1/instances/"+ref, "")
		if err != nil {
			return err
		}
		inst = model.Instance{}
		if r.Status != http.StatusOK || json.Unmarshal([]byte(r.Body), &inst) != nil || !holds(inst) {
			return fmt.Errorf("%d %s", r.Status, r.Body)
		}
		return nil
	})
	return inst
}

// AwaitGone waits until an instance no longer exists.
func (a *API) AwaitGone(ref string) {
	a.t.Helper()
	testserver.WaitUntilNoError(a.t, ref+" is gone", func() error {
		r, err := a.Try(http.MethodGet, "/v1/instances/"+ref, "")
		if err == nil && r.Status != http.StatusNotFound {
			err = fmt.Errorf("%d %s", r.Status, r.Body)
		}
		return err
	})
}
