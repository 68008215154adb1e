package client_test

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

var ref = model.Ref{Location: "edge", Family: "redis", Name: "cache"}

// startFakeController serves handle, and returns its URL and its request count.
func startFakeController(t *testing.T, handle http.HandlerFunc) (string, *atomic.Int32) {
	calls := new(atomic.Int32)
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		_, _ = io.Copy(io.Discard, r.Body)
		handle(w, r)
	}))
	t.Cleanup(s.Close)
	return s.URL, calls
}

func respondOK(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"name": "cache"}`) }

func respondWithStatus(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

func newClient(t *testing.T, cfg client.Config) *client.Client {
	t.Helper()
	c, err := client.New(cfg)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func TestFailoverRetriesOnlyIdempotentOrUnsentRequests(t *testing.T) {
	ctx, inst := t.Context(), &model.Instance{Location: "edge", Family: "redis", Name: "cache"}
	type result = *client.InstanceResult
	calls := []struct {
		name         string
		isIdempotent bool
		send         func(*client.Client) (result, error)
	}{
		{"get", true, func(c *client.Client) (result, error) { _, err := c.Instance(ctx, ref); return nil, err }},
		{"put", true, func(c *client.Client) (result, error) { return c.PutInstance(ctx, inst, client.WriteOptions{}) }},
		{"stop", true, func(c *client.Client) (result, error) { return c.Stop(ctx, ref, client.WriteOptions{}) }},
		{"dry run", true, func(c *client.Client) (result, error) { return c.Restart(ctx, ref, client.WriteOptions{DryRun: true}) }},
		{"create", false, func(c *client.Client) (result, error) {
			return c.PutInstance(ctx, inst, client.WriteOptions{CreateOnly: true})
		}},
		{"if-match", false, func(c *client.Client) (result, error) {
			return c.PutInstance(ctx, inst, client.WriteOptions{IfMatch: 1})
		}},
		{"restart", false, func(c *client.Client) (result, error) { return c.Restart(ctx, ref, client.WriteOptions{}) }},
		{"rollback", false, func(c *client.Client) (result, error) { return c.Rollback(ctx, ref, 0, client.WriteOptions{}) }},
		{"rotate", false, func(c *client.Client) (result, error) { return c.RotateSecrets(ctx, ref, nil, client.WriteOptions{}) }},
		{"delete", false, func(c *client.Client) (result, error) {
			return c.DeleteInstance(ctx, ref, false, client.WriteOptions{})
		}},
	}
	unavailable, _ := startFakeController(t, respondWithStatus(http.StatusServiceUnavailable))
	gateway, _ := startFakeController(t, respondWithStatus(http.StatusBadGateway))
	aborting, _ := startFakeController(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	busy, _ := startFakeController(t, respondWithStatus(http.StatusTooManyRequests))
	for _, first := range []struct {
		name, address string
		// hasNoEffect is true if the request cannot have had an effect.
		hasNoEffect bool
	}{
		{"down", testserver.ReserveAddress(t), true}, {"busy", busy, true},
		{"unavailable", unavailable, false}, {"behind a proxy", gateway, false}, {"aborting", aborting, false},
	} {
		for _, call := range calls {
			second, secondCallCount := startFakeController(t, respondOK)
			c := newClient(t, client.Config{Addresses: []string{first.address, second}})
			_, err := call.send(c)
			if shouldRetry := call.isIdempotent || first.hasNoEffect; shouldRetry && err != nil ||
				!shouldRetry && (secondCallCount.Load() != 0 || !strings.Contains(fmt.Sprint(err), "may or may not")) {
				t.Errorf("%s, when the first is %s: got %v, and %d calls of the second", call.name, first.name, err, secondCallCount.Load())
			}
			if _, err := call.send(c); err != nil {
				t.Errorf("%s, after the first was %s: %v", call.name, first.name, err)
			}
		}
	}
}

func TestUnresponsiveControllerTimesOut(t *testing.T) {
	unresponsive, _ := startFakeController(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	c := newClient(t, client.Config{Addresses: []string{unresponsive, unresponsive}, ResponseTimeout: 20 * time.Millisecond})
	if _, err := c.Instance(t.Context(), ref); strings.Count(fmt.Sprint(err), "no response within 20ms") != 2 {
		t.Errorf("got %v", err)
	}
}

func TestAPIErrorsAndRedirectsAreNotRetried(t *testing.T) {
	second, secondCallCount := startFakeController(t, respondOK)
	for want, handle := range map[string]http.HandlerFunc{
		"instance a: options.x: too big": func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusUnprocessableEntity)
			_, _ = io.WriteString(w, `{"code": "invalid", "detail": "instance a: options.x: too big", "errors": [{"field": "options.x", "message": "too big"}]}`)
		},
		"responded with 302 Found": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, second, http.StatusFound) },
	} {
		first, _ := startFakeController(t, handle)
		_, err := newClient(t, client.Config{Addresses: []string{first, second}}).Stop(t.Context(), ref, client.WriteOptions{})
		if !strings.HasSuffix(fmt.Sprint(err), want) || secondCallCount.Load() != 0 {
			t.Errorf("got %v and %d further calls, want %q", err, secondCallCount.Load(), want)
		}
	}
}

func TestPrivateCA(t *testing.T) {
	s := httptest.NewTLSServer(http.HandlerFunc(respondOK))
	defer s.Close()
	ca := testserver.WriteFile(t, t.TempDir(), "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})))
	if _, err := newClient(t, client.Config{Addresses: []string{s.URL}, CAFile: ca}).Instance(t.Context(), ref); err != nil {
		t.Error(err)
	}
	if _, err := newClient(t, client.Config{Addresses: []string{s.URL}}).Instance(t.Context(), ref); !strings.Contains(fmt.Sprint(err), "certificate") {
		t.Errorf("without the CA: got %v", err)
	}
}

func TestListFetchesEveryPage(t *testing.T) {
	address, _ := startFakeController(t, func(w http.ResponseWriter, r *http.Request) {
		after := r.URL.Query().Get("after")
		_, _ = fmt.Fprintf(w, `{"items": [{"name": "after-%s"}], "next": %q}`, after, map[string]string{"": "a/b"}[after])
	})
	got, err := newClient(t, client.Config{Addresses: []string{address}}).Instances(t.Context(), model.InstanceFilter{})
	if err != nil || len(got) != 2 || got[1].Name != "after-a/b" {
		t.Errorf("got %+v and %v", got, err)
	}
}

func TestPatchPreservesNumberLiterals(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))
	defer echo.Close()
	patch := map[string]any{"options": map[string]any{"version": json.Number("1.10")}}
	result, err := newClient(t, client.Config{Addresses: []string{echo.URL}}).PatchInstance(t.Context(), ref, patch, client.WriteOptions{})
	require.NoError(t, err)
	if got := string(result.Document.Options["version"]); got != "1.10" {
		t.Errorf("it was sent as %s", got)
	}
}

func TestTruncatedListIsAnError(t *testing.T) {
	address, _ := startFakeController(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"items": [{"tenant": "search"}`)
	})
	if got, err := newClient(t, client.Config{Addresses: []string{address}}).Usage(t.Context(), model.UsageQuery{}); err == nil {
		t.Errorf("got %+v", got)
	}
}

