// Package isolation sends one tenant's most expensive requests to a real
// controller while another tenant writes. The end-to-end test and the benchmark share it.
package isolation

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

const (
	// MaxMemory is the limit on the controller's peak resident set size.
	MaxMemory = 500 << 20
	// memoryCap is how much the controller may map before the kernel refuses.
	memoryCap = 3 << 30
	// requestTimeout allows for a request that queues behind its tenant's other requests under the race detector.
	requestTimeout = 5 * time.Minute
	writeInterval  = 10 * time.Millisecond
)

// Cluster is a controller with two tenants: noisy, which sends the load, and quiet.
type Cluster struct {
	*harness.Controller
	// Scale multiplies the number of requests in each scenario.
	Scale int

	t            *testing.T
	noisy, quiet *harness.API
	writeCount   int
	// connections are the stalled ones of the current scenario.
	connections []func() error
}

// Start starts c, which must have one location, under a memory cap, and creates the tenants and their instances.
func Start(t *testing.T, c *harness.Controller, scale int) *Cluster {
	c.Config.Locations[0] = "{trust_tenants: true, aliases: [target], " + c.Config.Locations[0][1:]
	c.Start()
	c.AwaitHealthy()
	cluster := &Cluster{Controller: c, Scale: scale, t: t}
	limit := cluster.readStatus().VmData + memoryCap
	require.NoError(t, unix.Prlimit(c.Pid(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: limit, Max: limit}, nil))
	cluster.noisy, cluster.quiet = cluster.createTenant("noisy"), cluster.createTenant("quiet")
	cluster.createInstances()
	return cluster
}

func (c *Cluster) createTenant(name string) *harness.API {
	c.Must(http.MethodPut, "/v1/tenants/"+name, "{}")
	var token model.Token
	response := c.Must(http.MethodPost, "/v1/tokens", fmt.Sprintf(`{"name": "ci", "role": "editor", "tenant": %q}`, name))
	require.NoError(c.t, json.Unmarshal([]byte(response.Body), &token))
	api := harness.NewAPI(c.t, c.URL, token.Token)
	api.HTTP.Timeout = requestTimeout
	return api
}

func (c *Cluster) readStatus() procfs.ProcStatus {
	process, err := procfs.NewProc(c.Pid())
	require.NoError(c.t, err)
	status, err := process.NewStatus()
	require.NoError(c.t, err)
	return status
}

// Result is what was measured during one scenario.
type Result struct {
	// SlowestWrite is the longest of the quiet tenant's writes, each on a new connection.
	SlowestWrite time.Duration
	// PeakMemory is the controller's peak resident set size in bytes, since it started.
	PeakMemory uint64
}

// Run runs s. It fails the test on an unexpected status, and on any failed write of the quiet tenant.
func (c *Cluster) Run(s Scenario) (result Result) {
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		s.run(c)
	}()
	ticker := time.NewTicker(writeInterval)
	defer ticker.Stop()
	for running := true; running; {
		select {
		case <-finished:
			running = false
		case <-ticker.C:
		}
		c.writeCount++
		start := time.Now()
		response, err := c.quiet.Try(http.MethodPut, servicePath+"quiet", fmt.Sprintf(`{"active": false, "options": {"command": "echo %d"}}`, c.writeCount))
		result.SlowestWrite = max(result.SlowestWrite, time.Since(start))
		if err != nil || response.Status/100 != 2 {
			c.t.Errorf("%s: the quiet tenant's write: %d %s %v", s.Name, response.Status, response.Body, err)
			<-finished
			break
		}
	}
	for _, closeConnection := range c.connections {
		_ = closeConnection() // The controller may have closed it first.
	}
	c.connections = nil
	result.PeakMemory = c.readStatus().VmHWM
	return result
}

// request is one call by the noisy tenant.
type request struct{ method, path, body string }

// sendRequest returns the start of the response. harness.API.Try would parse
// each request body, and that CPU time would delay this process's timed writes.
func (c *Cluster) sendRequest(r request) (harness.Response, error) {
	req, err := http.NewRequest(r.method, c.URL+r.path, strings.NewReader(r.body))
	if err != nil {
		return harness.Response{}, err
	}
	req.Header.Set("Authorization", "Bearer "+c.noisy.Token)
	response, err := c.noisy.HTTP.Do(req)
	if err != nil {
		return harness.Response{}, err
	}
	defer response.Body.Close()
	start, err := io.ReadAll(io.LimitReader(response.Body, 1<<10))
	if err == nil {
		_, err = io.Copy(io.Discard, response.Body)
	}
	return harness.Response{Status: response.StatusCode, Body: string(start)}, err
}

// send makes count requests at once, and expects each to get one of statuses, and not all to get 429.
func (c *Cluster) send(count int, build func(index int) request, statuses ...int) {
	var senders sync.WaitGroup
	var firstFailure sync.Once
	var busyCount atomic.Int64
	// Building the bodies in the senders would queue this process's timed write behind all of them.
	requests := make([]request, count)
	for index := range requests {
		requests[index] = build(index)
	}
	for _, r := range requests {
		senders.Go(func() {
			response, err := c.sendRequest(r)
			if response.Status == http.StatusTooManyRequests {
				busyCount.Add(1)
			}
			if err != nil || !slices.Contains(statuses, response.Status) {
				firstFailure.Do(func() {
					c.t.Errorf("%s %.80s: got %d %.300s %.300v, expected one of %v", r.method, r.path, response.Status, response.Body, err, statuses)
				})
			}
		})
	}
	senders.Wait()
	if r := requests[0]; busyCount.Load() == int64(count) {
		c.t.Errorf("%s %.80s: all %d requests got 429", r.method, r.path, count)
	}
}
