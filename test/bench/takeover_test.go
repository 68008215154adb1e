package bench

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	consul "github.com/hashicorp/consul/api"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/internal/testserver/kubetest"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// holdLockVariable makes the test binary a contender for the Consul lock that it names.
const holdLockVariable = "REGENT_BENCH_LOCK"

// election is a way to choose a leader among processes.
type election struct {
	peer
	// renewal is how often the leader renews. Faults are spread over that time.
	renewal time.Duration
	// A contender prints waiting when it starts to compete, and leading when it has won.
	waiting, leading string
	contender        func(t *testing.T, lock string) *testserver.Process
}

func measureTakeover(t *testing.T, r *report) {
	faults := []struct {
		work   string
		signal syscall.Signal
		target float64
	}{{"Takeover after kill -9", syscall.SIGKILL, 100}, {"Takeover after a freeze", syscall.SIGSTOP, 8}}

	elections := listPeerElections(t)
	peers := make([][]peer, len(faults))
	n := selectSize(1, 3)
	line := new(startBarrier)
	line.ready.Add(len(faults) * len(elections) * n)
	var waiting sync.WaitGroup
	for f, fault := range faults {
		peers[f] = make([]peer, len(elections))
		for i, e := range elections {
			waiting.Go(func() {
				e.value = median(measureConcurrently(t, e.name, n, func(t *testing.T, round int) float64 {
					return e.measureTakeover(t, line, fault.signal, computePhase(e.renewal, round, n))
				}))
				peers[f][i] = e.peer
			})
		}
	}
	if *full {
		waiting.Wait()
	}
	defer waiting.Wait()
	site := harness.StartCluster(t, 3, "edge")
	regent := make([]float64, len(faults))
	for f, fault := range faults {
		n := selectSize(1, 7)
		regent[f] = measureMedian(n, func(round int) float64 {
			return measureRegentTakeover(t, site, fault.signal, computePhase(time.Second, round, n))
		})
	}
	waiting.Wait()
	for f, fault := range faults {
		r.compare(fault.work, seconds, regent[f], fault.target, peers[f]...)
	}
}

// computePhase spreads n rounds evenly over a period.
func computePhase(period time.Duration, round, n int) time.Duration {
	return period * time.Duration(2*round+1) / time.Duration(2*n)
}

func measureRegentTakeover(t *testing.T, site *harness.Cluster, signal syscall.Signal, phase time.Duration) float64 {
	leader := site.WaitForLeader()
	var standbys []client
	for _, c := range site.Controllers {
		if c != leader {
			standbys = append(standbys, newClient(t, "http://"+c.MonitoringAddr, "", nil))
		}
	}
	time.Sleep(time.Second + phase) // Lets a controller that has just started settle as a standby.
	took := measureSeconds(func() {
		leader.Signal(signal)
		pollUntilNoError(t, func() error {
			for _, standby := range standbys {
				if standby.call(http.MethodGet, "/is_leader", "") == nil {
					return nil
				}
			}
			return errors.New("no standby leads")
		})
	})
	leader.Kill()
	leader.Start()
	return took
}

// startBarrier starts pairs of contenders one by one, and holds every fault
// back until the last has started, so that no election is short of CPU.
type startBarrier struct {
	turn  sync.Mutex
	ready sync.WaitGroup
}

func (e election) startPair(t *testing.T, line *startBarrier) (leader, standby *testserver.Process) {
	defer line.ready.Done()
	if *full {
		line.turn.Lock()
		defer line.turn.Unlock()
	}
	lock := "bench-" + model.NewID()
	leader = e.contender(t, lock)
	leader.AwaitOutput(e.leading)
	standby = e.contender(t, lock)
	standby.AwaitOutput(e.waiting)
	return leader, standby
}

func (e election) measureTakeover(t *testing.T, line *startBarrier, signal syscall.Signal, phase time.Duration) float64 {
	leader, standby := e.startPair(t, line)
	if *full {
		line.ready.Wait()
	}
	time.Sleep(phase)
	if *full && strings.Contains(standby.Output(), e.leading) {
		t.Fatal("the standby took over before the fault")
	}
	return measureSeconds(func() {
		leader.Signal(signal)
		standby.AwaitOutput(e.leading)
	})
}

func listPeerElections(t *testing.T) []election {
	server, cluster := testserver.StartConsul(t, testserver.ConsulOptions{}), kubetest.StartAPIServer(t)
	self, err := os.Executable()
	require.NoError(t, err)
	lock := func(name, tuning string, renewal time.Duration) election {
		return election{peer{name: name}, renewal, "waiting", "leading", func(t *testing.T, lock string) *testserver.Process {
			cmd := exec.Command(self, server.URL, tuning)
			cmd.Env = []string{holdLockVariable + "=" + lock}
			return testserver.Start(t, cmd)
		}}
	}
	manager := func(p peer, renewal time.Duration, args ...string) election {
		return election{p, renewal, "ttempting to acquire leader lease", "uccessfully acquired lease", func(t *testing.T, lock string) *testserver.Process {
			return cluster.StartControllers(t, append([]string{"--controllers=ttl", "--leader-elect-resource-name=" + lock}, args...)...)
		}}
	}
	// Kubernetes does not advise a lease this short, so it is shown but sets no target.
	short := manager(peer{name: "kube-controller-manager, 4 s lease", aside: true}, time.Second,
		"--leader-elect-lease-duration=4s", "--leader-elect-renew-deadline=3s", "--leader-elect-retry-period=1s")
	tuned := lock("Consul api.Lock, tuned", "tuned", selectSize(0, 5*time.Second))
	return selectSize([]election{tuned, short}, []election{
		tuned, lock("Consul api.Lock, default", "default", 7500*time.Millisecond),
		manager(peer{name: "kube-controller-manager, default"}, 2*time.Second), short,
	})
}

// holdLock competes for a lock with Consul's own recipe, and never returns.
func holdLock(key, address, tuning string) {
	options := &consul.LockOptions{Key: key}
	client, err := consul.NewClient(&consul.Config{Address: address})
	if err == nil && tuning == "tuned" {
		// The shortest session that Consul allows, with no lock delay, which only a raw request can ask for.
		const ttl = "10s"
		var session consul.SessionEntry
		_, err = client.Raw().Write("/v1/session/create", map[string]string{"TTL": ttl, "LockDelay": "0s"}, &session, nil)
		options.Session = session.ID
		go func() { _ = client.Session().RenewPeriodic(ttl, session.ID, nil, nil) }()
	}
	var lock *consul.Lock
	if err == nil {
		lock, err = client.LockOpts(options)
	}
	if err == nil {
		fmt.Println("waiting")
		_, err = lock.Lock(nil)
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	fmt.Println("leading")
	select {}
}
