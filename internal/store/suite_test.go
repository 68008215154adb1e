package store_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/bolt"
	"github.com/regent-cp/regent/internal/store/consul"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

func TestMain(m *testing.M) {
	// Idle connections of the test server's own client.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"), goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"))
}

// suite lists what a store must do on every back end.
var suite = map[string]func(*testing.T, *fixture){
	"MatchesAModel":                         testMatchesAModel,
	"SeedsOnce":                             testSeedsOnce,
	"WritesAreSerializable":                 testWritesAreSerializable,
	"LaggingControllerReadsAreLinearizable": testLaggingController,
	"FailedWriteIsIsolatedFromItsBatch":     testFailedWriteIsIsolated,
	"Limits":                                testLimits,
	"AbandonedWriteNeverRuns":               testAbandonedWrite,
	"FullQueueShedsUsersWrites":             testFullQueue,
	"CommitWithLostResponseAppliesOnce":     testLostCommitResponse,
	"OutageFailsFastAndRecovers":            testOutage,
	"ReloadOutlastsTheJournal":              testReloadOutlastsTheJournal,
	"FullCompactionLeavesNoReplacedValue":   testFullCompaction,
	"FullCompactionCoversItsOwnBatch":       testFullCompactionCoversItsOwnBatch,
	"OwnFullCompactionCausesNoReload":       testOwnFullCompaction,
	"RepeatedCommitNeverRunsAgain":          testRepeatedCommit,
	"LoadSurvivesAnOlderSnapshot":           testLoadSurvivesASnapshot,
	"ForkedJournalIsReloaded":               testForkedJournal,
	"BackupMixesNoHistories":                testBackupMixesNoHistories,
	"LoadSurvivesTruncation":                testLoadSurvivesTruncation,
	"LargestCommitsFitDuringCompaction":     testLargestCompaction,
	"BackupIsConsistent":                    testBackupIsConsistent,
	"SlowControllerIsNotStarved":            testSlowControllerIsNotStarved,
	"ExpiredTicketDelaysOneCommit":          testExpiredTicket,
	"EndedTermCannotWrite":                  testEndedTermCannotWrite,
	"FailedFenceDoesNotFailUserWrites":      testFailedFence,
	"EpochOnlyGrows":                        testEpochOnlyGrows,
	"NewerFormatIsRefused":                  testNewerFormat,
	"PartialStoreIsRefused":                 testPartialStore,
	"DamagedRecordIsNotTakenForMissing":     testDamagedRecord,
	"DamagedArchiveFailsABackup":            testDamagedArchive,
	"RunningControllerSavesALostJournal":    testDamagedJournalIsSaved,
	"UnreadableValueIsNotStored":            testUnreadableValue,
	"WipedStoreIsNotInitialised":            testWipedStore,
	"RestoreMovesAnEmbeddedStore":           testRestoreMoves,
	"RestoreRefusesAStoreInUse":             testRestoreRefuses,
	"InterruptedRestoreChangesNothing":      testInterruptedRestore,
	"DamagedBackupChangesNothing":           testDamagedBackup,
	"SupersededRestoreChangesNothing":       testSupersededRestore,
	"StoreOfTheFirstFormatOpens":            testFirstFormatOpens,
	"UnsharedStoreIsUpgradedAtOnce":         testUnsharedStoreIsUpgraded,
	"RestoreChoosesASafeFormat":             testRestoreChoosesFormat,
	"LeftoverKeysPreventInitialisation":     testLeftoverKeys,
	"RollbackIsMergedBeforeItIsServed":      testRollbackIsMerged,
	"RestoreMergesAConcurrentCommit":        testRestoreMergesConcurrentCommit,
	"ChangedKeysIncludeTheSameBatch":        testChangedInTxn,
}

func TestEmbedded(t *testing.T) {
	t.Parallel()
	runSuite(t, newEmbeddedFixture)
}

func TestConsul(t *testing.T) {
	t.Parallel()
	runSuite(t, newConsulFixtureFactory(t))
}

func runSuite(t *testing.T, newSite func(testing.TB) *fixture) {
	for name, test := range suite {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newSite(t))
		})
	}
}

