package api_test

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/samber/lo"

	"github.com/regent-cp/regent/internal/testserver"
)

func TestRequestLimitIsPerTenant(t *testing.T) {
	t.Parallel()
	const maxRequests = 1000
	f := startServer(t)
	f.expectStatus(201, "PUT", "/v1/tenants/other", "{}")
	token, sameTenant, otherTenant := f.createToken(editor, "default").Token, f.createToken(newViewerRoute, "default").Token, f.createToken(editor, "other").Token
	// The surplus allows for requests that are refused while a probe is in flight.
	for range maxRequests + 10 {
		connection := lo.Must(net.Dial("tcp", strings.TrimPrefix(f.url, "http://")))
		t.Cleanup(func() { _ = connection.Close() })
		lo.Must(fmt.Fprintf(connection, "PUT %s HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer %s\r\nContent-Length: 100\r\n\r\nx", cachePath, token))
	}
	testserver.WaitUntil(t, "the tenant's other token gets 429", func() bool {
		return f.doRequest("GET", "/v1/whoami", "", newBearerHeader(sameTenant)...).status == http.StatusTooManyRequests
	})
	f.expectStatus(201, "PUT", cachePath, "{}", newBearerHeader(otherTenant)...)
	f.expectStatus(201, "PUT", cachePath, "{}")
}

func TestAuditOfAnonymousCallersIsRateLimited(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	requestCount := 0
	for ; f.audit.Len() == requestCount; requestCount++ {
		if requestCount == 10_000 {
			t.Fatalf("all %d requests were logged", requestCount)
		}
		f.expectStatus(401, "GET", "/v1/whoami", "", "Authorization", "")
	}
	f.expectStatus(201, "PUT", cachePath, "{}")
	if f.audit.FilterField(zap.Int("status", 201)).Len() != 1 {
		t.Error("an authenticated write was not logged")
	}
	testserver.WaitUntil(t, "an entry counts the suppressed ones", func() bool {
		f.expectStatus(401, "GET", "/v1/whoami", "", "Authorization", "")
		return f.audit.FilterFieldKey("suppressed").Len() > 0
	})
}
