// Package drivertest is the one suite that every driver passes.
//
// Its workloads run the test binary itself, by its absolute path, and are
// observed through their logs. Each test has a cluster of its own, and all run
// in parallel, so they may share an engine.
package drivertest

import (
	"bufio"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

// SuiteConfig is one test's access to the driver under test.
type SuiteConfig struct {
	Driver driver.Driver
	// Reopen returns a new driver for the same engine, as after a restart of Regent.
	Reopen func() driver.Driver
	// Interrupt breaks the connection of Driver's watch once. It returns the driver to continue with.
	Interrupt func() driver.Driver
	// Adapt, if set, fits each workload to the engine.
	Adapt func(*model.Workload)

	// What only some engines can do.
	Dial          bool // A test can connect to the endpoints, and each replica has its own.
	StablePorts   bool // Ports that are not pinned stay with a replica.
	SharedVolumes bool
	CommandChecks bool
	// FencesCluster is true if a watch fences older epochs for the whole cluster. Otherwise each deployment
	// rejects epochs older than that of its last write.
	FencesCluster bool
}

// Run runs the suite. It calls open once for each test.
func Run(t *testing.T, open func(t *testing.T) SuiteConfig) {
	tests := map[string]func(*testing.T, SuiteConfig, *Harness){
		"ApplyAndRemoveAreIdempotent": testIdempotence,
		"AdoptionRestartsNothing":     testAdoption,
		"ScalingRestartsNothing":      testScaling,
		"StopAndStart":                testStopAndStart,
		"RollingChange":               testRollingChange,
		"BadChangeAndRevert":          testRevert,
		"UnreadyReplicas":             testUnreadyReplicas,
		"MinReadyTimeWithNoCheck":     testMinReadyTime,
		"CrashLoop":                   testCrashLoop,
		"PauseHoldsAnUpdate":          testPause,
		"CapabilitiesMatchValidation": func(t *testing.T, cfg SuiteConfig, h *Harness) { CheckCapabilities(t, h, cfg.SharedVolumes) },
		"Fencing":                     testFencing,
		"WatchBreaksAndResumes":       testWatchResumes,
		"OtherClusterIsNotModified":   testOtherCluster,
		"TextArrivesIntact":           testText,
		"Checks":                      testChecks,
		"Logs":                        testLogs,
		"VolumesOutliveDeployments":   testVolumes,
	}
	for _, name := range sortedKeys(tests) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := open(t)
			h := NewHarness(t, cfg.Driver)
			h.Adapt = cfg.Adapt
			tests[name](t, cfg, h)
		})
	}
}

func testIdempotence(t *testing.T, cfg SuiteConfig, h *Harness) {
	d := h.Apply(Service(1))
	require.NoError(t, h.Driver.Apply(t.Context(), h.Fence, d), "apply again at once")
	o := h.AwaitSettled(d)
	first := h.Report(d.ID, 0)
	if o.Cluster != h.Fence.Cluster || o.Drifted || o.Blocked != "" || o.Replicas[0].Endpoints["http"] == "" {
		t.Errorf("observed %+v", o)
	}
	if cfg.Dial {
		httpGet(t, o.Replicas[0].Endpoints["http"], "/")
	}
	require.NoError(t, h.Driver.Apply(t.Context(), h.Fence, d), "apply again")
	h.AwaitAlive()
	h.AwaitSettled(d)
	h.expectSameProcess(d.ID, 0, first)

	require.NoError(t, h.Driver.Remove(t.Context(), h.Fence, d.ID), "remove")
	h.Remove(d.ID)
	h.Remove(d.ID)
	h.Remove(model.NewID())
	require.NoError(t, h.Driver.Purge(t.Context(), h.Fence, driver.VolumeID{Storage: model.NewID(), Name: "data"}), "purge an unknown volume")
	if h.Watch(); h.Seen(d.ID) != nil {
		t.Error("a new watch lists the removed deployment")
	}
}

func httpGet(t *testing.T, address, path string) {
	t.Helper()
	resp, err := http.Get("http://" + address + path)
	if err != nil {
		t.Fatal(err)
	}
	resp.Body.Close()
}

