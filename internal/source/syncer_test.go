package source_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/kind"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/source"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

type files = map[string]string

func TestOrderDoesNotMatter(t *testing.T) {
	c := newCluster(t).newController(files{"a.yaml": "kind: Instance\ntenant: red\nlocation: e\nfamily: own\nname: a\n"}).start().startLeading()
	c.waitForStatus(`a.yaml:1: there is no tenant "red"`)
	c.writeFile("later/z.json", `{"kind": "Tenant", "name": "red"}`)
	c.waitForStatus(`there is no family "own"`)
	c.writeFile("later/y.yml", "kind: Family\nname: own\nworkload: {command: [sleep, '${location.values.time}']}\n---\nkind: Settings\nlocations: {edge: {values: {time: long}}}\n")
	c.waitForStatus("Ready:true", "Documents:4")

	c.writeFile("other.yaml", formatInstance("other", "one"))
	c.removePath("a.yaml")
	c.removePath("later")
	c.waitForStatus("family own was removed from", "in use", "tenant red was removed from")
	require.NoError(c, c.term.Write(t.Context(), func(tx *store.Txn) error {
		if inst := record.Instances.Get(tx, "red/edge/own/a"); !inst.Deleting || inst.Purge {
			return fmt.Errorf("the instance is %+v", inst)
		}
		record.Instances.Delete(tx, "red/edge/own/a")
		return nil
	}))
	c.waitUntilReady()
	for _, k := range kind.All() {
		for stored, owner := range k.ListSources(c.store.CachedState()) {
			if record.IsManifestSource(owner) && stored != newRef("other") {
				t.Errorf("%s was not pruned", model.Key{Kind: k.Name(), Ref: stored})
			}
		}
	}
}

func TestAnEditWritesOnlyItsDocumentAndIsAudited(t *testing.T) {
	c := startLeader(t, files{"all.yaml": formatInstance("a", "one") + formatInstance("b", "one")})
	b := c.getInstance("b")
	c.auditEntries.TakeAll()
	require.NoError(c, os.WriteFile(filepath.Join(c.dir, "all.yaml"), []byte(formatInstance("a", "two")+formatInstance("b", "one")), 0o644))
	testserver.WaitUntil(t, "the audit line", func() bool { return c.auditEntries.Len() > 0 })
	require.NoError(c, c.checkMessage("a", "two"))
	want := "map[from:" + c.dir + "/all.yaml operation:put result:update role:admin subject:instance edge/hello/a who:manifest]"
	if got := fmt.Sprint(c.auditEntries.All()[0].ContextMap()); got != want || c.getInstance("b") != b {
		t.Errorf("the audit line is %s, and b is %+v", got, c.getInstance("b"))
	}
}

func TestRejectedWriteIsAuditedOnceAndShownInMetrics(t *testing.T) {
	c := newCluster(t).newController(files{"a.yaml": formatInstance("a", "one, replicas: -1") + formatInstance("b", "one")}).start().startLeading()
	c.waitForStatus("options.replicas")
	c.assertMessageStays("b", "one")
	if n := c.auditEntries.FilterField(zap.String("result", "refused")).Len(); n != 1 {
		t.Errorf("the rejected write was audited %d times", n)
	}
	for name, want := range map[string]string{"ready": "0", "errors": "1", "documents": "2"} {
		text, err := testutil.CollectAndFormat(source.NewCollector(c.store), expfmt.TypeTextPlain, "regent_source_"+name)
		if !strings.Contains(string(text), fmt.Sprintf("{source=%q} %s\n", c.dir, want)) {
			t.Errorf("got %s, %v; want %s", text, err, want)
		}
	}
}

func TestDeletionWaitsForPruneDelay(t *testing.T) {
	c := newCluster(t).newController(files{"a.yaml": formatInstance("a", "one"), "b.yaml": formatInstance("b", "one")})
	c.cfg.PruneDelay = 1500 * time.Millisecond
	c.start().startLeading().waitUntilReady()
	removed := time.Now()
	c.removePath("a.yaml")
	c.waitForMessage("a", "deleted")
	if waited := time.Since(removed); waited < c.cfg.PruneDelay {
		t.Errorf("it was deleted after %s", waited)
	}
}

func TestNothingIsPrunedUnlessEveryFileIsParsed(t *testing.T) {
	for reason, corrupt := range map[string]func(*controller){
		"cannot be read":     func(c *controller) { require.NoError(c, os.Rename(c.dir, c.dir+".away")) },
		"directory is empty": func(c *controller) { c.removePath("a.yaml"); c.removePath("b.yaml") },
		"b.yaml:1":           func(c *controller) { c.writeFile("b.yaml", "kind: Gadget"); c.removePath("a.yaml") },
		"document is empty":  func(c *controller) { c.writeFile("a.yaml", "") },
		"broken link":        func(c *controller) { c.replaceSymlink("team", "nowhere"); c.removePath("a.yaml") },
		"misspelt": func(c *controller) {
			c.writeFile("a.yaml", strings.Replace(formatInstance("a", "one"), "hello", "helo", 1))
		},
	} {
		t.Run(reason, func(t *testing.T) {
			c := startLeader(t, files{"a.yaml": formatInstance("a", "one"), "b.yaml": formatInstance("b", "one")})
			c.stop()
			corrupt(c)
			c.start().startLeading().waitForStatus("Ready:false", reason)
			c.assertMessageStays("a", "one")

			c.removePath("team")
			c.removePath("a.yaml")
			c.writeFile("b.yaml", formatInstance("b", "two"))
			c.waitForMessage("a", "deleted")
			c.waitForMessage("b", "two")
		})
	}
}

