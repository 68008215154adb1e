package app

import (
	"context"
	"net/http"
	"net/http/httptest"
	"runtime"
	"runtime/metrics"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
)

func TestGCPercentFollowsTheHeapSize(t *testing.T) {
	t.Setenv("GOGC", "")
	ctx, stop := context.WithCancel(t.Context())
	var tuner sync.WaitGroup
	defer tuner.Wait()
	defer stop()
	tuner.Go(func() { tuneGC(ctx) })
	readGCPercent := func() uint64 {
		runtime.GC()
		sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	testserver.WaitUntil(t, "a small heap is collected seldom", func() bool { return readGCPercent() > 100 })
	large := make([]byte, minHeapGrowthBytes)
	testserver.WaitUntil(t, "a large heap is collected as by default", func() bool { return readGCPercent() == 100 })
	runtime.KeepAlive(large)
}

func getCPUTime() int64 {
	var usage syscall.Rusage
	lo.Must0(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

// BenchmarkGetInstance measures the CPU time of an API read from a small store, with and without tuneGC.
func BenchmarkGetInstance(b *testing.B) {
	for name, gogc := range map[string]string{"default": "100", "tuned": ""} {
		b.Run(name, func(b *testing.B) {
			b.Setenv("GOGC", gogc)
			c := openController(b, hangingDriver{})
			var tasks sync.WaitGroup
			b.Cleanup(func() {
				tasks.Wait()
				require.NoError(b, c.close())
			})
			tasks.Go(func() { _ = c.store.Run(b.Context()) })
			tasks.Go(func() { tuneGC(b.Context()) })
			send := func(method, body string, expectedStatus int) {
				request, response := httptest.NewRequest(method, "/v1/instances/edge/hello/web", strings.NewReader(body)), httptest.NewRecorder()
				request.Header.Set("Authorization", "Bearer "+c.adminToken)
				if c.api.ServeHTTP(response, request); response.Code != expectedStatus {
					b.Fatalf("%s returned %d: %s", method, response.Code, response.Body)
				}
			}
			send(http.MethodPut, "{}", http.StatusCreated)
			startCPUTime := getCPUTime()
			for b.Loop() {
				send(http.MethodGet, "", http.StatusOK)
			}
			b.ReportMetric(float64(getCPUTime()-startCPUTime)/float64(b.N), "cpu-ns/op")
		})
	}
}
