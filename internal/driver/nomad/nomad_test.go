package nomad

import (
	"bufio"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// startAgent starts Nomad with ACLs, and returns a config whose token has only the shipped policy.
func startAgent(t *testing.T, options testserver.NomadOptions) (*testserver.Nomad, Config) {
	options.ACL = true
	agent := testserver.StartNomad(t, options)
	policy, err := os.ReadFile("../../../configs/nomad-policy.hcl")
	require.NoError(t, err)
	token := testserver.WriteFile(t, t.TempDir(), "nomad.token", agent.NewToken("regent", string(policy))+"\n")
	return agent, Config{Address: agent.URL, TaskDriver: RawExec, TokenFile: token}
}

// newConcurrencyLimit returns a function that blocks until a test may use the agent.
// Each test has drivers of its own, and together they get 100 connections.
func newConcurrencyLimit() func(*testing.T) {
	slots := make(chan struct{}, 4)
	return func(t *testing.T) {
		slots <- struct{}{}
		t.Cleanup(func() { <-slots })
	}
}

func TestOnNomadWithShippedPolicy(t *testing.T) {
	t.Parallel()
	agent, cfg := startAgent(t, testserver.NomadOptions{})
	acquireSlot := newConcurrencyLimit()
	t.Run("Suite", func(t *testing.T) {
		t.Parallel()
		drivertest.Run(t, func(t *testing.T) drivertest.SuiteConfig {
			acquireSlot(t)
			return newSuiteConfig(t, cfg)
		})
	})
	for name, test := range map[string]func(*testing.T, *fixture){
		"RandomTextArrivesIntact":           testRandomText,
		"SecretsStayOutOfTheJob":            testSecrets,
		"EditedJobIsDriftAndIsRepaired":     testDrift,
		"EditedSecretIsDriftAndIsRepaired":  testSecretDrift,
		"MissingVolumeIsNotRecreated":       func(t *testing.T, s *fixture) { drivertest.LostVolume(t, s.Harness, model.VolumeLocal) },
		"PurgeIsSeenIfItsEventComesFirst":   testEarlyEvent,
		"HeartbeatsContinueDuringListing":   testSlowListing,
		"FilesAndVolumesBelongToTheirUser":  testOwnership,
		"RemovalIsFinishedByTheNextWatch":   testRemoval,
		"PurgedJobIsGoneOnceItsPortCloses":  testPurgedJob,
		"InsufficientCapacityIsReported":    testBlocked,
		"MissingProgramReportsItsHint":      testHint,
		"FailedSetupIsReported":             testFailedSetup,
		"NativeCheckDecidesWhenUnreachable": testNativeCheck,
		"UpgradeRestartsNothing":            testUpgrade,
		"LogsAreFollowedIntoAReplacement":   testFollow,
		"ClosedFollowersHoldNoConnection":   testClosedFollowers,
		"NodesAndUsageAreMeasured":          testUsage,
		"ServerAcceptsExecAndDockerJobs":    testOtherTaskDrivers,
		"DroppedStreamCausesResync":         testDroppedStream,
		"MissingPermissionsAreAnError":      testMissingPermissions,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			acquireSlot(t)
			test(t, newFixture(t, agent, cfg))
		})
	}
}

