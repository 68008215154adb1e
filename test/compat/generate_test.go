package compat

import (
	"archive/zip"
	"bytes"

	"github.com/stretchr/testify/require"

	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/remote"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/compat/golden"
	"github.com/regent-cp/regent/test/harness"
)

//go:embed testdata/app.yaml
var appFamily string

// TestGenerateFixtures writes the missing fixtures of the release being recorded, with the binary under test.
func TestGenerateFixtures(t *testing.T) {
	release := golden.RecordedRelease()
	if release == "" {
		t.Skipf("%s is not set", golden.RecordVariable)
	}
	for _, backend := range []string{embeddedBackend, consulBackend} {
		if _, err := os.Stat(release.Path("fixtures", backend+".zip")); err == nil {
			continue
		}
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			g := newGenerator(t, backend)
			g.createOrphans()
			g.createTenantsAndTokens()
			g.createManifests()
			g.createInstances()
			g.rotateSecretsKey()
			g.createRollouts()
			g.createUnfinishedOperations()
			g.recordResponses()
			g.writeFixture(release, backend)
		})
	}
}

// generator drives one installation until it has every kind of record. The host edge becomes part of the
// fixture. The host offline is stopped before the end, so the operations in progress there stay unfinished.
type generator struct {
	*harness.Controller
	t             *testing.T
	edge, offline *harness.Host
	expected      fixtureExpectations
}

func newGenerator(t *testing.T, backend string) *generator {
	site := newCluster(t, backend)
	g := &generator{t: t, edge: site.NewHost("edge"), offline: site.NewHost("offline")}
	g.expected = fixtureExpectations{Tokens: map[string]string{}, Pages: map[string][]string{}, Responses: map[string]json.RawMessage{}}
	g.edge.Start()
	g.offline.Start()
	g.Controller = site.NewController("generator")
	g.Config.Extra = "manifests: [manifests, broken, stale]"
	site.WriteFile("manifests/tenant.yaml", "{kind: Tenant, name: from-manifest}")
	site.WriteFile("broken/tenant.yaml", "{kind: Tenant, name: broken, unknown: field}")
	site.WriteFile("stale/tenant.yaml", "{kind: Tenant, name: stale}")
	g.restartWithKeys(1)
	return g
}

func (g *generator) restartWithKeys(keyNumbers ...int) {
	if g.Process != nil {
		g.Stop()
	}
	g.expected.SecretsKeys = ""
	for _, number := range keyNumbers {
		g.expected.SecretsKeys += fmt.Sprintf("public-test-key-for-regent-fixtures-number-%d\n", number)
	}
	g.Cluster.WriteFile("secrets.key", g.expected.SecretsKeys)
	g.Start()
	g.AwaitHealthy()
}

// changeInstance sends a request for the instance ref, and waits until it has settled.
func (g *generator) changeInstance(method, ref, subpath, body string) model.Instance {
	g.t.Helper()
	g.Must(method, "/v1/instances/"+ref+subpath, body)
	return g.AwaitInstance(ref, "has settled", func(i model.Instance) bool { return i.Status.Settled })
}

func (g *generator) deleteInstance(ref string) {
	g.Must(http.MethodDelete, "/v1/instances/"+ref, "")
	g.AwaitGone(ref)
}

// createOrphans restores an older backup, which leaves an orphan, an adopted instance and a held one.
func (g *generator) createOrphans() {
	g.RunInstance("edge/hello/held", "{}")
	backup := g.Must(http.MethodGet, "/v1/backup", "").Body
	g.changeInstance(http.MethodPatch, "edge/hello/held", "", "options: {message: newer than the backup}")
	g.RunInstance("edge/hello/orphan", "{}")
	g.RunInstance("offline/hello/adopted", "{}")
	g.Must(http.MethodPost, "/v1/restore?force=true", backup)
	testserver.WaitUntil(g.t, "both orphans are listed", func() bool {
		return len(harness.Get[model.List[model.Orphan]](g.API, "/v1/orphans").Items) == 2
	})
	g.RunInstance("offline/hello/adopted", "{}")

	token, err := os.ReadFile(filepath.Join(g.Cluster.Dir, "host.token"))
	require.NoError(g.t, err)
	otherCluster, err := remote.New("http://"+g.edge.Addr, string(token), nil)
	require.NoError(g.t, err)
	defer otherCluster.Close()
	foreign := newDeployment(g.t, "minimal")
	foreign.Workload.Replicas = 0
	require.NoError(g.t, otherCluster.Apply(g.t.Context(), driver.FencingToken{Cluster: "other-cluster", Epoch: 1}, foreign))
}

