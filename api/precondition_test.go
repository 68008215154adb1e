package api_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestIfMatchWildcardRequiresAnExistingDocument(t *testing.T) {
	f := startServer(t)
	for path, body := range map[string]string{
		cachePath: "active: false", "/v1/tenants/red": "{}", "/v1/families/nap": "workload: {command: [sleep]}",
	} {
		f.expectStatus(412, "PUT", path, body, "If-Match", "*")
		f.expectStatus(404, "DELETE", path, "", "If-Match", "*")
		f.expectStatus(201, "PUT", path, body)
		f.expectStatus(200, "PUT", path, body, "If-Match", "*")
	}
	f.expectStatus(200, "PUT", "/v1/settings", "log_level: debug", "If-Match", "*")
	f.expectStatus(200, "PATCH", cachePath, "labels: {a: b}", "If-Match", "*")
	f.expectStatus(200, "DELETE", "/v1/tenants/red", "", "If-Match", "*")
}

func TestIfMatchWildcardSucceedsDuringConcurrentWrites(t *testing.T) {
	f := startServer(t)
	f.expectStatus(201, "PUT", cachePath, "{}")
	responses := make([]response, 8)
	var writers sync.WaitGroup
	for i := range responses {
		writers.Go(func() {
			responses[i] = f.doRequest("PUT", cachePath, fmt.Sprintf("labels: {n: %d}", i), "If-Match", "*")
		})
	}
	writers.Wait()
	for _, r := range responses {
		require.Equal(t, 200, r.status, r.body)
	}
}