const (
	notes    store.Table[string]         = "notes/"
	counters store.Table[int]            = "counters/"
	events   store.UncachedTable[string] = "diary/"
)

// fixture is an empty back end, on which any number of controllers can run.
type fixture struct {
	t          testing.TB
	backend    store.Backend
	lock       store.Lock
	seed       func(*store.Txn) error
	merge      store.MergeFunc
	firstStart store.FirstStart
	cluster    func(context.Context) (*model.Cluster, error)
}

func newEmbeddedFixture(t testing.TB) *fixture {
	b := storetest.Embedded(t)
	return &fixture{t: t, backend: b, lock: bolt.NewLock(b, model.Controller{Name: "test"})}
}

func newConsulFixtureFactory(t testing.TB) func(testing.TB) *fixture {
	server := testserver.StartConsul(t, testserver.ConsulOptions{})
	var sites atomic.Int32
	return func(t testing.TB) *fixture {
		b, err := consul.New(consul.Config{Address: server.URL, Prefix: fmt.Sprint("site/", sites.Add(1)), Lease: model.Duration(time.Minute)})
		require.NoError(t, err)
		lock := consul.NewLock(b, model.Controller{Name: "test"}, zap.NewNop(), nil)
		ctx, stop := context.WithCancel(context.Background())
		var running sync.WaitGroup
		run := sync.OnceFunc(func() { running.Go(func() { lock.Run(ctx) }) })
		t.Cleanup(func() {
			stop()
			running.Wait()
			require.NoError(t, b.Close())
		})
		return &fixture{t: t, backend: b, lock: renewingLock{lock, run}}
	}
}

// renewingLock runs a lock from its first use, or Consul would end its session after 20 s.
// Until then it has written nothing, which some tests rely on.
type renewingLock struct {
	store.Lock
	run func()
}

func (r renewingLock) Acquire(ctx context.Context) (store.Lease, error) {
	r.run()
	return r.Lock.Acquire(ctx)
}

// controller is a running store whose calls to the back end a test can intercept.
type controller struct {
	*store.Store
	store.Backend
	t       testing.TB
	metrics *prometheus.Registry
	// watchDisabled blocks Wait, so that the cache is updated only by reads and writes.
	watchDisabled atomic.Bool
	hook          atomic.Pointer[hook]
}

// hook intercepts a call, which next executes. A Get or Wait is passed as one List.
type hook func(ctx context.Context, ops []store.Op, next func() ([]store.Pair, error)) ([]store.Pair, error)

func (s *fixture) start() *controller {
	c := s.launch()
	c.readState()
	return c
}

// startWithoutWatch starts a controller with watchDisabled set, so that it has no background read in progress.
func (s *fixture) startWithoutWatch() *controller {
	c := new(controller)
	c.watchDisabled.Store(true)
	s.run(c).readState()
	return c
}

func (s *fixture) launch(hooks ...hook) *controller {
	c := new(controller)
	for _, h := range hooks {
		c.intercept(h)
	}
	return s.run(c)
}

func (s *fixture) run(c *controller) *controller {
	c.Backend, c.t, c.metrics = s.backend, s.t, prometheus.NewRegistry()
	c.Store = storetest.Run(s.t, store.Config{
		Backend: c, Seed: s.seed, Cluster: s.cluster, Merge: s.merge, FirstStart: s.firstStart,
		Tables: []store.AnyTable{notes, counters}, Metrics: c.metrics,
	})
	return c
}

func (s *fixture) do(ops ...store.Op) []store.Pair {
	s.t.Helper()
	pairs, err := s.backend.Do(s.t.Context(), ops...)
	require.NoError(s.t, err)
	return pairs
}

func (s *fixture) list(prefix string) []store.Pair {
	return s.do(store.Op{Verb: store.List, Key: prefix})
}

func (c *controller) intercept(h hook) { c.hook.Store(&h) }

func (c *controller) callThroughHook(ctx context.Context, ops []store.Op, next func() ([]store.Pair, error)) ([]store.Pair, error) {
	if h := c.hook.Load(); h != nil && *h != nil {
		return (*h)(ctx, ops, next)
	}
	return next()
}