func (g *generator) createTenantsAndTokens() {
	g.Must(http.MethodPut, "/v1/settings", settingsDocument(false))
	g.Must(http.MethodPut, "/v1/families/app", appFamily)
	g.Must(http.MethodPut, "/v1/tenants/search", "{quota: {instances: 5, cpu: 8.5, memory_mb: 4096, disk_mb: 8192}, locations: [edge], families: [app, postgres]}")
	for name, fields := range map[string]string{
		"admin":   "role: admin",
		"editor":  "role: editor, tenant: search, expires: 2200-01-01T00:00:00Z",
		"viewer":  "role: viewer, tenant: search",
		"expired": "role: admin, expires: " + time.Now().Add(10*time.Second).UTC().Format(time.RFC3339),
		"revoked": "role: admin",
	} {
		token := decodeJSON[model.Token](g.t, g.Must(http.MethodPost, "/v1/tokens", fmt.Sprintf("{name: %s, %s}", name, fields)).Body)
		g.expected.Tokens[name] = token.Token
		if name == "revoked" {
			g.Must(http.MethodDelete, "/v1/tokens/"+token.ID, "")
		}
	}
	g.Must(http.MethodPut, "/v1/instances/edge/postgres/inactive?tenant=search", "{active: false, options: {database: shop}}")
}

func settingsDocument(paused bool) string {
	return fmt.Sprintf("{log_level: warn, backoff: {min: 100ms, max: 1s}, concurrency: 4, locations: {edge: {values: {zone: eu-1}}, offline: {paused: %t}}}", paused)
}

// createManifests leaves an instance whose secret from a manifest is overridden through the API.
func (g *generator) createManifests() {
	g.Cluster.WriteFile("manifests/app.yaml", "{kind: Instance, location: edge, family: app, name: managed, secrets: {password: from-the-manifest}}")
	g.AwaitState("edge/app/managed", model.StateRunning)
	g.changeInstance(http.MethodPost, "edge/app/managed", "/secrets/rotate", "")
}

