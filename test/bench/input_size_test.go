package bench

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// inputSizes is the size of each input.
type inputSizes struct{ files, running, logLines, ledgerRows int }

// sizeBenchmark times each feature on one size of input.
type sizeBenchmark struct {
	*harness.Controller
	inputSizes
	t    *testing.T
	api  client
	rows [][]string
}

func measureInputSizes(t *testing.T, r *report) {
	small, large := inputSizes{5, selectSize(2, 10), 100, 10}, inputSizes{5000, 1000, 1_000_000, 10_000}
	var columns [][][]string
	for _, a := range selectSize([]inputSizes{small}, []inputSizes{small, large}) {
		t.Run(fmt.Sprint(a.files), func(t *testing.T) {
			s := startSizeBenchmark(t, a)
			s.measureOneInstance()
			s.measureRollout()
			s.measureDocuments()
			s.measureManifests()
			s.measureWholeStoreReads()
			s.measureLifecycle()
			s.measureAdministration()
			s.measureUsage()
			s.measureConsole()
			s.measureRemoval()
			s.measureOnce("`regent restore`", s.countStored(), "instances", s.newCLICall("restore", "backup", "--force", "--yes"))
			columns = append(columns, s.rows)
		})
	}
	if t.Failed() {
		return
	}
	for i, row := range columns[0] {
		r.timings = append(r.timings, append(row, columns[len(columns)-1][i][1:]...))
	}
}

func startSizeBenchmark(t *testing.T, a inputSizes) *sizeBenchmark {
	site := harness.NewCluster(t, testserver.StartConsul(t, testserver.ConsulOptions{}))
	host := site.NewHost("edge")
	host.PortRange, host.Extra = harness.PortRange(t, a.running+8), "memory_mb: 65536"
	host.Start()
	site.WriteFile("manifests/family.yaml", `{"kind": "Family", "name": "filed", `+noteFamily[1:])
	c := site.NewController("ctl-1")
	c.Config.Extra = "manifests: [manifests]"
	c.Start()
	c.AwaitHealthy()
	c.Must(http.MethodPut, "/v1/families/note", noteFamily)
	return &sizeBenchmark{Controller: c, inputSizes: a, t: t, api: newClient(t, c.URL, c.Token, nil)}
}

func (s *sizeBenchmark) recordTiming(work string, n int, of string, took float64) {
	s.rows = append(s.rows, []string{work, fmt.Sprint(n, " ", of), seconds.format(took)})
}

func (s *sizeBenchmark) measureOnce(work string, n int, of string, do func()) {
	s.recordTiming(work, n, of, measureSeconds(do))
}

// measureRepeatedly is for work that changes nothing.
func (s *sizeBenchmark) measureRepeatedly(work string, n int, of string, do func()) {
	s.recordTiming(work, n, of, measureMedian(selectSize(1, 3), func(int) float64 { return measureSeconds(do) }))
}

func (s *sizeBenchmark) newCLICall(args ...string) func() { return func() { s.CLI(args...) } }

func (s *sizeBenchmark) newGetCall(path string) func() {
	return func() { require.NoError(s.t, s.api.call(http.MethodGet, path, "")) }
}

func (s *sizeBenchmark) measureOneInstance() {
	s.Must(http.MethodPut, "/v1/families/talker", fmt.Sprintf(
		`{"workload": {"command": ["sh", "-c", "seq -f '%%079.0f' %d; echo done; exec sleep infinity"]}}`, s.logLines))
	s.RunInstance("edge/talker/one", "{}")
	testserver.WaitUntil(s.t, "the log is written", func() bool { return s.CLI("logs", "edge/talker/one", "--tail", "1") == "done\n" })
	s.measureRepeatedly("REST: the last 100 lines of a log", s.logLines, "lines written", s.newGetCall("/v1/instances/edge/talker/one/logs?tail=100"))
	s.measureRepeatedly("`regent logs --tail 100`", s.logLines, "lines written", s.newCLICall("logs", "edge/talker/one", "--tail", "100"))
	s.measureRepeatedly("`regent logs -o json`, all that is kept", s.logLines, "lines written", s.newCLICall("logs", "edge/talker/one", "-o", "json"))
	s.CLI("delete", "edge/talker/one", "--yes")
}

