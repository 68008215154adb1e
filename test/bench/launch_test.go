package bench

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// buildServiceCommand is what every supervisor runs: Redis, which starts in a few milliseconds and then idles.
func buildServiceCommand(t *testing.T, port string) []string {
	return []string{testserver.RequireProgram(t, "redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "", "--hz", "1"}
}

// buildServiceFamily differs with the version in a way that needs a restart. No peer
// caps a service's CPU, as a host does, so there it gets a whole core.
func buildServiceFamily(t *testing.T, version int) string {
	command, _ := json.Marshal(buildServiceCommand(t, "${ports.main}"))
	return fmt.Sprintf(`{"rollout": {"max_parallel": 50}, "workload": {"command": %s, "env": {"VERSION": "%d"},
		"ports": {"main": 6379}, "check": {"port": "main"},
		"resources": {"cpu": "${location.engine == 'host' ? 1.0 : 0.05}", "memory_mb": 32}}}`, command, version)
}

// supervisor starts numbered services.
type supervisor struct {
	submit func(i int) error
	// address waits until it is known where a service will listen.
	address func(i int) string
	// clear removes the first n services and waits until the machine is quiet.
	clear func(n int)
	// pids lists the supervisor's own processes.
	pids func() []int
}

// start returns the seconds from the first request until n services accept connections.
func (s supervisor) start(t *testing.T, n int) float64 {
	return measureSeconds(func() {
		runLoad(t, connectionCount, n, s.submit)
		for i := range n {
			address := s.address(i)
			pollUntilNoError(t, func() error { return harness.Dial(address) })
		}
	})
}

func (s supervisor) startAndClear(t *testing.T, n int) float64 {
	defer s.clear(n)
	return s.start(t, n)
}

// launchResult is what one supervisor achieved.
type launchResult struct{ one, many, memory, restart float64 }

// measure has a slow supervisor's restarts wait side by side.
func (s supervisor) measure(t *testing.T, slow bool) (l launchResult) {
	many := selectSize(2, 100)
	l.one = measureMedian(selectSize(1, 9), func(int) float64 { return s.startAndClear(t, 1) })
	idle := sumMemory(t, s.pids()...)
	l.many = measureMedian(selectSize(1, 3), func(round int) float64 {
		defer s.clear(many)
		took := s.start(t, many)
		if round == 0 {
			time.Sleep(selectSize(0, 2*time.Second))
			// Less than a KiB for each is lost in the noise of garbage collection.
			l.memory = max((sumMemory(t, s.pids()...)-idle)/float64(many), 1<<10)
		}
		return took
	})
	n := selectSize(1, 7)
	s.start(t, n)
	defer s.clear(n)
	l.restart = measureRestarts(t, n, slow, s.address)
	return l
}

// measureRestarts kills each of n services once, and returns the median time until another responds in its place.
func measureRestarts(t *testing.T, n int, slow bool, address func(i int) string) float64 {
	time.Sleep(selectSize(0, 2*time.Second)) // A supervisor may count an early exit as a failed start.
	restart := func(t *testing.T, i int) float64 {
		var old int
		pollUntilNoError(t, func() (err error) {
			old, err = getRedisPID(address(i))
			return err
		})
		return measureSeconds(func() {
			require.NoError(t, syscall.Kill(old, syscall.SIGKILL))
			pollUntilNoError(t, func() error {
				pid, err := getRedisPID(address(i))
				if err == nil && pid == old {
					return errors.New("it has not died")
				}
				return err
			})
		})
	}
	if slow {
		return median(measureConcurrently(t, "restart", n, restart))
	}
	return measureMedian(n, func(i int) float64 { return restart(t, i) })
}

func getRedisPID(address string) (int, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(testserver.DefaultTimeout))
	fmt.Fprint(conn, "INFO server\r\nQUIT\r\n")
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		if pid, ok := strings.CutPrefix(lines.Text(), "process_id:"); ok {
			return strconv.Atoi(pid)
		}
	}
	return 0, errors.New("no pid in its answer")
}

