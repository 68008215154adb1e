package bench

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

func measureScale(t *testing.T, r *report) {
	t.Run("instances", func(t *testing.T) { measureManyInstances(t, r) })
	t.Run("clients", func(t *testing.T) {
		site := harness.StartCluster(t, 3, "edge")
		measureManyWatchers(t, r, site.WaitForLeader())
		measureManyWriters(t, r, site)
		measureOverload(t, r, site)
	})
}

// measureWrites times n creates, one at a time.
func (s *documentStore) measureWrites(t *testing.T, n int) []float64 {
	first := s.stored
	s.stored += n
	return runLoad(t, 1, n, func(i int) error { return s.create(first + i) })
}

func measureManyInstances(t *testing.T, r *report) {
	c := harness.StartCluster(t, 1, "edge").WaitForLeader()
	s := newRegentStore(t, c, "n")
	type figures struct {
		writes, reads   []float64
		memory, startUp float64
	}
	at := func(n int) (f figures) {
		samples := selectSize(5, 2000)
		s.fill(t, n-s.stored-samples)
		f.startUp = measureMedian(selectSize(1, 7), func(int) float64 {
			c.Stop()
			return measureSeconds(func() {
				c.Launch()
				pollUntilNoError(t, func() error { return s.newReadCall("")(0) })
			})
		})
		c.AwaitHealthy()
		time.Sleep(selectSize(0, 3*time.Second)) // Lets the new leader finish its first pass.
		// Reads are quick, and in a short run one garbage collection would decide their p99.
		f.writes, f.reads, f.memory = s.measureWrites(t, samples), runLoad(t, 1, 10*samples, s.newReadCall("")), sumMemory(t, c.Pid())
		return f
	}
	few, many := selectSize(10, 10_000), selectSize(100, 100_000)
	base, grown := at(few), at(many)
	work := func(what string) string { return fmt.Sprintf("%s with %d instances, against %d", what, many, few) }
	r.addGrowth(work("Median write"), seconds, median(base.writes), median(grown.writes), 1.5)
	r.addGrowth(work("p99 write"), seconds, quantile(base.writes, 0.99), quantile(grown.writes, 0.99), 1.5)
	r.addGrowth(work("Median read"), seconds, median(base.reads), median(grown.reads), 1.5)
	r.addGrowth(work("p99 read"), seconds, quantile(base.reads, 0.99), quantile(grown.reads, 0.99), 1.5)
	r.addGrowth(work("Controller's memory"), bytesUsed, base.memory, grown.memory, 10)
	r.addGrowth(work("Start-up"), seconds, base.startUp, grown.startUp, 10)
}

// measureManyWatchers has every watcher receive every write.
func measureManyWatchers(t *testing.T, r *report, c *harness.Controller) {
	s := newRegentStore(t, c, "w")
	samples, watchers := selectSize(5, 500), selectSize(3, 100)
	alone := median(s.measureWrites(t, samples))
	awaitWatchers, stop := s.openWatches(t, watchers)
	awaitWatchers()
	watched, watchedRate := median(s.measureWrites(t, samples)), s.measureCreateRate(t)
	lag := measureSeconds(awaitWatchers)
	stop()
	r.addGrowth(fmt.Sprintf("Median write with %d watchers, against none", watchers), seconds, alone, watched, 1.5)
	r.addGrowth(fmt.Sprintf("Time for each create at full rate with %d watchers, against none", watchers), seconds, 1/s.measureCreateRate(t), 1/watchedRate, 1.5)
	r.addBound("From the last of those creates until every watcher has them all", seconds.format(lag), "at most 1 s", lag <= 1)

	stuck, err := s.open(http.MethodGet, "/v1/watch", "")
	require.NoError(t, err)
	defer stuck.Close()
	s.fill(t, selectSize(10, 10_000)) // More than the sockets' buffers hold.
	r.addGrowth("Median write with a watcher that has stopped reading, against none", seconds, alone, median(s.measureWrites(t, samples)), 1.5)
}

