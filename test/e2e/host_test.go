package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/driver/remote"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// findProcessesByArgument returns the pids of the processes that have an argument.
func findProcessesByArgument(argument string) (pids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		var pid int
		if args, _ := os.ReadFile(file); slices.Contains(strings.Split(string(args), "\x00"), argument) {
			_, _ = fmt.Sscanf(file, "/proc/%d", &pid)
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

// The test is the host's leader here, so that each kill commits within a few
// milliseconds of the work that it has just asked for.
func TestAHostKilledAtAnyMomentLeavesNoDuplicateOrUntrackedProcess(t *testing.T) {
	t.Parallel()
	site := harness.NewCluster(t, nil)
	host := site.NewHost("edge")
	host.Start()
	token, err := os.ReadFile(filepath.Join(site.Dir, "host.token"))
	if err != nil {
		t.Fatal(err)
	}
	client, err := remote.New("http://"+host.Addr, string(token), nil)
	if err != nil {
		t.Fatal(err)
	}
	l := drivertest.NewHarness(t, client)
	defer l.Close()

	// Each replica locks its volume for life, and leaves a note if it cannot.
	marker := fmt.Sprint("600.", rand.Int32())
	deployments := make([]driver.Deployment, 4)
	for i := range deployments {
		deployments[i] = drivertest.WithData(drivertest.Service(2), model.VolumeLocal)
		w := deployments[i].Workload
		w.Command = drivertest.Args("sh", "-c", `cd $TEST_DATA; exec 9<.; flock -n 9 || touch duplicate; exec sleep $MARKER`)
		w.Env["MARKER"], w.Check, w.Resources.MemoryMB = model.Literal(marker), &model.Check{Command: drivertest.Args("true")}, 16
	}
	bystander := l.Run(drivertest.Service(1))

	random := rand.New(rand.NewPCG(7, 11))
	for range 30 {
		var calls sync.WaitGroup
		started := make(chan struct{}, len(deployments))
		for i := range deployments {
			d := &deployments[i]
			d.Workload.Replicas, d.Incarnation = random.IntN(4), d.Incarnation+random.Uint64N(2)
			spec, remove := l.Prepare(*d), random.IntN(6) == 0
			calls.Go(func() { // The kill decides whether these land.
				if remove {
					_ = client.Remove(context.Background(), l.Fence, spec.ID)
				} else {
					_ = client.Apply(context.Background(), l.Fence, spec)
				}
				started <- struct{}{}
			})
		}
		<-started
		time.Sleep(time.Duration(random.IntN(15_000)) * time.Microsecond)
		host.Kill()
		calls.Wait()
		host.Start()
	}

	l.Watch()
	for i, d := range deployments {
		d.Workload.Replicas = 2
		deployments[i] = l.Apply(d)
	}
	testserver.WaitUntilNoError(t, "just the reported processes run", func() error {
		var reported []int
		for _, d := range deployments {
			for _, r := range l.AwaitSettled(d).Replicas {
				reported = append(reported, r.PID)
			}
		}
		if slices.Sort(reported); !slices.Equal(reported, findProcessesByArgument(marker)) {
			return fmt.Errorf("%v are reported, and %v run", reported, findProcessesByArgument(marker))
		}
		return nil
	})
	if notes, _ := filepath.Glob(filepath.Join(host.DataDir, "volumes/*/*/duplicate")); len(notes) > 0 {
		t.Errorf("replicas ran twice: %v", notes)
	}
	if now := l.Seen(bystander.ID).Replicas[0]; now.PID != bystander.Replicas[0].PID {
		t.Errorf("an untouched replica was restarted: %+v", now)
	}
	for _, d := range deployments {
		l.Remove(d.ID)
	}
	if left := findProcessesByArgument(marker); len(left) > 0 {
		t.Errorf("%v outlive their deployments", left)
	}
}

func awaitPage(t *testing.T, address, text string) {
	t.Helper()
	testserver.WaitUntilNoError(t, address+" serves "+text, func() error {
		r, err := harness.NewAPI(t, "http://"+address, "").Try(http.MethodGet, "/", "")
		if err == nil && !strings.Contains(r.Body, text) {
			err = fmt.Errorf("it serves %q", r.Body)
		}
		return err
	})
}

func TestServicesComeBackAfterARebootWithNoController(t *testing.T) {
	t.Parallel()
	site := harness.NewCluster(t, nil)
	host := site.NewHost("edge")
	host.Start()
	c := site.NewController("solo")
	c.Start()
	running := c.RunInstance("edge/hello/running", `{"updates": "manual", "options": {"message": "current"}}`)
	c.Must(http.MethodPatch, "/v1/instances/edge/hello/running?wait=30s", `{"options": {"message": "waiting"}}`)
	stopped := c.RunInstance("edge/hello/stopped", "{}")
	c.Must(http.MethodPost, "/v1/instances/edge/hello/stopped/stop", "")
	c.AwaitState("edge/hello/stopped", model.StateStopped)

	c.Kill()
	host.Kill()
	host.KillReplicas()
	address := running.Status.Endpoints["http"][0]
	if harness.Dial(address) == nil {
		t.Fatal("the service outlived the reboot")
	}
	host.Start()
	awaitPage(t, address, "current")
	if harness.Dial(stopped.Status.Endpoints["http"][0]) == nil {
		t.Error("a stopped instance was started")
	}
}

func TestHelloRestartsAfterTheDaemonsBinaryIsReplaced(t *testing.T) {
	t.Parallel()
	site := harness.NewCluster(t, nil)
	c := site.NewController("solo")
	binary, err := os.ReadFile(harness.Binary(t))
	cmd := site.Command("serve", "--config", c.WriteConfig())
	cmd.Path = filepath.Join(site.Dir, "regent")
	if err == nil {
		syscall.ForkLock.RLock() // A child forked meanwhile would keep the file busy.
		err = os.WriteFile(cmd.Path, binary, 0o700)
		syscall.ForkLock.RUnlock()
	}
	if err != nil {
		t.Fatal(err)
	}
	c.Process = harness.Launch(t, cmd)
	c.AwaitHealthy()
	before := c.RunInstance("local/hello/web", `{"options": {"message": "still here"}}`).Status

	if err := os.Rename(site.WriteFile("upgrade", "half of a later release"), cmd.Path); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Kill(before.Replicas[0].PID, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	c.AwaitInstance("local/hello/web", "has restarted", func(i model.Instance) bool {
		return i.Status.State == model.StateRunning && i.Status.Replicas[0].Restarts == 1
	})
	awaitPage(t, before.Endpoints["http"][0], "still here")
}

func TestInstancesOnARootHostCannotReachEachOther(t *testing.T) {
	t.Parallel()
	testserver.RequireRoot(t)
	c := harness.StartStandalone(t)
	run := func(name, command string) (model.Instance, string) {
		ref := "local/service/" + name
		inst := c.RunInstance(ref, fmt.Sprintf(`{"options": {"check": "none", "command": %q}, "secrets": {"KEY": "the-secret-of-%s"}}`,
			command+"; echo finished; exec sleep 600", name))
		var log string
		testserver.WaitUntil(t, name+" has finished", func() bool {
			log = c.Must(http.MethodGet, "/v1/instances/"+ref+"/logs", "").Body
			return strings.Contains(log, "finished\n")
		})
		return inst, log
	}
	neighbour, log := run("neighbour", `for d in $DATA_DIR $HOME $TMPDIR; do echo mine >$d/note; echo $d/note; done; id -u`)
	its := strings.Fields(log)
	pid := neighbour.Status.Replicas[0].PID
	closed := append(its[:3:3], fmt.Sprintf("/proc/%d/environ", pid), filepath.Join(filepath.Dir(its[1]), "../log"),
		filepath.Join(c.DataDir, "hosts/local/deployments", neighbour.ID+".json"), filepath.Join(c.Cluster.Dir, "admin.token"))
	for _, path := range closed {
		if _, err := os.Stat(path); err != nil {
			t.Fatal(err)
		}
	}

	_, log = run("other", fmt.Sprintf(`exec 2>/dev/null; echo mine >$DATA_DIR/note; id -un; test $(id -u) = %s && echo same uid
		for f in $DATA_DIR/note %s; do test -r $f && echo reads ${f##*/}; done
		for p in $$ %d $PPID; do kill -0 $p && echo signals; done; grep NoNewPrivs /proc/self/status`, its[3], strings.Join(closed, " "), pid))
	if want := "regent\nreads note\nsignals\nNoNewPrivs:\t1\nfinished\n"; log != want {
		t.Errorf("it should reach only its own file and process, but says:\n%s", log)
	}
}

func TestAnInstanceThatDoesNotFitSaysSoAndStartsWhenCapacityIsFreed(t *testing.T) {
	t.Parallel()
	site := harness.NewCluster(t, nil)
	host := site.NewHost("edge")
	host.Extra = "memory_mb: 100"
	host.Start()
	c := site.NewController("solo")
	c.Start()
	const body = `{"options": {"command": "sleep 600", "check": "none", "memory_mb": 64}}`
	c.RunInstance("edge/service/first", body)
	c.Must(http.MethodPut, "/v1/instances/edge/service/second", body)
	c.AwaitInstance("edge/service/second", "says that it does not fit", func(i model.Instance) bool {
		return strings.Contains(i.Status.Reason, "not enough memory")
	})
	c.Must(http.MethodPost, "/v1/instances/edge/service/first/stop", "")
	c.AwaitState("edge/service/second", model.StateRunning)
}