func measureLaunch(t *testing.T, r *report) {
	many, most := selectSize(2, 100), selectSize(4, 1000)
	first, _ := testserver.ReservePortRange(t, most)
	address := func(i int) string { return fmt.Sprint("127.0.0.1:", first+i) }

	var one, atOnce, restart, memory comparison
	var mosts []float64
	add := func(name string, l launchResult) {
		one.add(name, l.one)
		atOnce.add(name, l.many)
		restart.add(name, l.restart)
		memory.add(name, l.memory)
	}
	onAgent := func(t *testing.T, tuned bool) launchResult {
		s := newNomadSupervisor(t, testserver.StartNomad(t, testserver.NomadOptions{}), func(i int) *nomad.Job { return buildPlainJob(t, first+i, tuned) })
		s.address = address
		return s.measure(t, !tuned)
	}
	for range selectSize(1, 3) {
		t.Run("regent", func(t *testing.T) {
			site := harness.NewCluster(t, testserver.StartConsul(t, testserver.ConsulOptions{}))
			host := site.NewHost("edge")
			host.Extra = "memory_mb: 65536" // What the Nomad agent is told, too.
			host.Start()
			c := site.NewController("ctl-1")
			c.Start()
			s := newRegentSupervisor(t, c, "edge", func(i int) string { return fmt.Sprintf(`{"ports": {"main": %d}}`, first+i) })
			s.address, s.pids = address, func() []int { return []int{c.Pid(), host.Pid()} }
			add("Regent", s.measure(t, false))
			mosts = append(mosts, s.startAndClear(t, most))
		})
		t.Run("nomad tuned", func(t *testing.T) { add("Nomad raw_exec, tuned", onAgent(t, true)) })
	}
	if *full {
		t.Run("nomad", func(t *testing.T) { add("Nomad raw_exec, default", onAgent(t, false)) })
	}
	if t.Failed() {
		return
	}
	restart.add("supervisord, tuned", measureSupervisord(t, "startsecs=0\nautorestart=true"))
	restart.add("supervisord, default", measureSupervisord(t, ""))
	one.report(r, "Create, until the service accepts connections", seconds, 3)
	atOnce.report(r, fmt.Sprint(many, " at once"), seconds, 5)
	restart.report(r, "kill -9 of a service, until it accepts again", seconds, 3)
	memory.report(r, "Supervisor memory per running service", bytesUsed, 100)
	r.addGrowth(fmt.Sprintf("%d services at once on a host, against %d", most, many), seconds, median(atOnce.samples["Regent"]), median(mosts), 12)
}

// newRegentSupervisor returns a supervisor whose addresses come from the instances' status.
func newRegentSupervisor(t *testing.T, c *harness.Controller, location string, body func(i int) string) supervisor {
	c.AwaitHealthy()
	c.Must(http.MethodPut, "/v1/families/bench", buildServiceFamily(t, 1))
	api := newClient(t, c.URL, c.Token, nil)
	path := func(i int) string { return fmt.Sprintf("/v1/instances/%s/bench/s%d", location, i) }
	return supervisor{
		submit: func(i int) error { return api.call(http.MethodPut, path(i), body(i)) },
		address: func(i int) string {
			// Putting it again changes nothing, and responds as soon as it runs.
			inst, err := decode[model.Instance](api, http.MethodPut, path(i)+"?wait=2m", body(i))
			require.NoError(t, err)
			if inst.Status.State != model.StateRunning {
				t.Fatalf("%s is %s: %s", inst.Ref(), inst.Status.State, inst.Status.Reason)
			}
			return inst.Status.Endpoints["main"][0]
		},
		clear: func(n int) {
			runLoad(t, connectionCount, n, func(i int) error { return api.call(http.MethodDelete, path(i)+"?wait=2m", "") })
			testserver.WaitUntil(t, "the instances are gone", func() bool {
				return len(harness.Get[model.List[model.Instance]](c.API, "/v1/instances").Items) == 0
			})
			time.Sleep(selectSize(0, 200*time.Millisecond))
		},
	}
}

// buildPlainJob is the least job that runs the service. Tuned, it restarts with no
// delay, and collects no logs, which saves a process for each task.
func buildPlainJob(t *testing.T, port int, tuned bool) *nomad.Job {
	command := buildServiceCommand(t, strconv.Itoa(port))
	task := nomad.NewTask("main", "raw_exec").SetConfig("command", command[0]).SetConfig("args", command[1:])
	task.Resources = &nomad.Resources{CPU: new(100), MemoryMB: new(32)}
	group := nomad.NewTaskGroup("main", 1).AddTask(task)
	group.EphemeralDisk, task.LogConfig = &nomad.EphemeralDisk{SizeMB: new(20)}, &nomad.LogConfig{MaxFiles: new(1), Disabled: &tuned}
	group.Networks = []*nomad.NetworkResource{{ReservedPorts: []nomad.Port{{Label: "main", Value: port}}}}
	if tuned {
		group.RestartPolicy = &nomad.RestartPolicy{Delay: new(time.Duration(0))}
	}
	return new(nomad.Job).AddTaskGroup(group)
}

