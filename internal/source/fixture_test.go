package source_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/source"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

const (
	pruneDelay = 100 * time.Millisecond
	// observationPeriod is long enough for an incorrect deletion to occur.
	observationPeriod = time.Second
)

var admin = auth.Principal{Name: "root", Role: model.RoleAdmin}

func formatInstance(name, message string) string {
	return fmt.Sprintf("---\nkind: Instance\nlocation: edge\nfamily: hello\nname: %s\noptions: {message: %s}\n", name, message)
}

func newRef(name string) model.Ref {
	return model.Ref{Tenant: model.DefaultTenant, Location: "edge", Family: "hello", Name: name}
}

type acceptingDriver struct{}

func (acceptingDriver) ValidateWorkload(_, _ *model.Workload) error { return nil }

// cluster is a store that several controllers lead in turn.
type cluster struct {
	testing.TB
	store        *store.Store
	lock         store.Lock
	term         *store.Term
	reg          *registry.Registry
	auditLog     *zap.Logger
	auditEntries *observer.ObservedLogs
}

func newCluster(t testing.TB) *cluster {
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
	keys, err := secret.NewKeyring(strings.Repeat("k", 32))
	require.NoError(t, err)
	st, lock := storetest.Open(t, registry.Seed(keys))
	core, auditEntries := observer.New(zap.InfoLevel)
	s := &cluster{TB: t, store: st, lock: lock, term: storetest.AcquireTerm(t, st, lock), auditLog: zap.New(core), auditEntries: auditEntries}
	s.reg = registry.New(registry.Config{Store: st, Keys: keys})
	s.reg.SetLocations([]registry.Location{{Name: "edge", Aliases: []string{"e"}, Engine: model.EngineHost, Driver: acceptingDriver{}}})
	return s
}

// runInBackground runs fn until the test ends, or until stop is called.
func (s *cluster) runInBackground(fn func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(s.Context())
	var wg sync.WaitGroup
	wg.Go(func() { fn(ctx) })
	stop = func() { cancel(); wg.Wait() }
	s.Cleanup(stop)
	return stop
}

// controller has its own copy of the manifest directory.
type controller struct {
	*cluster
	home, dir string
	cfg       source.Config
	syncer    *source.Syncer
	stopWatch func()
	stopApply func()
}

func (s *cluster) newController(files map[string]string) *controller {
	c := &controller{cluster: s, home: s.TempDir()}
	c.dir = filepath.Join(c.home, "manifests")
	c.cfg = source.Config{
		Store: s.store, Registry: s.reg, Directories: []string{c.dir}, DataDir: filepath.Join(c.home, "data"),
		PruneDelay: pruneDelay, Log: zap.NewNop(), Audit: s.auditLog,
	}
	for name, content := range files {
		c.writeFile(name, content)
	}
	return c
}

func (c *controller) start() *controller {
	c.syncer = source.New(c.cfg)
	c.stopWatch = c.runInBackground(c.syncer.Watch)
	return c
}

func (c *controller) startLeading() *controller {
	c.stopApply = c.runInBackground(func(ctx context.Context) { c.syncer.Apply(ctx, c.term) })
	return c
}

func (c *controller) stop() {
	c.stopApply()
	c.stopWatch()
}

// startLeader starts a single controller, and waits until it has applied the files.
func startLeader(t testing.TB, files map[string]string) *controller {
	c := newCluster(t).newController(files).start().startLeading()
	c.waitUntilReady()
	return c
}

// writeFile replaces a file atomically, so that no scan sees partial content.
func (c *controller) writeFile(name, content string) {
	c.Helper()
	path, temporary := filepath.Join(c.dir, name), filepath.Join(c.home, "temporary")
	require.NoError(c, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(c, os.WriteFile(temporary, []byte(content), 0o644))
	require.NoError(c, os.Rename(temporary, path))
}

func (c *controller) removePath(name string) {
	require.NoError(c, os.RemoveAll(filepath.Join(c.dir, name)))
}

// replaceSymlink atomically points a path below the directory at target, as git-sync and the kubelet do.
func (c *controller) replaceSymlink(name, target string) {
	temporary := filepath.Join(c.home, "temporary")
	require.NoError(c, os.Symlink(target, temporary))
	require.NoError(c, os.Rename(temporary, filepath.Join(c.dir, name)))
}

// waitForDigestCount waits until the directory's digest history has count entries.
func (c *controller) waitForDigestCount(count int) {
	testserver.WaitUntil(c, "the digest history", func() bool {
		var seen struct{ Digests map[string][]string }
		data, _ := os.ReadFile(filepath.Join(c.cfg.DataDir, "manifests-seen.json"))
		return json.Unmarshal(data, &seen) == nil && len(seen.Digests[c.dir]) == count
	})
}

func (s *cluster) getInstance(name string) *record.Instance {
	return record.Instances.Get(s.store.CachedState(), newRef(name).Key())
}

// getMessage returns an instance's message option, or else "absent" or "deleted".
func (s *cluster) getMessage(name string) string {
	switch inst := s.getInstance(name); {
	case inst == nil:
		return "absent"
	case inst.Deleting:
		return "deleted"
	default:
		return strings.Trim(string(inst.Spec.Options["message"]), `"`)
	}
}

func (s *cluster) checkMessage(name, message string) error {
	if got := s.getMessage(name); got != message {
		return fmt.Errorf("%s is %q, not %q; the sources are %+v", name, got, message, registry.ListSources(s.store.CachedState()))
	}
	return nil
}

func (s *cluster) waitForMessage(name, message string) {
	s.Helper()
	testserver.WaitUntilNoError(s, "the instance", func() error { return s.checkMessage(name, message) })
}

func (s *cluster) assertMessageStays(name, message string) {
	s.Helper()
	time.Sleep(observationPeriod)
	require.NoError(s, s.checkMessage(name, message))
}

// waitForStatus waits until the sources, formatted with %+v, contain every part.
func (s *cluster) waitForStatus(parts ...string) {
	s.Helper()
	testserver.WaitUntilNoError(s, "the status", func() error {
		status := fmt.Sprintf("%+v", registry.ListSources(s.store.CachedState()))
		for _, part := range parts {
			if !strings.Contains(status, part) {
				return fmt.Errorf("no %q in %s", part, status)
			}
		}
		return nil
	})
}

func (s *cluster) waitUntilReady() {
	s.Helper()
	s.waitForStatus("Ready:true")
}

func (s *cluster) acceptSource(a model.Acceptance) {
	_, err := s.reg.AcceptSource(s.Context(), admin, a, registry.Options{})
	require.NoError(s, err)
}