func TestBrokenFileKeepsItsDocumentsWhileOthersApply(t *testing.T) {
	c := startLeader(t, files{"a.yaml": formatInstance("a", "one"), "b.yaml": formatInstance("b", "one")})
	c.writeFile("a.yaml", formatInstance("a", "two")+"---\n{")
	c.writeFile("b.yaml", formatInstance("b", "two"))
	c.waitForMessage("b", "two")
	c.assertMessageStays("a", "one")
}

func TestMovingADocumentChangesOnlyItsSource(t *testing.T) {
	c := startLeader(t, files{"a.yaml": formatInstance("a", "one")})
	revision := c.getInstance("a").Revision
	c.writeFile("sub/b.yaml", strings.Replace(formatInstance("a", "two"), "edge", "e", 1))
	c.waitForStatus("defined twice", "/a.yaml:2", "/sub/b.yaml:2")
	c.assertMessageStays("a", "one")

	c.writeFile("sub/b.yaml", formatInstance("a", "one"))
	c.removePath("a.yaml")
	c.waitUntilReady()
	c.assertMessageStays("a", "one")
	if inst := c.getInstance("a"); inst.Revision != revision || inst.Source != c.dir+"/sub/b.yaml" {
		t.Errorf("after the move it is %+v", inst)
	}
}

func TestLinkSwaps(t *testing.T) {
	t.Run("of the directory", func(t *testing.T) {
		c := newCluster(t).newController(files{"1/m/a.yaml": formatInstance("a", "one"), "2/m/a.yaml": formatInstance("a", "two")})
		c.cfg.Directories = []string{c.dir + "/current/m"}
		c.replaceSymlink("current", "1")
		c.start().startLeading().waitForMessage("a", "one")
		c.replaceSymlink("current", "2")
		c.waitForMessage("a", "two")
		c.writeFile("2/m/a.yaml", formatInstance("a", "three"))
		c.waitForMessage("a", "three")
	})
	t.Run("inside it", func(t *testing.T) {
		c := newCluster(t).newController(files{"..1/a.yaml": formatInstance("a", "one"), "..2/a.yaml": formatInstance("a", "two")})
		c.replaceSymlink("..data", "..1")
		c.replaceSymlink("a.yaml", "..data/a.yaml")
		c.start().startLeading().waitForMessage("a", "one")
		c.replaceSymlink("..data", "..2")
		c.waitForMessage("a", "two")
	})
}

func TestSecretFollowsItsFile(t *testing.T) {
	c := startLeader(t, files{
		"a.yaml": "{kind: Instance, location: edge, family: redis, name: a, secrets: {password: {from_file: ../password}}}", "../password": "first-0123456789abc\n",
	})
	c.writeFile("../password", "second-0123456789abc\n")
	testserver.WaitUntil(t, "the new password", func() bool {
		secrets, err := c.reg.Secrets(c.store.CachedState(), admin, model.Ref{Location: "edge", Family: "redis", Name: "a"})
		return err == nil && secrets["password"] == "second-0123456789abc"
	})
}

func TestFileTakesOverOnlyWhenAcceptedWithTakeOver(t *testing.T) {
	c := startLeader(t, files{"b.yaml": formatInstance("b", "one")})
	for _, name := range []string{"a", "unlisted"} {
		_, err := c.reg.PutInstance(t.Context(), admin, &model.Instance{Location: "edge", Family: "hello", Name: name}, registry.Options{})
		require.NoError(c, err)
	}
	c.writeFile("a.yaml", formatInstance("a", "file"))
	c.waitForStatus("the API owns it")
	c.acceptSource(model.Acceptance{})
	c.assertMessageStays("a", "")
	c.acceptSource(model.Acceptance{Source: c.dir, TakeOver: true})
	c.waitForMessage("a", "file")

	c.waitUntilReady()
	c.writeFile("c.yaml", formatInstance("unlisted", "file"))
	c.waitForStatus("the API owns it")
	c.removePath("c.yaml")
	c.assertMessageStays("unlisted", "")
}

func TestAcceptanceCoversAFileThatWasJustWritten(t *testing.T) {
	c := newCluster(t).newController(files{"b.yaml": formatInstance("b", "one")})
	c.cfg.PruneDelay = time.Hour
	c.start().stopWatch()
	c.startLeading().waitUntilReady()
	_, err := c.reg.PutInstance(t.Context(), admin, &model.Instance{Location: "edge", Family: "hello", Name: "a"}, registry.Options{})
	require.NoError(c, err)
	c.writeFile("a.yaml", formatInstance("a", "file"))
	c.acceptSource(model.Acceptance{TakeOver: true})
	c.waitForMessage("a", "file")
}

