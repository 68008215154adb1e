package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
)

// takeAuditEntries waits for at least count entries, which are written after their
// responses, and removes and returns all.
func (f *fixture) takeAuditEntries(count int) (entries []map[string]any) {
	f.Helper()
	testserver.WaitUntil(f, "the audit log is written", func() bool { return f.audit.Len() >= count && f.sumMetric("regent_http_requests_in_flight") == 0 })
	for _, e := range f.audit.TakeAll() {
		entries = append(entries, e.ContextMap())
	}
	return entries
}

// sumMetric sums the series of a counter or gauge that have the given label values.
func (f *fixture) sumMetric(name string, values ...string) (sum float64) {
	f.Helper()
	families, err := f.metrics.Gather()
	require.NoError(f, err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			missing := slices.Clone(values)
			for _, label := range m.GetLabel() {
				missing = slices.DeleteFunc(missing, func(v string) bool { return v == label.GetValue() })
			}
			if family.GetName() == name && len(missing) == 0 {
				sum += m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return sum
}

func TestAuditLogRecordsPrincipalOperationAndResult(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	token := f.createToken(editor, "default")
	tenantHeader := newBearerHeader(token.Token)
	f.expectStatus(201, "PUT", cachePath+"?wait=1ms", "secrets: {password: a-marker-of-16-letters}", tenantHeader...)
	f.expectStatus(200, "GET", cachePath, "", tenantHeader...)
	f.expectStatus(200, "GET", cachePath+"/secrets", "", tenantHeader...)
	f.expectStatus(200, "POST", cachePath+"/stop?dry_run=true", "", tenantHeader...)
	f.expectStatus(422, "PUT", cachePath, "active: a-marker-in-the-wrong-place", tenantHeader...)
	f.expectStatus(403, "GET", "/v1/tokens", "", tenantHeader...)
	f.expectStatus(401, "DELETE", cachePath+"?token=a-marker", "", newBearerHeader("a-marker")...)

	var got []string
	entries := f.takeAuditEntries(7)
	for _, e := range entries {
		got = append(got, fmt.Sprint(e["who"], " ", e["operation"], " ", e["status"], " ", e["result"], " ", e["from"]))
	}
	want := []string{
		"admin create-token 201 create 127.0.0.1",
		"some-editor put-instance 201 create 127.0.0.1",
		"some-editor get-secrets 200 ok 127.0.0.1",
		"some-editor stop-instance 200 dry_run 127.0.0.1",
		"some-editor put-instance 422 refused 127.0.0.1",
		"some-editor list-tokens 403 refused 127.0.0.1",
		" delete-instance 401 refused 127.0.0.1",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
	if put := entries[1]; put["token"] != token.ID || put["subject"] != cacheRef.Key() || put["revision"] == nil {
		t.Errorf("the write is recorded as %v", put)
	}
	if text := fmt.Sprint(entries); strings.Contains(text, "a-marker") || strings.Contains(text, token.Token) {
		t.Errorf("a secret is in %s", text)
	}
}

func TestForwardedForIsAcceptedOnlyFromTrustedProxies(t *testing.T) {
	t.Parallel()
	direct, proxied := startServer(t, withTrustedProxies("192.0.2.0/24")), startServer(t, withTrustedProxies("127.0.0.0/8"))
	for _, c := range []struct {
		f               *fixture
		forwarded, want string
	}{
		{direct, "203.0.113.9", "127.0.0.1"},
		{proxied, "", "127.0.0.1"},
		{proxied, "203.0.113.9", "203.0.113.9"},
		{proxied, "198.51.100.1, 203.0.113.9, 127.0.0.2", "203.0.113.9"},
		{proxied, "203.0.113.9, nonsense", "127.0.0.1"},
	} {
		c.f.expectStatus(200, "DELETE", "/v1/settings", "", "X-Forwarded-For", c.forwarded)
		if got := c.f.takeAuditEntries(1)[0]["from"]; got != c.want {
			t.Errorf("%q: got %v, want %s", c.forwarded, got, c.want)
		}
	}
}

func TestMetricsAreLabelledByRouteAndNotByName(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.expectStatus(404, "GET", "/v1/instances/edge/redis/a", "")
	f.expectStatus(404, "GET", "/v1/instances/edge/redis/b", "")
	f.expectStatus(422, "GET", "/v1/instances?limit=0", "")
	f.expectStatus(404, "GET", "/anything", "")
	testserver.WaitUntil(t, "the requests are counted", func() bool {
		const total = "regent_http_requests_total"
		return f.sumMetric(total, "GET", "/v1/instances/{location}/{family}/{name}", "404") == 2 &&
			f.sumMetric(total, "/v1/instances", "422") == 1 && f.sumMetric(total, "other", "404") == 1
	})
}
