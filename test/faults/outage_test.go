package faults

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// testOutage breaks Consul for a while, and checks what clients and services see.
func testOutage(t *testing.T, length time.Duration, begin func(*fixture) (heal func())) {
	t.Parallel()
	r := startFixture(t, fixtureConfig{controllers: 2, hosts: []string{"a"}})
	want := r.runSleeper(r.Controllers[0], steady[0], 1)
	r.Controllers[1].Instance(steady[0])

	heal := begin(r)
	var slowest time.Duration
	for began := time.Now(); time.Since(began) < length; time.Sleep(250 * time.Millisecond) {
		for _, c := range r.Controllers {
			called := time.Now()
			write := c.Do(http.MethodPut, formatInstancePath(formatRegisterName(0)), buildStoppedDocument("during"))
			slowest = max(slowest, time.Since(called))
			read, stale := c.Do(http.MethodGet, formatInstancePath(steady[0]), ""), c.Do(http.MethodGet, formatInstancePath(steady[0])+"?stale=true", "")
			if write.Status != http.StatusServiceUnavailable || read.Status != http.StatusServiceUnavailable || stale.Status != http.StatusOK {
				t.Fatalf("a write got %d, a read %d and a stale read %d", write.Status, read.Status, stale.Status)
			}
		}
	}
	t.Logf("the slowest 503 took %v", slowest)
	for _, c := range r.Controllers {
		require.NoError(t, c.Probe("/livez"))
		if c.Probe("/is_leader") == nil || len(getStatus(c).Problems) == 0 {
			t.Errorf("%s still leads, or its status shows nothing wrong", c.Config.Name)
		}
	}
	heal()

	for _, c := range r.Controllers {
		r.awaitManaged(c, "a")
	}
	r.expectNotRestarted(steady[0], want)
	testserver.WaitUntil(t, "each controller has one session", func() bool { return r.countSessions() == len(r.Controllers) })
}

// injectOnEveryProxy causes the same fault between each controller and Consul.
func injectOnEveryProxy(begin func(*faultProxy) (heal func())) func(*fixture) func() {
	return func(r *fixture) func() {
		var mends []func()
		for _, l := range r.toConsul {
			mends = append(mends, begin(l))
		}
		return func() {
			for _, heal := range mends {
				heal()
			}
		}
	}
}

func TestConsulReturns500(t *testing.T) {
	testOutage(t, 3*time.Second, injectOnEveryProxy(func(l *faultProxy) func() {
		return l.addRule(func(*proxiedRequest, sender) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusInternalServerError, Header: http.Header{}, Body: io.NopCloser(strings.NewReader("No cluster leader"))}, nil
		})
	}))
}

func TestConsulStopsResponding(t *testing.T) {
	testOutage(t, 5*time.Second, injectOnEveryProxy((*faultProxy).dropTraffic))
}

func TestConsulIsUnavailableForAMinute(t *testing.T) {
	testOutage(t, time.Minute, func(r *fixture) func() {
		r.Consul.Kill()
		return r.Consul.Start
	})
}

func TestLaggingControllerLosesNoWrite(t *testing.T) {
	t.Parallel()
	r := startFixture(t, fixtureConfig{controllers: 2, hosts: []string{"a"}, lease: longLease})
	ahead := r.WaitForLeader()
	behind, ref := r.FindOtherController(ahead), formatRegisterName(0)
	behind.Must(http.MethodPut, formatInstancePath(ref), buildStoppedDocument("old"))
	watch := r.toConsul[behind].delay(func(c *proxiedRequest) bool { return c.URL.Path == "/v1/kv/regent/head" && c.URL.Query().Has("index") })
	defer watch.release()
	watch.awaitArrival("the watch on the head")

	ahead.Must(http.MethodPut, formatInstancePath(ref), buildStoppedDocument("new"))
	if got := harness.Get[model.Instance](behind.API, formatInstancePath(ref)+"?stale=true").Labels["value"]; got != "old" {
		t.Fatalf("the controller does not lag: it has %q", got)
	}
	behind.Must(http.MethodPut, formatInstancePath(ref), buildStoppedDocument("old"))
	if got := ahead.Instance(ref).Labels["value"]; got != "old" {
		t.Errorf("the acknowledged write was lost: the value is %q", got)
	}
}

