package bench

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/regent-cp/regent/internal/testserver"
)

// connectionCount is how many requests are under way at once, on every side.
const connectionCount = 32

// client is the one HTTP/1.1 client that loads Regent and its peers.
type client struct {
	url, token string
	http       *http.Client
}

func newClient(t *testing.T, url, token string, secure *tls.Config) client {
	transport := &http.Transport{MaxIdleConnsPerHost: connectionCount, DisableCompression: true, TLSClientConfig: secure}
	t.Cleanup(transport.CloseIdleConnections)
	return client{url, token, &http.Client{Transport: transport}}
}

// statusError is a response that is not a success.
type statusError struct {
	status int
	body   string
}

func (r statusError) Error() string { return fmt.Sprintf("%d %s", r.status, r.body) }

func (c client) open(method, path, body string) (io.ReadCloser, error) {
	request, err := http.NewRequest(method, c.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	if body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%s %s: %w", method, path, statusError{response.StatusCode, string(text)})
	}
	return response.Body, nil
}

// call reads the whole response, and discards it.
func (c client) call(method, path, body string) error {
	answer, err := c.open(method, path, body)
	if err != nil {
		return err
	}
	defer answer.Close()
	_, err = io.Copy(io.Discard, answer)
	return err
}

func decode[T any](c client, method, path, body string) (doc T, err error) {
	answer, err := c.open(method, path, body)
	if err != nil {
		return doc, err
	}
	defer answer.Close()
	data, err := io.ReadAll(answer)
	if err != nil {
		return doc, err
	}
	return doc, json.Unmarshal(data, &doc)
}

// measureSeconds returns the seconds that work takes.
func measureSeconds(work func()) float64 {
	start := time.Now()
	work()
	return time.Since(start).Seconds()
}

// measureMedian returns the median of n measurements.
func measureMedian(n int, measure func(round int) float64) float64 {
	samples := make([]float64, n)
	for i := range samples {
		samples[i] = measure(i)
	}
	return median(samples)
}

// runLoad makes n calls through a number of workers, and returns the seconds that each took.
func runLoad(t *testing.T, workers, n int, call func(i int) error) []float64 {
	t.Helper()
	took := make([]float64, n)
	var next atomic.Int64
	var group errgroup.Group
	for range min(workers, n) {
		group.Go(func() (err error) {
			for i := int(next.Add(1)) - 1; i < n && err == nil; i = int(next.Add(1)) - 1 {
				took[i] = measureSeconds(func() { err = call(i) })
			}
			return err
		})
	}
	require.NoError(t, group.Wait())
	return took
}

// pollUntilNoError waits until try succeeds. Each pause is a hundredth of the wait so far,
// which bounds both the error of a timing and the load that polling adds.
func pollUntilNoError(t *testing.T, try func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(max(time.Since(start)/100, 200*time.Microsecond)) {
		err := try()
		if err == nil {
			return
		}
		if time.Since(start) > 3*testserver.DefaultTimeout {
			t.Fatalf("gave up waiting: %v", err)
		}
	}
}

// sumMemory adds up the proportional set size of processes, so that shared pages count once.
func sumMemory(t *testing.T, pids ...int) (total float64) {
	t.Helper()
	for _, pid := range pids {
		process, err := procfs.NewProc(pid)
		require.NoError(t, err)
		rollup, err := process.ProcSMapsRollup()
		require.NoError(t, err)
		total += float64(rollup.Pss)
	}
	return total
}