// measureRollout changes a family under running instances, fifty at a time.
func (s *sizeBenchmark) measureRollout() {
	changed := buildServiceFamily(s.t, 2)
	running := newRegentSupervisor(s.t, s.Controller, "edge", func(int) string { return "{}" })
	running.start(s.t, s.running)
	defer running.clear(s.running)
	s.measureRepeatedly("`regent top`", s.running, "running", s.newCLICall("top"))
	s.measureRepeatedly("A scrape of /metrics", s.running, "running", func() { s.Metrics() })
	s.measureRepeatedly("REST: the dry run of a family change", s.running, "running", func() { s.Must(http.MethodPut, "/v1/families/bench?dry_run=true", changed) })
	s.measureOnce("A family change, until every instance has it", s.running, "running", func() {
		s.Must(http.MethodPut, "/v1/families/bench", changed)
		pollUntilNoError(s.t, func() error {
			f, err := decode[model.Family](s.api, http.MethodGet, "/v1/families/bench", "")
			if err == nil && (f.Status.Rollout.State != model.RolloutDone || f.Status.Rollout.Updated != s.running) {
				err = fmt.Errorf("%+v", f.Status.Rollout)
			}
			return err
		})
	})
}

func buildManifest(family string, i int, text string) string {
	return fmt.Sprintf("kind: Instance\nlocation: edge\nfamily: %s\nname: m%d\nactive: false\noptions: {note: %q}\n", family, i, text)
}

func (s *sizeBenchmark) measureDocuments() {
	withFamily := func(family string) string {
		var all []string
		for i := range s.files {
			all = append(all, buildManifest(family, i, buildPayload(i)))
		}
		all = append(all, `{"kind": "Family", "name": "`+family+`", `+noteFamily[1:]+"\n")
		return s.Cluster.WriteFile(family+".yaml", strings.Join(all, "---\n"))
	}
	file, unknown, n := withFamily("note"), withFamily("unknown"), s.files
	s.measureRepeatedly("`regent validate`", n, "documents", s.newCLICall("validate", "-f", file))
	s.measureOnce("`regent apply`, all new", n, "documents", s.newCLICall("apply", "-f", file))
	s.measureRepeatedly("`regent apply`, nothing changed", n, "documents", s.newCLICall("apply", "-f", file))
	s.measureRepeatedly("`regent diff`", n, "documents", s.newCLICall("diff", "-f", file))
	s.measureRepeatedly("`regent apply --dry-run`, with a new family", n, "documents", s.newCLICall("apply", "--dry-run", "-f", unknown))
}

func (s *sizeBenchmark) measureManifests() {
	n := s.files
	awaitNote := func(i int, text string) {
		pollUntilNoError(s.t, func() error {
			inst, err := decode[model.Instance](s.api, http.MethodGet, fmt.Sprint("/v1/instances/edge/filed/m", i), "")
			if err == nil && string(inst.Options["note"]) != `"`+text+`"` {
				err = errors.New("the edit has not been applied")
			}
			return err
		})
	}
	for i := range n {
		s.Cluster.WriteFile(fmt.Sprintf("arriving/m%d.yaml", i), buildManifest("filed", i, buildPayload(i)))
	}
	s.measureRepeatedly("`regent validate` of a directory", n, "files", s.newCLICall("validate", "-f", "arriving"))
	s.measureOnce("A new manifest directory, until it is applied", n, "files", func() {
		require.NoError(s.t, os.Rename(filepath.Join(s.Cluster.Dir, "arriving"), filepath.Join(s.Cluster.Dir, "manifests", "team")))
		awaitNote(n-1, buildPayload(n-1))
		pollUntilNoError(s.t, func() error {
			page, err := decode[model.List[struct{}]](s.api, http.MethodGet, "/v1/instances?family=filed", "")
			if err == nil && len(page.Items) != n {
				err = fmt.Errorf("%d are applied", len(page.Items))
			}
			return err
		})
	})
	s.recordTiming("One edit in a manifest directory, until it is applied", n, "files", measureMedian(selectSize(1, 5), func(i int) float64 {
		time.Sleep(selectSize(0, time.Second))
		return measureSeconds(func() {
			s.Cluster.WriteFile(fmt.Sprintf("manifests/team/m%d.yaml", i), buildManifest("filed", i, "edited"))
			awaitNote(i, "edited")
		})
	}))
}

