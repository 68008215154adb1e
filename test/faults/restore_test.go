package faults

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

func TestOlderSnapshotIsRestored(t *testing.T) {
	t.Parallel()
	r := startFixture(t, fixtureConfig{controllers: 3, hosts: []string{"a"}})
	c := r.Controllers[0]
	const changed, created = "a/sleeper/changed", "a/sleeper/created"
	running := map[string]replica{steady[0]: r.runSleeper(c, steady[0], 1)}
	r.runSleeper(c, changed, 1)
	revoked := strings.TrimSpace(c.CLI("tokens", "create", "revoked", "--role", "viewer"))
	harness.NewAPI(t, c.URL, revoked).Must(http.MethodGet, "/v1/whoami", "")
	saved, _, err := r.Consul.Client.Snapshot().Save(nil)
	require.NoError(t, err)
	snapshot, err := io.ReadAll(saved)
	require.NoError(t, err)
	require.NoError(t, saved.Close())

	c.CLI("tokens", "revoke", "revoked", "--yes")
	// The host comes to know epochs that the snapshot does not.
	for range 3 {
		c.CLI("step-down")
	}
	running[changed], running[created] = r.runSleeper(c, changed, 2), r.runSleeper(c, created, 1)
	before := getStatus(c)
	require.NoError(t, r.Consul.Client.Snapshot().Restore(nil, bytes.NewReader(snapshot)))

	for _, c := range r.Controllers {
		testserver.WaitUntil(t, c.Config.Name+" reloads unasked", func() bool {
			return c.Do(http.MethodGet, formatInstancePath(created)+"?stale=true", "").Status == http.StatusNotFound
		})
		if answer := harness.NewAPI(t, c.URL, revoked).Do(http.MethodGet, "/v1/whoami", ""); answer.Status != http.StatusUnauthorized {
			t.Errorf("%s answers %d to a token that was revoked after the snapshot", c.Config.Name, answer.Status)
		}
	}
	wantHeld := func() {
		c.AwaitInstance(changed, "is held", func(i model.Instance) bool { return i.Status.Pending == model.PendingHeld })
		testserver.WaitUntil(t, "the orphan is listed", func() bool {
			orphans := harness.Get[model.List[model.Orphan]](c.API, "/v1/orphans").Items
			return len(orphans) == 1 && orphans[0].Name == "created"
		})
		if after := getStatus(c); after.Revision <= before.Revision || after.Epoch <= before.Epoch {
			t.Errorf("revision %d and epoch %d were followed by %d and %d", before.Revision, before.Epoch, after.Revision, after.Epoch)
		}
		for ref, want := range running {
			r.expectNotRestarted(ref, want)
		}
	}
	r.WaitForLeader().AwaitHealthy()
	wantHeld()

	// Again, but now only the host remembers what came after the snapshot.
	for _, c := range r.Controllers {
		c.Stop()
	}
	require.NoError(t, r.Consul.Client.Snapshot().Restore(nil, bytes.NewReader(snapshot)))
	c.Start()
	c.AwaitHealthy()
	before.Revision = 0
	wantHeld()
	r.runSleeper(c, changed, 3)
}

// secretInstancePath has a secret, which a backup must carry and not show.
const secretInstancePath = "/sleeper/guarded"

// runInstanceAndBackUp runs an instance in a location, and backs the store up.
func (r *fixture) runInstanceAndBackUp(c *harness.Controller, location string) (check func(*harness.Controller)) {
	t := r.t
	ref, secrets := location+secretInstancePath, formatInstancePath(location+secretInstancePath)+"/secrets"
	c.Must(http.MethodPut, "/v1/families/sleeper", sleeperFamily+"  env: {PASSWORD: '${secrets.password}'}\nsecrets: {password: {generate: true}}\n")
	r.runSleeper(c, ref, 1)
	want, id := r.runSleeper(c, ref, 2), c.Instance(ref).ID
	password, history := harness.Get[map[string]string](c.API, secrets)["password"], c.Must(http.MethodGet, formatInstancePath(ref)+"/history", "").Body
	cluster := getStatus(c).ID
	c.CLI("backup", "store.backup")

	file, err := os.Open(filepath.Join(r.Dir, "store.backup"))
	require.NoError(t, err)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	require.NoError(t, err)
	if text, err := io.ReadAll(unzipped); err != nil || bytes.Contains(text, []byte(password)) {
		t.Fatalf("the backup shows the secret, or cannot be read: %v", err)
	}

	return func(c *harness.Controller) {
		t.Helper()
		r.awaitManaged(c, location)
		inst := c.AwaitState(ref, model.StateRunning)
		if s := getStatus(c); inst.ID != id || inst.Status.Pending != "" || s.ID != cluster || s.Orphans != 0 {
			t.Errorf("instance %s of cluster %s came back as %s, %+v, in %+v", id, cluster, inst.ID, inst.Status, s)
		}
		if harness.Get[map[string]string](c.API, secrets)["password"] != password || c.Must(http.MethodGet, formatInstancePath(ref)+"/history", "").Body != history {
			t.Error("the secret or the history did not come back")
		}
		r.expectNotRestarted(ref, want)
		r.runSleeper(c, ref, 3)
	}
}

