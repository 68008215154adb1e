package isolation

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

const (
	servicePath = "/v1/instances/target/service/"
	logPath     = "/v1/instances/target/printer/"
	logSize     = 9_000_000
	// largeInstanceCount instances take more than a socket's buffers to list.
	largeInstanceCount = 200
)

// Scenario is one kind of load.
type Scenario struct {
	Name string
	run  func(*Cluster)
}

// Scenarios returns every scenario.
func Scenarios() []Scenario {
	// A request that waits too long for its tenant's share of memory gets 429.
	const tooLarge, invalid, busy = http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity, http.StatusTooManyRequests
	put := func(body string) request { return request{http.MethodPut, servicePath + "new?dry_run=true", body} }
	get := func(path string) request { return request{http.MethodGet, path, ""} }
	zeros := func(count int) string { return "[" + strings.Repeat("0,", count) + "0]" }
	text := strings.Repeat("@", 16_000)
	return []Scenario{
		{"Patches of 40,000 and 20,000 keys, beside label changes", sendPatches},
		repeatRequest("YAML bodies of 1 MB", 24, put("options: {env: "+zeros(500_000)+"}"), tooLarge, busy),
		repeatRequest("YAML bodies just within the token limit", 4, put("options: {env: "+zeros(32_000)+"}"), tooLarge, busy),
		repeatRequest("JSON bodies of 1 MB", 24, put(`{"options": {"env": `+zeros(500_000)+"}}"), tooLarge, busy),
		repeatRequest("YAML aliases", 8, put("options: {a: &a "+text+", env: ["+strings.Repeat("*a,", 10_000)+"]}"), http.StatusBadRequest, busy),
		repeatRequest("Deep nesting", 8, put("options: {env: "+strings.Repeat("[", 9000)+strings.Repeat("]", 9000)+"}"), http.StatusBadRequest, busy),
		repeatRequest("Thousands of unknown options", 8, put(`{"options": `+buildObject("memory", 2000)+"}"), invalid, busy),
		repeatRequest("A preview of many keys below a long key", 8,
			request{http.MethodPut, "/v1/instances/target/open/new?dry_run=true", `{"options": {"any": {"` + text + `": ` + buildObject("k", 1200) + "}}}"}, http.StatusCreated, busy),
		repeatRequest("An expression that multiplies two options", 16,
			request{http.MethodPut, "/v1/instances/target/replace/new?dry_run=true", fmt.Sprintf(`{"options": {"text": %q, "who": %[1]q}}`, text)}, invalid, tooLarge, busy),
		{"Families with exponential expressions and schemas", sendExponentialFamilies},
		repeatRequest("Logs of 9 MB with a secret of 16 KB", 2, get(logPath+"long/logs"), http.StatusOK, busy),
		repeatRequest("Logs of 9 MB with a secret of 1,700 lines", 2, get(logPath+"lines/logs"), http.StatusOK, busy),
		{"Writes of 30 KB to many instances", func(c *Cluster) { c.writeLargeInstances(50*c.Scale, "second") }},
		{"Restarts of running instances with 1,200 variables", restartWideInstances},
		{"A family change over the tenant's large instances", changeServiceFamily},
		{"Concurrent writes to one instance", func(c *Cluster) {
			c.send(50*c.Scale, func(i int) request {
				return request{http.MethodPatch, servicePath + "large-0", fmt.Sprintf(`{"labels": {"n": "%d"}}`, i)}
			}, http.StatusOK)
		}},
		repeatRequest("Lists with 5,000 selectors", 20, get("/v1/instances?name=large-1"+strings.Repeat("&label=n", 5000)), http.StatusOK),
		repeatRequest("Histories", 20, get(servicePath+"large-0/history"), http.StatusOK, busy),
		repeatRequest("Usage reports", 4, get("/v1/usage?from=2000-01-01"), http.StatusOK),
		{"Lists, watches and logs that are not read", func(c *Cluster) {
			for _, path := range []string{"/v1/instances", "/v1/watch", logPath + "long/logs?follow=true"} {
				c.stall(10*c.Scale, c.formatHead("GET "+path)+"\r\n")
			}
			c.writeLargeInstances(20, "third")
		}},
		{"Bodies that stall", func(c *Cluster) {
			c.stall(100*c.Scale, c.formatHead("PUT "+servicePath+"new")+"Content-Length: 1000000\r\n\r\n"+text)
		}},
		{"Headers of 60 KB that stall, with no token", func(c *Cluster) {
			c.stall(500*c.Scale, "GET / HTTP/1.1\r\nHost: a\r\nPadding: "+strings.Repeat("x", 60_000))
		}},
		{"Pipelined requests with no token", sendPipelined},
	}
}