// startProxy returns a config that reaches Nomad through a proxy. overrides handles the requests for its paths.
func startProxy(t *testing.T, cfg Config, overrides map[string]http.HandlerFunc) (Config, *httptest.Server) {
	target, err := url.Parse(cfg.Address)
	require.NoError(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorLog, forward.FlushInterval = log.New(io.Discard, "", 0), -1
	mux := http.NewServeMux()
	mux.Handle("/", forward)
	for path, handler := range overrides {
		mux.Handle(path, handler)
	}
	proxy := httptest.NewServer(mux)
	t.Cleanup(proxy.Close)
	cfg.Address = proxy.URL
	return cfg, proxy
}

func newSuiteConfig(t *testing.T, cfg Config) drivertest.SuiteConfig {
	cfg, proxy := startProxy(t, cfg, nil)
	reopen := func() driver.Driver { return newDriver(t, cfg) }
	d := reopen()
	return drivertest.SuiteConfig{
		Driver: d, Reopen: reopen, Dial: true, FencesCluster: true,
		Interrupt: func() driver.Driver {
			proxy.CloseClientConnections()
			return d
		},
	}
}

func testRandomText(t *testing.T, s *fixture) {
	fragments := []string{
		"$", "$$", "%", "%%", "{", "}", "{{", "}}", "{{- ", " -}}", "${", "${NOMAD_JOB_ID}", "$${", "%{", "%{ if }", "$(x)",
		`"`, "'", "`", `\`, `\n`, "\n", "\r\n", "\t", " ", "#", "=", "<", "&", "é", "😀", "\u2028", "\x7f", "\x01", "a",
	}
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(n int) (text string) {
		for range random.IntN(n) {
			text += fragments[random.IntN(len(fragments))]
		}
		return text
	}
	const cases = 60
	dep := newScriptDeployment(fmt.Sprintf(`show() { od -An -v -tx1 | tr -d ' \n'; echo; }
		i=0; while [ $i -lt %d ]; do
			printf '%%s\0' "$1" "$(printenv "V$i"; echo .)" | cat - "$2" | show; shift 2; i=$((i+1))
		done; echo end`, cases))
	secret := strings.Join(fragments, "")
	w := withSecret(dep, "1", secret).Workload
	w.Files = map[string]model.Text{}
	var want []string
	for i := range cases {
		arg := model.Text{{Literal: pick(5)}, {Literal: pick(3)}, {Ref: model.RefReplica}, {Literal: pick(4)}}[:random.IntN(5)]
		text := append(slices.Clone(arg), model.Text{{Ref: model.RefSecret, Name: "key"}, {Literal: pick(3)}}[:random.IntN(3)]...)
		name := fmt.Sprint("V", i)
		w.Command, w.Env[name], w.Files[name] = append(w.Command, arg, ref(model.RefFile, name)), text, text
		resolve := func(p model.Part) string { return map[string]string{"": "0", "key": secret}[p.Name] }
		want = append(want, arg.Expand(resolve)+"\x00"+text.Expand(resolve)+"\n.\x00"+text.Expand(resolve))
	}
	s.apply(dep)
	s.waitForPhase(dep, driver.Ready)
	for i, line := range strings.Split(s.waitForLogs(dep, "end\n"), "\n")[:cases] {
		if got, _ := hex.DecodeString(line); string(got) != want[i] {
			t.Errorf("argument, variable and file %d are\n%q, want\n%q", i, got, want[i])
		}
	}
}

func testSecrets(t *testing.T, s *fixture) {
	variables := func(dep *driver.Deployment) int {
		stored, _, err := s.admin.Variables().PrefixList(secretsPrefix(jobID(s.Fence.Cluster, dep.ID)), nil)
		require.NoError(t, err)
		return len(stored)
	}
	dep := withSecret(newScriptDeployment(`echo "$KEY $(cat "$1") $(stat -c %a "$1")"`, ref(model.RefFile, "conf")), "1", "first-marker")
	dep.Workload.Files = map[string]model.Text{"conf": ref(model.RefSecret, "key")}
	s.apply(dep)
	s.waitForLogs(dep, "first-marker first-marker 600\n")
	if job, _ := json.Marshal(s.readJob(dep)); strings.Contains(string(job), "marker") {
		t.Errorf("the job holds the secret: %s", job)
	}

	s.apply(withSecret(dep, "2", "second-marker"))
	s.waitForLogs(dep, "second-marker second-marker 600\n")
	testserver.WaitUntil(t, "the old secret is deleted", func() bool { return variables(dep) == 1 })

	require.NoError(t, s.driver.Remove(t.Context(), s.Fence, dep.ID))
	s.AwaitGone(dep.ID)
	if n := variables(dep); n != 0 {
		t.Errorf("%d variables outlive the job", n)
	}
}

func testDrift(t *testing.T, s *fixture) {
	dep := newScriptDeployment(`echo "${EDIT:-clean}"`)
	s.apply(dep)
	s.waitForPhase(dep, driver.Ready)
	id := jobID(s.Fence.Cluster, dep.ID)
	edits := map[string]func() error{
		"env": func() error {
			job := s.readJob(dep)
			job.TaskGroups[0].Tasks[0].Env["EDIT"] = "edited"
			_, _, err := s.admin.Jobs().Register(job, nil)
			s.waitForLogs(dep, "edited\n")
			return err
		},
		"scale": func() error {
			_, _, err := s.admin.Jobs().Scale(id, liveGroupName(0), new(0), "", false, nil, nil)
			return err
		},
		"stop": func() error {
			_, _, err := s.admin.Jobs().Deregister(id, false, nil)
			return err
		},
	}
	for name, edit := range edits {
		require.NoError(t, edit())
		s.waitForObservation(dep, name+" shows as drift", func(o *driver.Observation) bool { return o.Drifted && !o.Removing })
		require.NoError(t, s.driver.Apply(t.Context(), s.Fence, *dep))
		s.waitForLogs(dep, "clean\n")
		s.waitForPhase(dep, driver.Ready)
	}
}

func testSecretDrift(t *testing.T, s *fixture) {
	dep := withSecret(newScriptDeployment("echo $$"), "1", "right")
	s.apply(dep)
	pid := s.waitForLogs(dep, "\n")
	path, variables := secretsPath(jobID(s.Fence.Cluster, dep.ID), 0, mainTaskName(dep.WorkloadVersion)), s.admin.Variables()
	repair := func(what string, err error) {
		t.Helper()
		require.NoError(t, err)
		s.waitForObservation(dep, what+" shows as drift", func(o *driver.Observation) bool { return o.Drifted })
		require.NoError(t, s.driver.Apply(t.Context(), s.Fence, *dep))
		s.waitForPhase(dep, driver.Ready)
		if items, _, err := variables.GetVariableItems(path, nil); items["key"] != "right" {
			t.Fatalf("after %s the variable holds %v: %v", what, items, err)
		}
	}
	_, _, err := variables.Update(&api.Variable{Path: path, Items: api.VariableItems{"key": "wrong"}}, nil)
	repair("an edit", err)
	_, err = variables.Delete(path, nil)
	repair("a deletion", err)
	s.AwaitAlive()
	if now := s.waitForLogs(dep, "\n"); now != pid || s.Seen(dep.ID).Drifted {
		t.Errorf("the pid went from %q to %q, and the watch shows %+v", pid, now, s.Seen(dep.ID))
	}
}

func testSlowListing(t *testing.T, s *fixture) {
	cfg, _ := startProxy(t, s.driver.cfg, map[string]http.HandlerFunc{
		"/v1/allocations": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	})
	ctx, cancel := context.WithTimeout(t.Context(), testserver.DefaultTimeout)
	defer cancel()
	var first driver.EventType
	err := newDriver(t, cfg).Watch(ctx, s.Fence, func(e driver.Event) {
		first = e.Type
		cancel()
	})
	if first != driver.EventHeartbeat {
		t.Errorf("the watch emitted %q, and ended with %v", first, err)
	}
}

// Under exec and docker a task is not root. A raw_exec one shows what Nomad lays out for it.
func testOwnership(t *testing.T, s *fixture) {
	owner := taskUser{uid: new(os.Getuid()), gid: new(os.Getgid())}
	if *owner.uid == 0 {
		owner = taskUser{uid: new(nobody), gid: new(nobody)}
	}
	dep := newScriptDeployment("")
	dep.Workload.Volumes = map[string]model.Volume{"data": {Class: model.VolumeLocal}}
	paths, err := s.driver.provisionVolumes(t.Context(), s.Fence.Cluster, *dep, owner)
	require.NoError(t, err)
	got, err := exec.Command("stat", "-c", "%u:%g %a", paths[0]["data"]).Output()
	if want := fmt.Sprintf("%d:%d 700\n", *owner.uid, *owner.gid); string(got) != want {
		t.Errorf("the directory has %q (%v), want %q", got, err, want)
	}

	dep = withSecret(newScriptDeployment(`stat -c '%u:%g %a' "$1"; stat -c %a "${1%/*}" "${1%/*/*}" "$HOME" "$TMPDIR"`, ref(model.RefFile, "conf")), "1", "value")
	dep.Workload.Files = map[string]model.Text{"conf": ref(model.RefSecret, "key")}
	*dep = s.Prepare(*dep)
	id := jobID(s.Fence.Cluster, dep.ID)
	groups := []*api.TaskGroup{replicaSpec{Deployment: *dep, cfg: s.driver.cfg, cluster: s.Fence.Cluster, user: owner}.buildGroup()}
	require.NoError(t, s.driver.putSecrets(t.Context(), id, groups, dep.Secrets))
	require.NoError(t, s.driver.registerJob(t.Context(), s.driver.buildJob(id, *dep, planGroups(nil, groups, nil, false)), nil))
	s.waitForLogs(dep, fmt.Sprintf("%d:%d 600\n755\n777\n777\n777\n", *owner.uid, *owner.gid))
}

func testRemoval(t *testing.T, s *fixture) {
	release := t.TempDir() + "/release"
	dep := newScriptDeployment(`trap '' TERM; echo up; until [ -e "$1" ]; do sleep 0.1; done; exit`, model.Literal(release))
	dep.Workload.Stop.Timeout *= 30
	s.apply(dep)
	s.waitForLogs(dep, "up\n")
	s.Unwatch()
	require.NoError(t, s.driver.Remove(t.Context(), s.Fence, dep.ID))
	s.Watch()
	s.waitForObservation(dep, "a new watch sees it ending", isStopping)
	require.NoError(t, os.WriteFile(release, nil, 0o600))
	s.AwaitGone(dep.ID)
}

func isStopping(o *driver.Observation) bool {
	return o.Removing && len(o.Replicas) == 1 && o.Replicas[0].Phase == driver.Stopping
}

func testPurgedJob(t *testing.T, s *fixture) {
	dep := newScriptDeployment("")
	dep.Workload.Stop.Timeout = model.Duration(time.Hour)
	dep.Workload.Ports = map[string]model.Port{"main": {Number: 80}}
	dep.Workload.Volumes = map[string]model.Volume{"data": {Class: model.VolumeLocal, SizeMB: 1}}
	s.apply(dep)
	listener, err := net.Listen("tcp", s.waitForPhase(dep, driver.Ready).Replicas[0].Endpoints["main"])
	require.NoError(t, err)
	defer listener.Close()
	for _, o := range s.History(dep.ID) {
		if o.Blocked != "" {
			t.Errorf("the wait for a new volume was reported as %q", o.Blocked)
		}
	}
	_, _, err = s.admin.Jobs().Deregister(jobID(s.Fence.Cluster, dep.ID), true, nil)
	require.NoError(t, err)
	s.waitForObservation(dep, "it is still ending", isStopping)
	listener.Close()
	s.AwaitGone(dep.ID)
}

func testBlocked(t *testing.T, s *fixture) {
	dep := newScriptDeployment("")
	dep.Workload.Resources.MemoryMB = 1 << 20
	s.apply(dep)
	blocked := func(o *driver.Observation) bool { return strings.Contains(o.Blocked, "memory exhausted on 1 node") }
	s.waitForObservation(dep, "it is blocked", blocked)
	s.Watch()
	s.waitForObservation(dep, "a new watch sees it blocked", blocked)

	dep.Workload.Resources.MemoryMB = 32
	s.apply(dep)
	if o := s.waitForPhase(dep, driver.Ready); o.Blocked != "" {
		t.Errorf("it runs, yet is blocked: %s", o.Blocked)
	}
}

func testHint(t *testing.T, s *fixture) {
	dep := newScriptDeployment("")
	dep.Workload.Requires = []model.Requirement{{Program: "sh", Hint: "Wrong."}, {Program: "no-such-program", Hint: "Install ${it}."}}
	s.apply(dep)
	r := s.waitForPhase(dep, driver.Failed).Replicas[0]
	if want := "exited with status 127: no-such-program is not installed. Install ${it}."; r.Reason != want {
		t.Errorf("the reason is %q, want %q", r.Reason, want)
	}
}

func testFailedSetup(t *testing.T, s *fixture) {
	dep := newScriptDeployment("echo main")
	dep.Workload.Setup = literalArgs("sh", "-c", "echo cannot migrate >&2; exit 3")
	s.apply(dep)
	r := s.waitForPhase(dep, driver.Failed).Replicas[0]
	if r.Reason != "setup exited with status 3" || !strings.HasSuffix(r.Output, "cannot migrate\n") {
		t.Errorf("the reason is %q and the output %q", r.Reason, r.Output)
	}

	withSecret(dep, "1", "value").Workload.Setup = literalArgs("sh", "-c", `echo "setup has $KEY"`)
	s.apply(dep)
	s.waitForLogs(dep, "setup has value\nmain\n")
	s.waitForPhase(dep, driver.Ready)
}

func testNativeCheck(t *testing.T, s *fixture) {
	dep := newScriptDeployment("")
	dep.Workload.Ports = map[string]model.Port{"web-ui": {Number: 80}}
	dep.Workload.Check = &model.Check{Port: "web-ui"}
	s.apply(dep)
	o := s.waitForObservation(dep, "Nomad's check fails", func(o *driver.Observation) bool {
		return len(o.Replicas) == 1 && o.Replicas[0].Reason == "readiness check failed: connection refused"
	})
	// The test listens in the task's place.
	listener, err := net.Listen("tcp", o.Replicas[0].Endpoints["web-ui"])
	require.NoError(t, err)
	defer listener.Close()
	allocations, err := s.driver.listAllocations(t.Context(), jobID(s.Fence.Cluster, dep.ID))
	require.NoError(t, err)
	w := &watch{Driver: s.driver, checkReadLimiter: rate.NewLimiter(rate.Inf, 0)}
	ctx, cancel := context.WithTimeout(t.Context(), testserver.DefaultTimeout)
	defer cancel()
	var last probeResult
	w.runProbe(ctx, probeTarget{allocation: allocations[0].ID, startedAt: 1, address: testserver.ReserveAddress(t)}, probeResult{}, func(v probeResult) {
		if last = v; v.ready {
			cancel()
		}
	})
	if !last.ready {
		t.Errorf("the last result is %+v", last)
	}
}

// The stream never delivers an event, and ends as Nomad's does for a slow reader.
func testDroppedStream(t *testing.T, s *fixture) {
	cfg, _ := startProxy(t, s.driver.cfg, map[string]http.HandlerFunc{"/v1/event/stream": func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "{}")
		_ = http.NewResponseController(w).Flush()
		clock.Sleep(r.Context(), 500*time.Millisecond)
		fmt.Fprint(w, "event dropped from buffer")
	}})
	s = &fixture{Harness: drivertest.NewHarness(t, newDriver(t, cfg)), t: t}
	dep := newScriptDeployment("")
	s.apply(dep)
	s.waitForPhase(dep, driver.Ready)
	s.Remove(dep.ID)
}

// Nomad publishes an event just before a read would show it. Here the gap is wide.
func testEarlyEvent(t *testing.T, s *fixture) {
	dep := newScriptDeployment("")
	dep.Workload.Replicas = 0
	s.apply(dep)
	events := make(chan event, 1)
	cfg, _ := startProxy(t, s.driver.cfg, map[string]http.HandlerFunc{"/v1/event/stream": func(w http.ResponseWriter, r *http.Request) {
		for fmt.Fprintln(w, "{}"); http.NewResponseController(w).Flush() == nil; {
			select {
			case e := <-events:
				_ = json.NewEncoder(w).Encode(map[string][]event{"Events": {e}})
			case <-r.Context().Done():
				return
			}
		}
	}})
	leader := drivertest.NewHarness(t, newDriver(t, cfg))
	leader.Fence = s.Fence
	leader.Watch()
	leader.Await(dep.ID, "it is listed", func(*driver.Observation) bool { return true })
	purge := event{Type: "JobDeregistered"}
	purge.Payload.Job = s.readJob(dep)
	purge.Index = *purge.Payload.Job.ModifyIndex + 1
	events <- purge
	clock.Sleep(t.Context(), 200*time.Millisecond)
	_, _, err := s.admin.Jobs().Deregister(*purge.Payload.Job.ID, true, nil)
	require.NoError(t, err)
	leader.AwaitGone(dep.ID)
}

func testUpgrade(t *testing.T, s *fixture) {
	dep := newScriptDeployment("echo $$")
	s.apply(dep)
	pid := s.waitForLogs(dep, "\n")

	// A driver with another config renders another group, as a later release might.
	s.Unwatch()
	cfg := s.driver.cfg
	cfg.CoreMHz = 3000
	s.Driver = newDriver(t, cfg)
	s.Watch()
	dep.Workload.Replicas, dep.Workload.Stop.Signal = 2, "SIGINT"
	dep.Workload.Requires = []model.Requirement{{Program: "sh"}}
	s.apply(dep)
	s.waitForPhase(dep, driver.Ready)
	if now := s.waitForLogs(dep, "\n"); now != pid {
		t.Errorf("the pid went from %q to %q", pid, now)
	}
	if signal := s.readJob(dep).TaskGroups[0].Tasks[0].KillSignal; signal != "SIGINT" {
		t.Errorf("the stop signal is %s", signal)
	}
}

func testFollow(t *testing.T, s *fixture) {
	dep := newScriptDeployment("echo skipped; echo first >&2")
	s.apply(dep)
	s.waitForLogs(dep, "first\n")
	ctx, cancel := context.WithTimeout(t.Context(), testserver.DefaultTimeout)
	defer cancel()
	logs, err := s.driver.Logs(ctx, driver.LogQuery{Cluster: s.Fence.Cluster, ID: dep.ID, Tail: 1, Follow: true})
	require.NoError(t, err)
	defer logs.Close()
	for i := 1; i <= maxFollowers; i++ {
		more, err := s.driver.Logs(ctx, driver.LogQuery{Cluster: s.Fence.Cluster, ID: dep.ID, Follow: true})
		if err == nil {
			defer more.Close()
		}
		if (model.CodeOf(err) == model.CodeBusy) != (i == maxFollowers) {
			t.Errorf("follower %d got %v", i+1, err)
		}
	}
	dep.Workload = newScriptDeployment("echo second").Workload
	s.apply(dep)
	lines := bufio.NewScanner(logs)
	for _, want := range []string{"first", "second"} {
		if lines.Scan(); lines.Text() != want {
			t.Fatalf("read %q (%v), want %q", lines.Text(), lines.Err(), want)
		}
	}
}

// Nomad counts the connection of an abandoned blocking query until that ends, and allows 100.
func testClosedFollowers(t *testing.T, s *fixture) {
	dep := newScriptDeployment("echo up")
	s.apply(dep)
	s.waitForPhase(dep, driver.Ready)
	s.waitForLogs(dep, "up\n")
	for range 16 {
		var followers []io.Closer
		for range maxFollowers {
			logs, err := s.driver.Logs(t.Context(), driver.LogQuery{Cluster: s.Fence.Cluster, ID: dep.ID, Follow: true})
			require.NoError(t, err)
			followers = append(followers, logs)
		}
		clock.Sleep(t.Context(), 200*time.Millisecond)
		for _, logs := range followers {
			logs.Close()
		}
	}
	require.NoError(t, newDriver(t, s.driver.cfg).checkEpoch(t.Context(), s.Fence))
}

func testUsage(t *testing.T, s *fixture) {
	const held = 50 << 20
	dep := newScriptDeployment(fmt.Sprintf("x=$(yes | head -c %d); sleep 600", held))
	dep.Workload.Resources.MemoryMB = 512
	s.apply(dep)
	testserver.WaitUntilNoError(t, "the memory is measured", func() error {
		usage, err := s.driver.Usage(t.Context(), s.Fence.Cluster)
		if err != nil || len(usage) != 1 || usage[0].ID != dep.ID || usage[0].MemoryBytes < held {
			return fmt.Errorf("%+v: %w", usage, err)
		}
		return nil
	})
	nodes, err := s.driver.Nodes(t.Context())
	require.NoError(t, err)
	if len(nodes) != 1 || !nodes[0].Healthy || nodes[0].Capacity != (model.Resources{CPU: 50, MemoryMB: 65536}) ||
		nodes[0].Reserved.MemoryMB < 32 || nodes[0].Used == nil {
		t.Errorf("the nodes are %+v", nodes)
	}
}

// This agent runs only raw_exec, so its server validates and stores the jobs of the other task drivers.
func testOtherTaskDrivers(t *testing.T, s *fixture) {
	for _, taskDriver := range []string{Exec, Docker} {
		cfg := s.driver.cfg
		cfg.TaskDriver = taskDriver
		d := newDriver(t, cfg)
		dep := withSecret(newScriptDeployment("", ref(model.RefVolume, "data"), ref(model.RefBind, "")), "1", "value")
		w := dep.Workload
		w.Image, w.Setup, w.Check = "redis:7", literalArgs("true"), &model.Check{Port: "web", Path: "/ready"}
		w.Ports = map[string]model.Port{"web": {Number: 80}, "admin": {Number: 81, Pinned: 8081}}
		w.Files = map[string]model.Text{"conf": ref(model.RefSecret, "key")}
		dep.Hash = w.Hash()
		require.NoError(t, d.Apply(t.Context(), s.Fence, *dep))
		s.waitForObservation(dep, "it waits for a node with "+taskDriver, func(o *driver.Observation) bool {
			return strings.Contains(o.Blocked, "missing drivers")
		})

		w.Volumes = map[string]model.Volume{"data": {Class: model.VolumeLocal, SizeMB: 1}}
		owner, err := d.resolveUser(w)
		require.NoError(t, err)
		group := replicaSpec{Deployment: *dep, cfg: d.cfg, cluster: s.Fence.Cluster, user: owner}.buildGroup()
		job := d.buildJob(jobID(s.Fence.Cluster, dep.ID), *dep, planGroups(nil, []*api.TaskGroup{group}, nil, false))
		result, _, err := s.admin.Jobs().Validate(job, nil)
		require.NoError(t, err)
		if result.Error != "" || result.Warnings != "" {
			t.Errorf("%s: %s%s", taskDriver, result.Error, result.Warnings)
		}
	}
}

func testMissingPermissions(t *testing.T, s *fixture) {
	cfg := s.driver.cfg
	cfg.TokenFile = ""
	err := newDriver(t, cfg).Watch(t.Context(), s.Fence, func(e driver.Event) { t.Errorf("got %+v", e) })
	if err == nil || !strings.Contains(err.Error(), "403") {
		t.Errorf("the watch ended with %v", err)
	}
}