func testAdoption(t *testing.T, cfg SuiteConfig, h *Harness) {
	d := h.Apply(Service(1))
	before, first := h.AwaitSettled(d), h.Report(d.ID, 0)
	h.Unwatch()
	h.Driver = cfg.Reopen()
	h.Fence.Epoch++
	h.Watch()
	if diff := cmp.Diff(before, h.Seen(d.ID)); diff != "" {
		t.Errorf("the new leader's first listing differs:\n%s", diff)
	}
	require.NoError(t, h.Driver.Apply(t.Context(), h.Fence, d), "apply as the new leader")
	h.AwaitAlive()
	h.AwaitSettled(d)
	h.expectSameProcess(d.ID, 0, first)
}

func testScaling(t *testing.T, cfg SuiteConfig, h *Harness) {
	d := Service(1)
	h.Run(d)
	first := h.Report(d.ID, 0)
	d.Workload.Replicas = 3
	endpoints := map[string]bool{}
	for i, r := range h.Run(d).Replicas {
		endpoints[r.Endpoints["http"]] = true
		if got := h.Report(d.ID, i).Env["REPLICA"]; r.Index != i || got != string(rune('0'+i)) {
			t.Errorf("replica %d has index %d, and reports the index %q", i, r.Index, got)
		}
	}
	if cfg.Dial && len(endpoints) != 3 {
		t.Errorf("three replicas have the endpoints %v", endpoints)
	}
	d.Workload.Replicas = 1
	if r := h.Run(d).Replicas[0]; r.Index != 0 {
		t.Errorf("replica %d is the one left", r.Index)
	}
	h.expectSameProcess(d.ID, 0, first)
}

func testStopAndStart(t *testing.T, cfg SuiteConfig, h *Harness) {
	d := Service(1)
	before, first := h.Run(d).Replicas[0], h.Report(d.ID, 0)
	d.Workload.Replicas = 0
	h.Run(d)
	d.Workload.Replicas = 1
	h.Run(d)
	second := h.Report(d.ID, 0, first)
	d.Incarnation++
	after := h.Run(d).Replicas[0]
	h.Report(d.ID, 0, first, second)
	if cfg.StablePorts && before.Endpoints["http"] != after.Endpoints["http"] {
		t.Errorf("the endpoint moved from %v to %v", before.Endpoints, after.Endpoints)
	}
}

func testFencing(t *testing.T, cfg SuiteConfig, h *Harness) {
	d := Service(1)
	h.Run(d)
	deposed := h.Fence
	h.Fence.Epoch += 5
	h.Watch()
	current, first := h.applied[d.ID], h.Report(d.ID, 0)
	if !cfg.FencesCluster {
		current = h.Apply(d)
	}
	d.Incarnation++
	staleCalls := map[string]error{
		"apply":  h.Driver.Apply(t.Context(), deposed, h.Prepare(d)),
		"remove": h.Driver.Remove(t.Context(), deposed, d.ID),
	}
	if cfg.FencesCluster {
		h.Unwatch()
		h.Driver = cfg.Reopen()
		staleCalls["create"] = h.Driver.Apply(t.Context(), deposed, h.Prepare(Service(1)))
		staleCalls["purge"] = h.Driver.Purge(t.Context(), deposed, driver.VolumeID{Storage: d.Storage, Name: "data"})
		staleCalls["watch"] = h.Driver.Watch(t.Context(), deposed, func(driver.Event) { t.Error("a deposed leader got an event") })
		h.Watch()
	}
	for call, err := range staleCalls {
		if fenced, ok := errors.AsType[*driver.FencedError](err); !ok || fenced.Epoch != h.Fence.Epoch {
			t.Errorf("a deposed leader's %s returned %v", call, err)
		}
	}
	h.AwaitAlive()
	h.AwaitSettled(current)
	h.expectSameProcess(d.ID, 0, first)
}

func testWatchResumes(t *testing.T, cfg SuiteConfig, h *Harness) {
	kept, removed := h.Apply(Service(1)), h.Apply(Service(1))
	h.AwaitSettled(kept)
	h.AwaitSettled(removed)
	first := h.Report(kept.ID, 0)
	h.Driver = cfg.Interrupt()
	if err := h.AwaitBreak(); errors.Is(err, context.Canceled) {
		t.Errorf("a lost engine looks like a cancelled watch: %v", err)
	}

	added := h.Prepare(Service(1))
	testserver.WaitUntilNoError(t, "the engine's return", func() error {
		return errors.Join(h.Driver.Apply(t.Context(), h.Fence, added), h.Driver.Remove(t.Context(), h.Fence, removed.ID))
	})
	h.Watch()
	if h.Seen(kept.ID) == nil || h.Seen(added.ID) == nil {
		t.Error("the listing lacks a deployment")
	}
	h.AwaitSettled(added)
	h.AwaitGone(removed.ID)
	h.expectSameProcess(kept.ID, 0, first)
}