func TestTransactionTimesOutButIsCommitted(t *testing.T) {
	t.Parallel()
	r := startFixture(t, fixtureConfig{controllers: 1, hosts: []string{"a"}, lease: longLease})
	c, ref := r.Controllers[0], formatRegisterName(0)
	var landed atomic.Int32
	r.toConsul[c].addRule(func(call *proxiedRequest, next sender) (*http.Response, error) {
		resp, err := next(call)
		if err == nil && resp.StatusCode == http.StatusOK && slices.Contains(listChangedKeys(call), "instances/default/"+ref) {
			landed.Add(1)
			<-call.Context().Done()
		}
		return resp, err
	})
	if answer := c.Do(http.MethodPut, formatInstancePath(ref), buildStoppedDocument("once")); answer.Status != http.StatusCreated || landed.Load() != 1 {
		t.Errorf("the create landed %d times, and got %d %s", landed.Load(), answer.Status, answer.Body)
	}
	if got := c.Instance(ref).Labels["value"]; got != "once" {
		t.Errorf("the value is %q", got)
	}
}

func TestJournalOverrunsASlowController(t *testing.T) {
	t.Parallel()
	r := startFixture(t, fixtureConfig{controllers: 2, hosts: []string{"a"}, lease: longLease, direct: true})
	fast := r.WaitForLeader()
	slow := r.FindOtherController(fast)
	slow.Must(http.MethodPut, formatInstancePath(formatRegisterName(1)), buildStoppedDocument("deleted meanwhile"))

	resume := freezeProcess(slow.Process)
	fast.Must(http.MethodDelete, formatInstancePath(formatRegisterName(1)), "")
	fast.AwaitGone(formatRegisterName(1))
	const last = store.JournalLength + 64 // The journal is trimmed in blocks.
	for n := range last + 1 {
		fast.Must(http.MethodPut, formatInstancePath(formatRegisterName(0)), buildStoppedDocument(fmt.Sprint(n)))
	}
	resume()

	got := slow.AwaitInstance(formatRegisterName(0), "can be read", func(model.Instance) bool { return true }).Labels["value"]
	gone, loads := slow.Do(http.MethodGet, formatInstancePath(formatRegisterName(1)), "").Status, sumMetric(slow, "regent_store_loads_total")
	if got != fmt.Sprint(last) || gone != http.StatusNotFound || loads != 2 {
		t.Errorf("after %v loads the value is %q, and a deleted instance gives %d", loads, got, gone)
	}
}

func TestShippedPolicyOverTLS(t *testing.T) {
	t.Parallel()
	policy, err := os.ReadFile("../../configs/consul-policy.hcl")
	require.NoError(t, err)
	r := startFixture(t, fixtureConfig{
		controllers: 2, hosts: []string{"a"}, lease: longLease, direct: true, consul: testserver.ConsulOptions{ACL: true, TLS: true},
		edit: func(c *harness.Controller) {
			c.Config.Consul["token_file"] = c.Cluster.WriteFile(c.Config.Name+".token", c.Cluster.Consul.NewToken(c.Config.Name, string(policy)))
		},
	})
	old := r.WaitForLeader()
	want := r.runSleeper(old, steady[0], 1)
	old.CLI("step-down")
	r.awaitManaged(r.WaitForLeader(old), "a")
	old.CLI("backup", "store.backup")
	old.CLI("restore", "--force", "store.backup")
	r.awaitManaged(old, "a")
	for _, c := range r.Controllers {
		if strings.Contains(c.Output(), "Permission denied") {
			t.Errorf("the policy is too small for %s", c.Config.Name)
		}
	}

	blind := r.NewController("blind")
	blind.Config.Consul["token_file"] = r.WriteFile("blind.token", r.Consul.NewToken("blind", `session_prefix "" { policy = "write" }`))
	blind.Launch()
	blind.Await("the denial is reported", func() error {
		answer, err := blind.Try(http.MethodGet, "/v1/instances", "")
		if err == nil && answer.Status == http.StatusOK {
			t.Fatalf("a token that cannot read the store listed %s", answer.Body)
		}
		if err == nil && !strings.Contains(answer.Body, "Permission denied") {
			err = fmt.Errorf("%d %s", answer.Status, answer.Body)
		}
		return err
	})
	r.expectNotRestarted(steady[0], want)
}