// openWatches opens n watches. await returns once each has heard of every document.
func (s *documentStore) openWatches(t *testing.T, n int) (await, stop func()) {
	var reading sync.WaitGroup
	streams, heard := make([]io.Closer, n), make([]atomic.Int64, n)
	for i := range n {
		stream, err := s.open(http.MethodGet, "/v1/watch", "")
		require.NoError(t, err)
		streams[i] = stream
		reading.Go(func() {
			for lines := bufio.NewScanner(bufio.NewReaderSize(stream, 64<<10)); lines.Scan(); {
				if bytes.HasPrefix(lines.Bytes(), []byte(`data: {"type":"`+model.WatchChanged)) {
					heard[i].Add(1)
				}
			}
		})
	}
	await = func() {
		for i := range n {
			pollUntilNoError(t, func() error {
				if got := int(heard[i].Load()); got != s.stored {
					return fmt.Errorf("a watcher has heard of %d documents, not %d", got, s.stored)
				}
				return nil
			})
		}
	}
	return await, func() {
		for _, stream := range streams {
			stream.Close()
		}
		reading.Wait()
	}
}

func measureManyWriters(t *testing.T, r *report, site *harness.Cluster) {
	epoch := func() uint64 { return harness.Get[model.Cluster](site.Controllers[0].API, "/v1/status").Epoch }
	before := epoch()
	var shelves []*documentStore
	for i, c := range site.Controllers {
		shelves = append(shelves, newRegentStore(t, c, fmt.Sprintf("c%d-", i)))
	}
	p99s := measureConcurrently(t, "writer", len(shelves), func(t *testing.T, i int) float64 {
		return quantile(runLoad(t, connectionCount, selectSize(40, 10_000), shelves[i].create), 0.99)
	})
	worst := max(p99s[0], p99s[1], p99s[2])
	r.addBound("Worst p99 write of three controllers, all at full rate", seconds.format(worst), "at most 250 ms", worst <= 0.25)
	changes := epoch() - before
	r.addBound("Changes of leader meanwhile", fmt.Sprint(changes), "none", changes == 0)
}

// measureOverload freezes Consul, so that the queue of writes cannot drain, and then overfills it.
func measureOverload(t *testing.T, r *report, site *harness.Cluster) {
	c := site.WaitForLeader()
	s := newRegentStore(t, c, "o")
	site.Consul.Signal(syscall.SIGSTOP)
	var queued sync.WaitGroup
	defer queued.Wait()
	defer site.Consul.Signal(syscall.SIGCONT)
	refused := make(chan struct{})
	var once sync.Once
	depth := selectSize(10, store.MaxQueue)
	for i := range depth + depth/10 {
		queued.Go(func() {
			if s.create(i) != nil {
				once.Do(func() { close(refused) })
			}
		})
	}
	<-refused
	refusedWith := func(statuses ...int) func(int) error {
		return func(i int) error {
			err := s.create(2*depth + i)
			if answer, ok := errors.AsType[statusError](err); ok && slices.Contains(statuses, answer.status) {
				return nil
			}
			return errors.Join(fmt.Errorf("a write was not refused with one of %v", statuses), err)
		}
	}
	// A smoke run does not fill the queue, and so is refused only once Consul counts as down.
	took := median(runLoad(t, 1, selectSize(1, 21), refusedWith(selectSize(http.StatusServiceUnavailable, http.StatusTooManyRequests))))
	r.addBound("429 for a write when the queue is full, with Consul frozen", seconds.format(took), "at most 100 ms", took <= 0.1)
	more, before := selectSize(10, 20_000), sumMemory(t, c.Pid())
	runLoad(t, connectionCount, more, refusedWith(http.StatusTooManyRequests, http.StatusServiceUnavailable))
	r.addGrowth(fmt.Sprintf("Controller's memory after %d more refusals, against before", more), bytesUsed, before, sumMemory(t, c.Pid()), 1.5)
}