func repeatRequest(name string, count int, r request, statuses ...int) Scenario {
	return Scenario{name, func(c *Cluster) { c.send(count*c.Scale, func(int) request { return r }, statuses...) }}
}

func buildObject(keyPrefix string, keyCount int) string {
	members := make([]string, keyCount)
	for i := range members {
		members[i] = fmt.Sprintf(`"%s%d":""`, keyPrefix, i)
	}
	return "{" + strings.Join(members, ",") + "}"
}

func (c *Cluster) createInstances() {
	c.Must(http.MethodPut, "/v1/families/open", "{options: {any: {type: object}}, workload: {command: [sleep, '600']}}")
	c.Must(http.MethodPut, "/v1/families/replace", `
options: {text: {type: string, default: a}, who: {type: string, default: b}}
workload: {command: [echo, "${options.text.replace('@', options.who)}"]}`)
	c.Must(http.MethodPut, "/v1/families/printer", fmt.Sprintf(`
workload: {command: [sh, -c, "yes xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx | head -c %d; echo finished; exec sleep 3600"], env_secrets: true}`, logSize))
	var lines strings.Builder
	for i := range 1700 {
		fmt.Fprintf(&lines, "xxxx%04d\n", i)
	}
	for name, secret := range map[string]string{"long": strings.Repeat("x", 16_000), "lines": lines.String()} {
		c.noisy.Must(http.MethodPut, logPath+name, fmt.Sprintf(`{"secrets": {"KEY": %q}}`, secret))
		testserver.WaitUntil(c.t, "instance "+name+" has written its log", func() bool {
			return strings.Contains(c.noisy.Do(http.MethodGet, logPath+name+"/logs?tail=1", "").Body, "finished")
		})
	}
	c.writeLargeInstances(largeInstanceCount, "first")
}

func (c *Cluster) writeLargeInstances(count int, version string) {
	c.send(count, func(i int) request {
		return request{http.MethodPut, fmt.Sprint(servicePath, "large-", i%largeInstanceCount),
			fmt.Sprintf(`{"active": false, "labels": {"n": "%s-%d"}, "options": {"command": "a", "env": {"A": %q}}}`, version, i, strings.Repeat("x", 30_000))}
	}, http.StatusOK, http.StatusCreated, http.StatusTooManyRequests)
}

// restartWideInstances makes the leader store large plans, and then deletes the instances.
func restartWideInstances(c *Cluster) {
	body := `{"options": {"command": "exec sleep 900", "check": "none", "memory_mb": 16, "env": ` + buildObject("K", 1200) + "}}"
	for _, r := range []request{{http.MethodPut, "?wait=2m", body}, {http.MethodPost, "/restart?wait=2m", ""}, {http.MethodDelete, "?purge=true&wait=2m", ""}} {
		c.send(6*c.Scale, func(i int) request { return request{r.method, fmt.Sprint(servicePath, "wide-", i, r.path), r.body} },
			http.StatusOK, http.StatusCreated, http.StatusAccepted)
	}
}

// changeServiceFamily makes a rollout update the pin of every large instance.
func changeServiceFamily(c *Cluster) {
	const path = "/v1/families/service"
	admin := harness.NewAPI(c.t, c.URL, c.Token)
	admin.HTTP.Timeout = requestTimeout
	family := harness.Get[model.Family](admin, path)
	family.Description += " Changed."
	encoded, err := json.Marshal(family)
	require.NoError(c.t, err)
	admin.Must(http.MethodPut, path, string(encoded))
	testserver.WaitUntil(c.t, "the rollout is done", func() bool {
		return harness.Get[model.Family](admin, path).Status.Rollout.State == model.RolloutDone
	})
}