func (g *generator) createInstances() {
	g.RunInstance("edge/app/web", "{active: true, labels: {team: search}, options: {replicas: 2, env: {EXTRA: value}}, secrets: {API_KEY: first-api-key}}")
	g.changeInstance(http.MethodPatch, "edge/app/web", "", "options: {note: second}")
	g.changeInstance(http.MethodPost, "edge/app/web", "/secrets/rotate", "")
	web := g.changeInstance(http.MethodPost, "edge/app/web", "/restart", "")
	if pid := web.Status.Replicas[0].PID; pid > 0 {
		require.NoError(g.t, syscall.Kill(pid, syscall.SIGKILL))
	}
	g.AwaitInstance("edge/app/web", "has restarted after a crash", func(i model.Instance) bool {
		return i.Status.State == model.StateRunning && i.Status.Replicas[0].Restarts == 1
	})

	for _, name := range []string{"reverted", "manual", "stopped", "released"} {
		g.RunInstance("edge/app/"+name, "{}")
		g.expected.Pages["edge/app/"+name] = waitForPages(g.t, g.API, "edge/app/"+name)
	}
	g.changeInstance(http.MethodPatch, "edge/app/reverted", "", "options: {mode: crash}")
	g.changeInstance(http.MethodPatch, "edge/app/manual", "", "{updates: manual}")
	g.changeInstance(http.MethodPatch, "edge/app/manual", "", "options: {note: second}")
	g.changeInstance(http.MethodPost, "edge/app/stopped", "/stop", "")
	g.deleteInstance("edge/app/released")
	g.Must(http.MethodPut, "/v1/instances/edge/app/inactive", "{active: false, ports: {http: 31000}, idle_timeout: 1h}")
	g.Must(http.MethodPatch, "/v1/instances/edge/app/inactive", "{idle_timeout: 2h}")
	for _, ref := range []string{"edge/app/web", "edge/app/managed"} {
		g.expected.Pages[ref] = waitForPages(g.t, g.API, ref)
	}

	// The first replica has the new workload, the second never becomes ready with it, and the third has the old one.
	g.RunInstance("edge/app/updating", "options: {replicas: 3}")
	g.changeInstance(http.MethodPatch, "edge/app/updating", "", "options: {note: second}")
	g.Must(http.MethodPatch, "/v1/instances/edge/app/updating", "options: {mode: first-only}")
	g.AwaitInstance("edge/app/updating", "is partly updated", func(i model.Instance) bool {
		return len(i.Status.Replicas) == 3 && i.Status.Replicas[1].Hash == i.Status.ExpectedHash
	})

	// The replica only sleeps, and the generator responds to its idle probe.
	port := testserver.ReservePort(g.t)
	g.Must(http.MethodPut, "/v1/instances/edge/app/suspended", fmt.Sprintf("{options: {mode: sleep}, ports: {http: %d}, idle_timeout: 1s}", port))
	g.AwaitInstance("edge/app/suspended", "has a process", func(i model.Instance) bool { return len(i.Status.Replicas) > 0 && i.Status.Replicas[0].PID > 0 })
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	require.NoError(g.t, err)
	defer listener.Close()
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"last_used": 1}`) }))
	}()
	g.AwaitState("edge/app/suspended", model.StateSuspended)
}

// rotateSecretsKey leaves two data keys, each wrapped with two keys, and a swept journal.
// Its restart also moves one manifest directory, and replaces another with a copy that is held.
func (g *generator) rotateSecretsKey() {
	g.restartWithKeys(1, 2)
	require.NoError(g.t, os.CopyFS(filepath.Join(g.Cluster.Dir, "moved"), os.DirFS(filepath.Join(g.Cluster.Dir, "manifests"))))
	g.Cluster.WriteFile("other-copy/tenant.yaml", "{kind: Tenant, name: stale, quota: {instances: 1}}")
	g.Config.Extra = "manifests: [moved, broken, other-copy]"
	g.restartWithKeys(2, 3)
}

// putFamilyVariant saves appFamily under name, with each old text replaced by the new one after it.
func (g *generator) putFamilyVariant(name string, oldNew ...string) {
	oldNew = append(oldNew, "name: app", "name: "+name, "max_failures: 1", "max_failures: 0")
	g.Must(http.MethodPut, "/v1/families/"+name, strings.NewReplacer(oldNew...).Replace(appFamily))
}

func (g *generator) waitForRollout(family string, condition func(model.RolloutStatus) bool) {
	g.t.Helper()
	testserver.WaitUntilNoError(g.t, "the rollout of "+family+" has advanced", func() error {
		if rollout := harness.Get[model.Family](g.API, "/v1/families/"+family).Status.Rollout; !condition(rollout) {
			return fmt.Errorf("it is %+v", rollout)
		}
		return nil
	})
}

// createRollouts leaves one rollout halted after a resume, one in progress, and one done that skipped an instance.
func (g *generator) createRollouts() {
	g.putFamilyVariant("halted")
	g.putFamilyVariant("rolling")
	for _, ref := range []string{"offline/halted/one", "offline/halted/two", "edge/rolling/one"} {
		g.RunInstance(ref, "{}")
	}
	g.Must(http.MethodPut, "/v1/instances/edge/halted/unaffected", "{active: false, options: {mode: serve}}")
	g.putFamilyVariant("halted", "default: serve", "default: crash")
	g.waitForRollout("halted", func(r model.RolloutStatus) bool { return r.State == model.RolloutHalted })
	g.Must(http.MethodPost, "/v1/families/halted/resume", "")
	g.waitForRollout("halted", func(r model.RolloutStatus) bool { return r.State == model.RolloutHalted && r.Failed == 2 })
	g.putFamilyVariant("rolling", "default: serve", "default: hang")
	g.waitForRollout("rolling", func(r model.RolloutStatus) bool { return r.Updating == 1 })

	g.putFamilyVariant("done")
	g.RunInstance("offline/done/manual", "{updates: manual}")
	g.putFamilyVariant("done", "default: first}", "default: second}")
	g.waitForRollout("done", func(r model.RolloutStatus) bool { return r.State == model.RolloutDone && r.Skipped == 1 })
}

// createUnfinishedOperations leaves a draining replica, a deletion and a purge in an unreachable location.
func (g *generator) createUnfinishedOperations() {
	g.putFamilyVariant("draining", "{signal: SIGTERM, timeout: 5s}", "{signal: SIGUSR1, timeout: 1h}") // `regent hello` ignores it.
	g.RunInstance("offline/draining/one", "{}")
	g.Must(http.MethodPatch, "/v1/instances/offline/draining/one", "options: {note: second}")
	g.RunInstance("offline/app/deleting", "{}")
	g.RunInstance("offline/app/purging", "{}")
	g.deleteInstance("offline/app/purging")
	testserver.WaitUntil(g.t, "a profile is stored", func() bool {
		return len(harness.Get[model.Profile](g.API, profilePath).Series) > 0
	})

	g.offline.Stop()
	g.AwaitState("offline/app/deleting", model.StateUnknown)
	g.Must(http.MethodDelete, "/v1/instances/offline/app/deleting?purge=true", "")
	for _, volume := range harness.Get[model.List[model.ListedVolume]](g.API, "/v1/volumes").Items {
		if volume.Name == "purging" {
			g.Must(http.MethodDelete, "/v1/volumes/"+volume.ID, "")
		}
	}
	g.Must(http.MethodPut, "/v1/settings", settingsDocument(true))
}

func (g *generator) recordResponses() {
	for _, path := range []string{
		"/v1/instances", "/v1/volumes", "/v1/orphans", "/v1/tenants", "/v1/tokens", "/v1/settings",
		"/v1/families/app", "/v1/families/halted", "/v1/families/rolling",
		"/v1/instances/edge/app/web/history", "/v1/instances/edge/app/web/secrets", "/v1/instances/edge/app/managed/secrets",
		"/v1/instances/offline/halted/one/events",
	} {
		response := golden.Normalize(g.t, json.RawMessage(g.Must(http.MethodGet, path, "").Body))
		golden.VisitObjects(response, func(object map[string]any) {
			for _, key := range []string{"pid", "node", "endpoints", "reason", "pending_reason"} {
				delete(object, key) // It depends on the machine, or is prose.
			}
		})
		data, err := json.Marshal(response)
		require.NoError(g.t, err)
		g.expected.Responses[path] = data
	}
}

// writeFixture stops the installation and archives its files.
func (g *generator) writeFixture(release golden.Release, backend string) {
	t, directory := g.t, g.t.TempDir()
	if backend == embeddedBackend {
		testserver.WriteFile(t, directory, backupFile, g.Must(http.MethodGet, "/v1/backup", "").Body)
	}
	g.Stop()
	g.edge.Stop()
	if backend == embeddedBackend {
		require.NoError(t, os.Rename(filepath.Join(g.DataDir, boltFile), filepath.Join(directory, boltFile)))
	} else {
		pairs, _, err := g.Cluster.Consul.Client.KV().List("regent/", nil)
		require.NoError(t, err)
		keys := map[string][]byte{}
		for _, pair := range pairs {
			keys[pair.Key] = pair.Value
		}
		writeJSONFile(t, filepath.Join(directory, consulKeysFile), keys)
	}
	hostDirectory := filepath.Join(directory, "host")
	require.NoError(t, os.CopyFS(hostDirectory, os.DirFS(g.edge.DataDir)))
	require.NoError(t, os.RemoveAll(filepath.Join(hostDirectory, "bin")))
	removeMachineIdentity(t, hostDirectory)

	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	require.NoError(t, errors.Join(writer.AddFS(os.DirFS(directory)), writer.Close()))
	release.WriteJSON(t, "fixtures/"+backend+".json", g.expected)
	require.NoError(t, os.WriteFile(release.Path("fixtures", backend+".zip"), archive.Bytes(), 0o644))
}

// removeMachineIdentity replaces the boot id and the cgroup paths in a host's data directory.
// With another boot id, no host takes a recorded pid for one of its replicas.
func removeMachineIdentity(t *testing.T, hostDirectory string) {
	for _, pattern := range []string{"host.json", runFilePattern} {
		editJSONFiles(t, hostDirectory, pattern, func(object map[string]any) {
			for key, value := range object {
				if text, _ := value.(string); key == "boot" {
					object[key] = fixtureBootID
				} else if index := strings.LastIndex(text, "/regent-"); index >= 0 && filepath.IsAbs(text) {
					object[key] = "/nonexistent/cgroup/" + key + text[index:]
				}
			}
		})
	}
}

// editJSONFiles calls edit for every object of each file below directory that matches pattern.
func editJSONFiles(t *testing.T, directory, pattern string, edit func(object map[string]any)) {
	names, err := fs.Glob(os.DirFS(directory), pattern)
	require.NoError(t, err)
	for _, name := range names {
		path := filepath.Join(directory, name)
		document := golden.Normalize(t, json.RawMessage(readFile(t, path)))
		golden.VisitObjects(document, edit)
		writeJSONFile(t, path, document)
	}
}

func writeJSONFile(t *testing.T, path string, value any) {
	data, err := json.Marshal(value)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, data, 0o600))
}