func testOtherCluster(t *testing.T, _ SuiteConfig, h *Harness) {
	d := h.Apply(Service(1))
	h.AwaitSettled(d)
	first := h.Report(d.ID, 0)

	other := NewHarness(t, h.Driver)
	other.Fence.Epoch = 100
	other.Watch()
	if o := other.Seen(d.ID); o == nil || o.Cluster != h.Fence.Cluster {
		t.Errorf("another cluster's watch shows %+v", o)
	}
	_ = h.Driver.Remove(t.Context(), other.Fence, d.ID) // It may refuse, or know no such id.
	if logs, err := other.Logs(d.ID, 0, -1); !errors.Is(err, driver.ErrNoLogs) {
		t.Errorf("another cluster read the logs %q: %v", logs, err)
	}
	require.NoError(t, h.Driver.Apply(t.Context(), h.Fence, d), "apply after another cluster's higher epoch")
	h.AwaitAlive()
	if h.AwaitSettled(d).Removing {
		t.Error("another cluster removed the deployment")
	}
	h.expectSameProcess(d.ID, 0, first)
}

// specialStrings holds text that a shell or an engine's templates could interpret.
var specialStrings = []string{
	`it's "quoted" \n \\`, "two\nlines\n", " spaced\t", "${x} $${x} ${NOMAD_ALLOC_ID} $HOME $$", "$(X) $$(X) $(PORT) `id`",
	"%{x} %%{x} %s", `{{x}} {{ env "HOME" }} [[x]]`, "-n; # * ~ & <a> é世🙂", "",
}

func testText(t *testing.T, _ SuiteConfig, h *Harness) {
	d := Service(1)
	w := d.Workload
	secret := "s3cret " + strings.Join(specialStrings, "")
	d.Secrets, w.Secrets = map[string]string{"key": secret}, map[string]string{"key": "v1"}
	w.Command = buildCommand(modeService, specialStrings...)
	w.Files = map[string]model.Text{}
	want := map[string]string{}
	add := func(name string, text model.Text, value string) {
		file := strings.ToLower(name) + ".conf"
		w.Env["V_"+name], w.Files[file], w.Env[EnvFile+name], want[name] = text, text, Ref(model.RefFile, file), value
	}
	for i, text := range specialStrings {
		add(string(rune('A'+i)), model.Literal(text), text)
	}
	// Literals that end like the start of a reference must not swallow the real one.
	add("SECRET", model.Text{{Literal: "$"}, {Ref: model.RefSecret, Name: "key"}, {Literal: "{"}, {Ref: model.RefReplica}, {Literal: "}"}}, "$"+secret+"{0}")
	h.Run(d)

	r := h.Report(d.ID, 0)
	env := map[string]string{}
	for name, value := range r.Env {
		if name, ok := strings.CutPrefix(name, "V_"); ok {
			env[name] = value
		}
	}
	for what, diff := range map[string]string{"arguments": cmp.Diff(specialStrings, r.Args), "variables": cmp.Diff(want, env), "files": cmp.Diff(want, r.Files)} {
		if diff != "" {
			t.Errorf("the %s differ (-sent +arrived):\n%s", what, diff)
		}
	}
	for _, name := range []string{"HOME", "TMPDIR", "USER", "LANG", "PATH"} {
		if r.Env[name] == "" {
			t.Errorf("%s is not set", name)
		}
	}
	if len(r.Writable) != 2 || r.User == "" {
		t.Errorf("of HOME and TMPDIR %v are writable, and uid %d is called %q", r.Writable, r.UID, r.User)
	}
}