func TestWatchFailsOverAndReportsMissedDeletions(t *testing.T) {
	newWatchHandler := func(names ...string) http.HandlerFunc {
		var served atomic.Bool
		return func(w http.ResponseWriter, _ *http.Request) {
			if served.Swap(true) {
				w.WriteHeader(map[int]int{2: http.StatusServiceUnavailable, 1: http.StatusUnauthorized}[len(names)])
				return
			}
			for _, name := range names {
				_, _ = fmt.Fprintf(w, ": alive\n\ndata: {\"type\": \"changed\", \"instance\": {\"name\": %q}}\n\n", name)
			}
			_, _ = io.WriteString(w, "data: {\"type\": \"synced\"}\n\ndata: {\"type\": \"cut o")
		}
	}
	first, _ := startFakeController(t, newWatchHandler("a", "b"))
	second, _ := startFakeController(t, newWatchHandler("b"))
	ctx, cancel := context.WithTimeout(t.Context(), testserver.DefaultTimeout)
	defer cancel()
	var got []string
	for event, err := range newClient(t, client.Config{Addresses: []string{first, second}}).Watch(ctx, model.InstanceFilter{}) {
		switch {
		case err != nil:
			got = append(got, string(model.CodeOf(err)))
		case event.Instance != nil:
			got = append(got, string(event.Type)+" "+event.Instance.Name)
		default:
			got = append(got, string(event.Type))
		}
	}
	if want := []string{"changed a", "changed b", "synced", "changed b", "gone a", "synced", "unauthorized"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestInvalidConfigIsRejected(t *testing.T) {
	for _, cfg := range []client.Config{
		{},
		{Addresses: []string{""}},
		{Addresses: []string{"ftp://127.0.0.1"}},
		{Addresses: []string{"127.0.0.1:7720"}, CAFile: "client_test.go"},
	} {
		if _, err := client.New(cfg); err == nil {
			t.Errorf("%+v was accepted", cfg)
		}
	}
}
