package api_test

import (
	"bufio"
	"bytes"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/api"
	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/model"
)

// discardWriter discards the response, so that only the handler is measured.
type discardWriter struct {
	header http.Header
	status int
}

func (s *discardWriter) Header() http.Header         { return s.header }
func (s *discardWriter) Write(p []byte) (int, error) { return len(p), nil }
func (s *discardWriter) WriteHeader(status int)      { s.status = status }

func BenchmarkReads(b *testing.B) {
	f := startServer(b)
	f.createInstances(model.MaxPage, 700)
	token := f.createToken(newViewerRoute, "default").Token
	name := decodeJSON[model.List[model.Instance]](b, f.expectStatus(200, "GET", "/v1/instances", "").body).Items[0].Name
	for title, path := range map[string]string{"one": "/v1/instances/edge/hello/" + name + "?stale=true", "list": "/v1/instances"} {
		b.Run(title, func(b *testing.B) {
			req := httptest.NewRequest(http.MethodGet, path, nil)
			req.Header.Set("Authorization", "Bearer "+token)
			b.ReportAllocs()
			for b.Loop() {
				w := &discardWriter{header: http.Header{}}
				if f.server.ServeHTTP(w, req); w.status != http.StatusOK {
					b.Fatal(w.status)
				}
			}
		})
	}
}

// BenchmarkWatchers reports the CPU time of one create. It includes that of the
// watchers' clients, which run in this process.
func BenchmarkWatchers(b *testing.B) {
	for _, watchers := range []int{0, 100} {
		b.Run(strconv.Itoa(watchers), func(b *testing.B) {
			f := startServer(b, func(cfg *api.Config) { cfg.Audit = zap.NewNop() })
			var readers, writers sync.WaitGroup
			for range watchers {
				lines := bufio.NewScanner(f.sendRequest("GET", "/v1/watch", "").Body)
				lines.Buffer(make([]byte, 1<<16), 1<<16)
				readers.Go(func() {
					for seen := 0; seen < b.N && lines.Scan(); {
						if bytes.HasPrefix(lines.Bytes(), []byte(`data: {"type":"changed"`)) {
							seen++
						}
					}
				})
			}
			spec := model.InstanceSpec{Active: new(false), Options: map[string]model.Value{"message": model.StringValue(strings.Repeat("x", 700))}}
			before := measureCPUTime(b)
			b.ResetTimer()
			for first := range 32 {
				writers.Go(func() {
					for i := first; i < b.N; i += 32 {
						inst := &model.Instance{Location: "edge", Family: "hello", Name: strconv.Itoa(i), InstanceSpec: spec}
						if _, err := f.admin.PutInstance(b.Context(), inst, client.WriteOptions{}); err != nil {
							b.Error(err)
							f.stop()
							return
						}
					}
				})
			}
			writers.Wait()
			b.StopTimer()
			readers.Wait()
			b.ReportMetric(float64(measureCPUTime(b)-before)/float64(b.N), "cpu-ns/op")
		})
	}
}

func measureCPUTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