func testChecks(t *testing.T, cfg SuiteConfig, h *Harness) {
	checks := map[*model.Check]bool{nil: true, {Port: "http", Path: "/"}: true}
	if cfg.Dial {
		checks[&model.Check{Port: "http", Path: "/unhealthy"}] = false
	}
	if cfg.CommandChecks {
		checks[&model.Check{Port: "http", Command: buildCommand(modeCheck, "/")}] = true
		checks[&model.Check{Port: "http", Command: buildCommand(modeCheck, "/unhealthy")}] = false
	}
	var healthy, unhealthy []driver.Deployment
	for check, passes := range checks {
		d := Service(1)
		if d.Workload.Check = check; passes {
			healthy = append(healthy, h.Apply(d))
		} else {
			unhealthy = append(unhealthy, h.Apply(d))
		}
	}
	for _, d := range healthy {
		h.AwaitSettled(d)
	}
	for _, d := range unhealthy {
		h.Report(d.ID, 0)
	}
	h.AwaitAlive()
	for _, d := range unhealthy {
		if o := h.Seen(d.ID); countReady(o) > 0 {
			t.Errorf("ready despite the check %+v", d.Workload.Check)
		}
	}
}

func testLogs(t *testing.T, cfg SuiteConfig, h *Harness) {
	d := Service(1)
	if _, err := h.Logs(d.ID, 0, -1); !errors.Is(err, driver.ErrNoLogs) {
		t.Errorf("the logs of an unknown deployment returned %v", err)
	}
	r := h.Run(d).Replicas[0]
	first := h.Report(d.ID, 0)
	if _, err := h.Logs(d.ID, 7, -1); !errors.Is(err, driver.ErrNoLogs) {
		t.Errorf("the logs of an unknown replica returned %v", err)
	}
	if logs, err := h.Logs(d.ID, 0, 0); logs != "" || err != nil {
		t.Errorf("a tail of no lines returned %q, %v", logs, err)
	}

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	follow, err := h.Driver.Logs(ctx, driver.LogQuery{Cluster: h.Fence.Cluster, ID: d.ID, Tail: 1, Follow: true})
	require.NoError(t, err, "follow")
	defer follow.Close()
	lines := bufio.NewReader(follow)
	h.readUntilLine(lines, first.Nonce)
	if !cfg.Dial {
		return
	}
	for _, word := range []string{"one", "two", "three"} {
		httpGet(t, r.Endpoints["http"], "/say?"+word)
		h.readUntilLine(lines, word+"\n")
	}
	if logs, err := h.Logs(d.ID, 0, 2); logs != "two\nthree\n" {
		t.Errorf("a tail of two lines returned %q, %v", logs, err)
	}
}

func testVolumes(t *testing.T, cfg SuiteConfig, h *Harness) {
	d := WithData(Service(1), model.VolumeLocal)
	d.Workload.Setup = buildCommand(modeSetup)
	d.Workload.Stop.Signal = "SIGINT"
	volume := driver.VolumeID{Storage: d.Storage, Name: "data"}
	expect := func(when string, want ...string) {
		t.Helper()
		if got := h.Report(d.ID, 0).Journal; !slices.Equal(got, want) {
			t.Fatalf("%s the journal is %q, want %q", when, got, want)
		}
	}
	h.Run(d)
	expect("at first", "setup")
	if err := h.Driver.Purge(t.Context(), h.Fence, volume); err == nil {
		t.Error("a volume in use was purged")
	}

	h.Remove(d.ID)
	_ = h.Driver.Purge(t.Context(), driver.FencingToken{Cluster: model.NewID(), Epoch: 1}, volume) // It may refuse, or know no such volume.
	d.ID = model.NewID()
	h.Run(d)
	expect("for the next instance", "setup", "start 0", "stop interrupt", "setup")

	h.Remove(d.ID)
	testserver.WaitUntilNoError(t, "the purge", func() error { return h.Driver.Purge(t.Context(), h.Fence, volume) })
	require.NoError(t, h.Driver.Purge(t.Context(), h.Fence, volume), "purge again")
	d.ID = model.NewID()
	h.Run(d)
	expect("after a purge", "setup")

	if cfg.SharedVolumes {
		d = WithData(Service(1), model.VolumeShared)
		h.Run(d)
		d.Workload.Replicas = 2
		h.Run(d)
		if got := h.Report(d.ID, 1).Journal; !slices.Equal(got, []string{"start 0"}) {
			t.Errorf("the second replica finds %q in the shared volume", got)
		}
	}
}