// newNomadSupervisor returns a supervisor whose addresses come from the jobs' allocations.
func newNomadSupervisor(t *testing.T, agent *testserver.Nomad, job func(i int) *nomad.Job) supervisor {
	api := newClient(t, agent.URL, "", nil)
	id := func(i int) string { return fmt.Sprint("s", i) }
	return supervisor{
		submit: func(i int) error {
			j := *job(i)
			j.ID, j.Name = new(id(i)), new(id(i))
			body, _ := json.Marshal(nomad.JobRegisterRequest{Job: &j})
			return api.call(http.MethodPut, "/v1/jobs", string(body))
		},
		address: func(i int) string {
			var stubs []*nomad.AllocationListStub
			for q := new(nomad.QueryOptions); len(stubs) == 0; {
				listed, meta, err := agent.Client.Jobs().Allocations(id(i), false, q)
				require.NoError(t, err)
				stubs, q.WaitIndex = listed, meta.LastIndex
			}
			allocation, _, err := agent.Client.Allocations().Info(stubs[0].ID, nil)
			require.NoError(t, err)
			return fmt.Sprint("127.0.0.1:", allocation.AllocatedResources.Shared.Ports[0].Value)
		},
		clear: func(n int) {
			runLoad(t, connectionCount, n, func(i int) error { return api.call(http.MethodDelete, "/v1/job/"+id(i)+"?purge=true", "") })
			awaitNoTasks(t, agent)
		},
		pids: func() []int {
			return slices.DeleteFunc(agent.Pids(), func(pid int) bool {
				name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
				return string(name) != "nomad\n"
			})
		},
	}
}

func awaitNoTasks(t *testing.T, agent *testserver.Nomad) {
	testserver.WaitUntil(t, "only Nomad's agent runs", func() bool { return len(agent.Pids()) == 1 })
	time.Sleep(selectSize(0, 300*time.Millisecond))
}

// measureSupervisord returns the median time that it takes to restart a service.
func measureSupervisord(t *testing.T, tuning string) float64 {
	n, directory := selectSize(1, 7), t.TempDir()
	first, _ := testserver.ReservePortRange(t, n)
	config := fmt.Sprintf("[supervisord]\nnodaemon=true\nchildlogdir=%s\n", directory)
	for i := range n {
		config += fmt.Sprintf("[program:s%d]\ncommand='%s'\n%s\n", i, strings.Join(buildServiceCommand(t, strconv.Itoa(first+i)), "' '"), tuning)
	}
	cmd := exec.Command(testserver.RequireProgram(t, "supervisord"), "-c", testserver.WriteFile(t, directory, "supervisord.conf", config))
	cmd.Dir = directory
	server := testserver.Start(t, cmd)
	defer server.Stop()
	server.AwaitOutput(fmt.Sprintf("s%d entered RUNNING", n-1))
	return measureRestarts(t, n, false, func(i int) string { return fmt.Sprint("127.0.0.1:", first+i) })
}

// measureNomadOverhead compares creating on a Nomad location with submitting the very
// job that Regent writes. Regent's time also includes reporting it as running.
func measureNomadOverhead(t *testing.T, r *report) {
	agent := testserver.StartNomad(t, testserver.NomadOptions{Ports: selectSize(16, 256)})
	c := harness.NewCluster(t, testserver.StartConsul(t, testserver.ConsulOptions{})).NewController("ctl-1")
	c.Config.Locations = []string{fmt.Sprintf("{name: dc1, nomad: {address: %q, task_driver: raw_exec}}", agent.URL)}
	c.Start()
	regent := newRegentSupervisor(t, c, "dc1", func(int) string { return "{}" })
	regent.start(t, 1)
	jobs, _, err := agent.Client.Jobs().List(nil)
	require.NoError(t, err)
	job, _, err := agent.Client.Jobs().Info(jobs[0].ID, nil)
	require.NoError(t, err)
	job.Update = nil
	regent.clear(1)
	straight := newNomadSupervisor(t, agent, func(int) *nomad.Job { return job })

	for _, work := range []struct{ n, rounds int }{{1, selectSize(1, 15)}, {selectSize(2, 100), selectSize(1, 3)}} {
		var direct []float64
		through := measureMedian(work.rounds, func(int) float64 {
			awaitNoTasks(t, agent)
			direct = append(direct, straight.startAndClear(t, work.n))
			return regent.startAndClear(t, work.n)
		})
		r.addGrowth(fmt.Sprintf("Create %d on Nomad through Regent, against straight", work.n), seconds, median(direct), through, 1.15)
	}
}