// measureWholeStoreReads times what reads the whole store, which the steps before have filled.
func (s *sizeBenchmark) measureWholeStoreReads() {
	n := s.countStored()
	s.measureRepeatedly("The CLI's start-up (`regent --help`)", n, "instances", s.newCLICall("--help"))
	s.Stop()
	s.Start()
	s.AwaitHealthy()
	s.measureOnce("REST: the first list after a restart", n, "instances", s.newGetCall("/v1/instances"))
	s.measureRepeatedly("REST: list", n, "instances", s.newGetCall("/v1/instances"))
	s.measureRepeatedly("A scrape of /metrics", n, "instances", func() { s.Metrics() })
	for _, command := range []string{"list", "list -o json", "list -o yaml", "get edge/note/m1", "history edge/note/m1", "status", "families", "locations", "volumes", "export"} {
		s.measureRepeatedly("`regent "+command+"`", n, "instances", s.newCLICall(strings.Fields(command)...))
	}
	s.measureRepeatedly("`regent list --watch -o json`, until it has listed", n, "instances", s.watchUntilListed)
	s.measureRepeatedly("Completing an instance's name", n, "instances", s.newCLICall("__complete", "get", "edge/"))
	s.measureOnce("`regent backup`", n, "instances", s.newCLICall("backup", filepath.Join(s.Cluster.Dir, "backup")))
}

// measureCommands times each of a sequence once.
func (s *sizeBenchmark) measureCommands(lines ...string) {
	for _, line := range lines {
		s.measureOnce("`regent "+line+"`", s.countStored(), "instances", s.newCLICall(strings.Fields(line)...))
	}
}

// measureLifecycle takes one of the shipped Redis through its life. Each command waits for its effect.
func (s *sizeBenchmark) measureLifecycle() {
	s.measureCommands("create edge/redis/cache", "connect cache", "set cache memory_mb=256", "rollback cache", "secrets rotate cache",
		"restart cache", "stop cache", "start cache", "events cache", "profile cache", "delete cache --purge --yes")
}

func (s *sizeBenchmark) measureAdministration() {
	s.measureCommands("tenants create team", "tenants", "tokens create ci --role viewer --tenant team", "tokens revoke ci --yes",
		"tenants delete team --yes", "settings set log_level=info", "locations pause edge", "locations resume edge", "sources", "orphans", "step-down")
}

func (s *sizeBenchmark) watchUntilListed() {
	cmd := s.Command("list", "--watch", "-o", "json")
	out, err := cmd.StdoutPipe()
	require.NoError(s.t, err)
	require.NoError(s.t, cmd.Start())
	listed := false
	for lines := bufio.NewScanner(out); !listed && lines.Scan(); {
		listed = bytes.HasPrefix(lines.Bytes(), []byte(`{"type":"`+model.WatchSynced))
	}
	require.NoError(s.t, cmd.Process.Kill())
	if err := cmd.Wait(); !listed {
		s.t.Fatalf("the watch ended early: %v", err)
	}
}

// measureRemoval takes the manifests away. The time includes the 3 s for which a directory must be quiet.
func (s *sizeBenchmark) measureRemoval() {
	s.measureOnce("A removed manifest directory, until its instances are gone", s.files, "files", func() {
		require.NoError(s.t, os.Rename(filepath.Join(s.Cluster.Dir, "manifests", "team"), filepath.Join(s.Cluster.Dir, "gone")))
		pollUntilNoError(s.t, func() error {
			page, err := decode[model.List[struct{}]](s.api, http.MethodGet, "/v1/instances?family=filed&limit=1", "")
			if err == nil && len(page.Items) > 0 {
				err = errors.New("some are left")
			}
			return err
		})
	})
}

// countStored is how many instances there are once the documents and the manifests have been applied.
func (s *sizeBenchmark) countStored() int { return 2 * s.files }