func sendPatches(c *Cluster) {
	var senders sync.WaitGroup
	for body, status := range map[string]int{
		`{"options": {"env": ` + buildObject("K", 40_000) + "}}": http.StatusRequestEntityTooLarge,
		`{"options": {"env": ` + buildObject("K", 20_000) + "}}": http.StatusRequestEntityTooLarge,
		`{"labels": {"patched": "yes"}}`:                         http.StatusOK,
	} {
		senders.Go(func() {
			c.send(2*c.Scale, func(int) request { return request{http.MethodPatch, servicePath + "large-0", body} }, status, http.StatusTooManyRequests)
		})
	}
	senders.Wait()
}

// sendExponentialFamilies expects a refusal either of the family, which only an admin can save, or of its instances.
func sendExponentialFamilies(c *Cluster) {
	definitions := `d0: {type: integer}`
	for i := range 22 {
		definitions += fmt.Sprintf(`, d%d: {anyOf: [{$ref: "#/$defs/d%d"}, {$ref: "#/$defs/d%[2]d"}]}`, i+1, i)
	}
	for name, family := range map[string]string{
		"doubling":  `{options: {a: {type: string}}, workload: {command: [echo, "${quote.json([options.a]` + strings.Repeat(".map(a,[a,a])", 24) + `)}"]}}`,
		"branching": `{options: {a: {$ref: "#/$defs/d22", $defs: {` + definitions + `}}}, workload: {command: [echo]}}`,
	} {
		switch response, err := c.Try(http.MethodPut, "/v1/families/"+name, family); {
		case err == nil && response.Status == http.StatusCreated:
			c.send(4*c.Scale, func(int) request {
				return request{http.MethodPut, "/v1/instances/target/" + name + "/new?dry_run=true", "options: {a: text}"}
			}, http.StatusUnprocessableEntity)
		case err != nil || response.Status != http.StatusUnprocessableEntity:
			c.t.Errorf("saving family %s: %d %.300s %v", name, response.Status, response.Body, err)
		}
	}
}

// formatHead returns the start of a request by the noisy tenant, without the empty line that ends its headers.
func (c *Cluster) formatHead(methodAndPath string) string {
	return methodAndPath + " HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer " + c.noisy.Token + "\r\n"
}

// stall opens count connections that send text, read nothing, and stay open until the scenario ends.
func (c *Cluster) stall(count int, text string) {
	for range count {
		connection, err := net.DialTimeout("tcp", c.Addr, requestTimeout)
		if err != nil {
			c.t.Error(err)
			return
		}
		c.connections = append(c.connections, connection.Close)
		_ = connection.SetWriteDeadline(time.Now().Add(requestTimeout))
		_, _ = io.WriteString(connection, text) // The controller may evict the connection.
	}
}

func sendPipelined(c *Cluster) {
	const requestCount, head = 200, "GET /v1/whoami HTTP/1.1\r\nHost: a\r\n"
	requests := strings.Repeat(head+"\r\n", requestCount-1) + head + "Connection: close\r\n\r\n"
	var senders sync.WaitGroup
	for range 20 * c.Scale {
		senders.Go(func() {
			connection, err := net.DialTimeout("tcp", c.Addr, requestTimeout)
			if err != nil {
				c.t.Error(err)
				return
			}
			defer connection.Close()
			_ = connection.SetDeadline(time.Now().Add(requestTimeout))
			_, _ = io.WriteString(connection, requests) // A failure shows in the count.
			responses, err := io.ReadAll(connection)
			if count := strings.Count(string(responses), "HTTP/1.1 401"); count != requestCount {
				c.t.Errorf("%d of %d pipelined requests got 401: %v", count, requestCount, err)
			}
		})
	}
	senders.Wait()
}