func TestOlderCopyUndoesNothing(t *testing.T) {
	old := files{"a.yaml": formatInstance("a", "one")}
	first := startLeader(t, old)
	second, third := first.newController(old).start(), first.newController(old).start()
	first.writeFile("a.yaml", formatInstance("a", "two")+formatInstance("b", "two"))
	first.waitForMessage("b", "two")
	first.stop()

	second.startLeading().waitForStatus("Held:true", "may be older", second.dir)
	second.assertMessageStays("b", "two")
	require.NoError(second, second.checkMessage("a", "two"))
	second.writeFile("a.yaml", formatInstance("a", "two")+formatInstance("b", "two"))
	second.waitUntilReady()
	second.writeFile("a.yaml", formatInstance("a", "three")+formatInstance("b", "two"))
	second.waitForMessage("a", "three")
	second.stop()

	third.startLeading().waitForStatus("Held:true", third.dir)
	third.acceptSource(model.Acceptance{})
	third.waitForMessage("a", "one")
	third.waitForMessage("b", "deleted")
}

func TestCopyThatMissedARevertIsHeld(t *testing.T) {
	first := startLeader(t, files{"a.yaml": formatInstance("a", "one")})
	second := first.newController(files{"a.yaml": formatInstance("a", "one")}).start()
	second.waitForDigestCount(1)
	second.writeFile("a.yaml", formatInstance("a", "two"))
	second.waitForDigestCount(2)
	first.writeFile("a.yaml", formatInstance("a", "two"))
	second.waitForDigestCount(1)
	first.writeFile("a.yaml", formatInstance("a", "one"))
	first.waitForMessage("a", "one")
	first.stop()
	second.startLeading().waitForStatus("Held:true")
	second.assertMessageStays("a", "one")
}

func TestDirectoryIsHeldAfterARestoreUntilItIsAccepted(t *testing.T) {
	c := startLeader(t, files{"a.yaml": formatInstance("a", "one")})
	var backup bytes.Buffer
	require.NoError(c, c.store.Backup(t.Context(), &backup))
	c.writeFile("a.yaml", formatInstance("a", "two")+formatInstance("b", "two"))
	c.waitForMessage("b", "two")
	c.waitForDigestCount(1)
	c.stopApply()
	c.term.End()
	require.NoError(c, c.store.Restore(t.Context(), &backup, true))
	c.term = storetest.AcquireTerm(t, c.store, c.lock)

	c.startLeading().waitForStatus("Held:true", "regent sources accept")
	require.NoError(c, errors.Join(c.checkMessage("a", "one"), c.checkMessage("b", "absent")))
	c.acceptSource(model.Acceptance{})
	c.waitForMessage("a", "two")
	c.waitForMessage("b", "two")
}

func TestEditsWhileTheOnlyControllerIsDownAreApplied(t *testing.T) {
	c := startLeader(t, files{"a.yaml": formatInstance("a", "one"), "b.yaml": formatInstance("b", "one")})
	c.stop()
	c.writeFile("a.yaml", formatInstance("a", "two"))
	c.removePath("b.yaml")
	c.start().startLeading().waitForMessage("a", "two")
	c.waitForMessage("b", "deleted")
}

func TestUnconfiguredDirectoryDeletesNothing(t *testing.T) {
	c := newCluster(t).newController(files{"x/a.yaml": formatInstance("a", "one"), "y/b.yaml": formatInstance("b", "one")})
	c.cfg.Directories = []string{c.dir + "/x", c.dir + "/y"}
	c.start().startLeading().waitForMessage("a", "one")
	c.waitForMessage("b", "one")
	c.stop()
	c.cfg.Directories = c.cfg.Directories[1:]
	c.start().startLeading().waitForStatus("not in the leader's config")
	c.assertMessageStays("a", "one")

	c.acceptSource(model.Acceptance{Source: c.dir + "/x"})
	testserver.WaitUntil(t, "the directory's record to be deleted", func() bool { return len(registry.ListSources(c.store.CachedState())) == 1 })
	if a, b := c.getInstance("a"), c.getInstance("b"); a.Source != model.SourceAPI || a.Deleting || b.Source != c.dir+"/y/b.yaml" {
		t.Errorf("a is %+v, and b %+v", a, b)
	}
}

// BenchmarkOneEditIn5000Files times an edit until it is in the store.
func BenchmarkOneEditIn5000Files(b *testing.B) {
	all := files{}
	for i := range 5000 {
		all[fmt.Sprintf("team-%d/n%d.yaml", i%50, i)] = formatInstance(fmt.Sprint("n", i), "one")
	}
	c := startLeader(b, all)
	for i := 0; b.Loop(); i++ {
		message := fmt.Sprint("edit-", i)
		c.writeFile("team-7/n7.yaml", formatInstance("n7", message))
		for state := c.store.CachedState(); c.getMessage("n7") != message; {
			var err error
			state, _, err = c.store.WaitForChange(b.Context(), state)
			require.NoError(c, err)
		}
	}
}