func (c *controller) Do(ctx context.Context, ops ...store.Op) ([]store.Pair, error) {
	return c.callThroughHook(ctx, ops, func() ([]store.Pair, error) { return c.Backend.Do(ctx, ops...) })
}

func (c *controller) Get(ctx context.Context, key string) (pair store.Pair, err error) {
	_, err = c.callThroughHook(ctx, []store.Op{{Key: key}}, func() (_ []store.Pair, err error) {
		pair, err = c.Backend.Get(ctx, key)
		return nil, err
	})
	return pair, err
}

func (c *controller) Wait(ctx context.Context, key string, version uint64) (pair store.Pair, err error) {
	_, err = c.callThroughHook(ctx, []store.Op{{Key: key}}, func() (_ []store.Pair, err error) {
		pair, err = c.Backend.Wait(ctx, key, version)
		return nil, err
	})
	for c.watchDisabled.Load() && c.t.Context().Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
	return pair, err
}

func isCommit(ops []store.Op) bool { return ops[0].Verb == store.Swap && ops[0].Key == "head" }

// blockNextCommit stops the next commit before it is sent. held returns once it has arrived.
func (c *controller) blockNextCommit() (held, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	var once sync.Once
	c.intercept(func(ctx context.Context, ops []store.Op, next func() ([]store.Pair, error)) ([]store.Pair, error) {
		if !isCommit(ops) {
			return next()
		}
		once.Do(func() {
			close(arrived)
			select {
			case <-released:
			case <-c.t.Context().Done():
			}
		})
		// The time blocked must not count toward the call's timeout.
		return c.Backend.Do(context.WithoutCancel(ctx), ops...)
	})
	return func() { <-arrived }, func() { close(released) }
}

// readState waits until a read succeeds.
func (c *controller) readState() (state *store.State) {
	c.t.Helper()
	testserver.WaitUntilNoError(c.t, "the store can be read", func() (err error) {
		state, err = c.ReadLinearizable(c.t.Context())
		return err
	})
	return state
}

func (c *controller) put(key, value string) {
	c.t.Helper()
	require.NoError(c.t, c.Write(c.t.Context(), putNote(key, value)))
}

// writeAsync starts a write, and returns its result later.
func (c *controller) writeAsync(fn func(*store.Txn) error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- c.Write(c.t.Context(), fn) }()
	return done
}

func (c *controller) getMetric(name string) float64 {
	families, err := c.metrics.Gather()
	require.NoError(c.t, err)
	for _, f := range families {
		if f.GetName() == name {
			return f.GetMetric()[0].GetCounter().GetValue() + f.GetMetric()[0].GetGauge().GetValue()
		}
	}
	c.t.Fatalf("no metric %s", name)
	return 0
}

func (c *controller) waitForQueueLength(n int) {
	c.t.Helper()
	testserver.WaitUntil(c.t, "the writes are queued", func() bool { return c.getMetric("regent_store_queued_writes") == float64(n) })
}

func putNote(key, value string) func(*store.Txn) error {
	return func(tx *store.Txn) error {
		notes.Put(tx, key, &value)
		return nil
	}
}

func incrementCounter(tx *store.Txn) error {
	counters.Put(tx, "n", new(getCounter(tx)+1))
	return nil
}

func getCounter(v store.View) int {
	if n := counters.Get(v, "n"); n != nil {
		return *n
	}
	return 0
}

func listNotes(v store.View) map[string]string {
	all := map[string]string{}
	for key, value := range notes.Scan(v, "") {
		all[key] = *value
	}
	return all
}

func expectNotes(t testing.TB, v store.View, want map[string]string) {
	t.Helper()
	if got := listNotes(v); !maps.Equal(got, want) {
		t.Fatalf("notes are %.200v, want %.200v", got, want)
	}
}

func expectCode(t testing.TB, err error, code model.Code) {
	t.Helper()
	if model.CodeOf(err) != code {
		t.Fatalf("got %v, want an error with code %q", err, code)
	}
}

func expectError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}