func TestWipedPrefixIsRestoredFromABackup(t *testing.T) {
	t.Parallel()
	r := startFixture(t, fixtureConfig{controllers: 2, hosts: []string{"a"}, lease: longLease, direct: true})
	c := r.Controllers[0]
	check := r.runInstanceAndBackUp(c, "a")
	_, err := r.Consul.Client.KV().DeleteTree("regent/", nil)
	require.NoError(t, err)

	for _, c := range r.Controllers {
		testserver.WaitUntil(t, c.Config.Name+" says what happened, and does not lead", func() bool {
			vanished := func(problem string) bool { return strings.Contains(problem, "cluster id has vanished") }
			return slices.ContainsFunc(getStatus(c).Problems, vanished) && c.Probe("/is_leader") != nil
		})
	}
	if head, _, err := r.Consul.Client.KV().Get("regent/head", nil); head != nil || err != nil {
		t.Fatalf("the store was initialised again: %v", err)
	}
	c.CLI("restore", "store.backup")
	check(r.Controllers[1])
	if again := harness.Run(t, c.Command("restore", "store.backup")); again.ExitCode == 0 || !strings.Contains(again.Stderr, "in use") {
		t.Errorf("a restore over a store in use gave %+v", again)
	}
}

func TestWipeAndRestartAreRestoredFromABackup(t *testing.T) {
	t.Parallel()
	r := startFixture(t, fixtureConfig{controllers: 1, hosts: []string{"a"}, lease: longLease, direct: true})
	c := r.Controllers[0]
	check := r.runInstanceAndBackUp(c, "a")
	c.RunInstance("a/hello/discovered", "{}")
	nodeName := "regent-" + getStatus(c).ID
	hasNode := func() bool {
		node, _, err := r.Consul.Client.Catalog().Node(nodeName, nil)
		return err == nil && node != nil && node.Node.Meta["regent-prefix"] == "regent/" && len(node.Services) > 0
	}
	testserver.WaitUntil(t, "the cluster has a node in the catalog", hasNode)
	// Release 0.1.0 registered the node without the prefix.
	_, err := r.Consul.Client.Catalog().Register(&api.CatalogRegistration{Node: nodeName, Address: "regent.invalid"}, nil)
	require.NoError(t, err)
	c.CLI("step-down")
	testserver.WaitUntil(t, "the next term has added the prefix", hasNode)
	c.Must(http.MethodDelete, formatInstancePath("a/hello/discovered"), "")
	c.AwaitGone("a/hello/discovered")
	_, err = r.Consul.Client.KV().DeleteTree("regent/", nil)
	require.NoError(t, err)
	testserver.WaitUntil(t, "the running controller has registered again", func() bool { return len(getStatus(c).Controllers) == 1 })

	added := r.NewController("added")
	added.Launch()
	added.AwaitOutput("controller " + c.Config.Name + " has loaded cluster")
	added.Stop()
	c.Stop()
	_, err = r.Consul.Client.KV().DeleteTree("regent/", nil)
	require.NoError(t, err)
	added.Launch()
	added.AwaitOutput("in Consul's catalog")
	c.Launch()
	c.AwaitOutput("cluster-id shows that it held cluster")

	// A cluster on another prefix is not affected.
	other := r.NewController("other")
	other.Config.Consul["prefix"] = "other"
	other.Start()
	other.Stop()

	c.CLI("restore", "store.backup")
	check(c)
}

func TestBackupMovesTheEmbeddedStoreToConsul(t *testing.T) {
	t.Parallel()
	r := newFixture(t, nil)
	embedded := r.NewController("solo")
	embedded.Start()
	embedded.AwaitHealthy()
	check := r.runInstanceAndBackUp(embedded, "local")
	embedded.Stop()

	r.Consul = testserver.StartConsul(t, testserver.ConsulOptions{})
	host := r.NewHost("local")
	host.DataDir = filepath.Join(embedded.DataDir, "hosts", "local")
	host.Start()
	c := r.NewController("ctl-1")
	c.Start()
	c.AwaitHealthy()
	c.CLI("restore", "store.backup")
	check(c)
}
