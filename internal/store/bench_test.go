package store_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/regent-cp/regent/internal/store"
)

// runClients shares b.N calls among clients, and reports their rate and p99.
func runClients(b *testing.B, clients int, call func(client int, n int64) error) {
	var next atomic.Int64
	took := make([]time.Duration, b.N)
	var wg sync.WaitGroup
	b.ResetTimer()
	for client := range clients {
		wg.Go(func() {
			for n := next.Add(1) - 1; n < int64(b.N); n = next.Add(1) - 1 {
				start := time.Now()
				if err := call(client, n); err != nil {
					b.Error(err)
					return
				}
				took[n] = time.Since(start)
			}
		})
	}
	wg.Wait()
	b.StopTimer()
	slices.Sort(took)
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "calls/s")
	b.ReportMetric(took[b.N*99/100].Seconds()*1000, "p99-ms")
}

// createDocument stores about 1 KB, a quarter of it unique.
func createDocument(c *controller, n int64) error {
	return c.Write(c.t.Context(), putNote(fmt.Sprint(n), documentText[n%50_000:][:256]+documentText[:768]))
}

var documentText = generateRandomText(60_000)

func BenchmarkConsul(b *testing.B) {
	newSite := newConsulFixtureFactory(b)
	for _, writers := range []int{1, 3} {
		b.Run(fmt.Sprint("Write/controllers=", writers), func(b *testing.B) {
			s := newSite(b)
			var controllers []*controller
			for range writers {
				controllers = append(controllers, s.start())
			}
			runClients(b, 32*writers, func(client int, n int64) error { return createDocument(controllers[client%writers], n) })
			var conflicts float64
			for _, c := range controllers {
				conflicts += c.getMetric("regent_store_conflicts_total")
			}
			b.ReportMetric(conflicts, "conflicts")
		})
	}
	b.Run("Read", func(b *testing.B) {
		c := newSite(b).start()
		runClients(b, 32, func(int, int64) error {
			_, err := c.ReadLinearizable(b.Context())
			return err
		})
	})
	b.Run("Load", func(b *testing.B) {
		s := newSite(b)
		c := s.start()
		runClients(b, store.MaxKeys*2, func(_ int, n int64) error { return createDocument(c, n) })
		b.ResetTimer()
		b.StartTimer()
		s.start()
		b.StopTimer()
	})
}
