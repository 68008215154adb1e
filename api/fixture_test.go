package api_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"
	"go.uber.org/zap/zaptest/observer"

	"github.com/samber/lo"

	"github.com/regent-cp/regent/api"
	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/model"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	adminToken = "the-admin-token-of-these-tests"
	cachePath  = "/v1/instances/edge/redis/cache"
)

var cacheRef = model.Ref{Tenant: model.DefaultTenant, Location: "edge", Family: "redis", Name: "cache"}

// fixture is the API on a real store and registry. No agent runs, so a test
// writes statuses itself, and decides when a change settles.
type fixture struct {
	testing.TB
	url     string
	server  *api.Server
	store   *store.Store
	lock    store.Lock
	term    *store.Term
	admin   *client.Client
	audit   *observer.ObservedLogs
	metrics *prometheus.Registry
	// openLogs returns the replicas' log output.
	openLogs func(context.Context, driver.LogQuery) (io.ReadCloser, error)
	// stop ends the server's Run.
	stop func()
}

type acceptingValidator struct{}

func (acceptingValidator) ValidateWorkload(_, _ *model.Workload) error { return nil }

// fakeMetering returns rows for the requested tenant, or for "team-a" if the request covers all tenants.
type fakeMetering struct{}

func getTenantOrDefault(tenant string) string {
	if tenant == "" {
		return "team-a"
	}
	return tenant
}

func (fakeMetering) Nodes(_ context.Context, location string) ([]model.Node, time.Time) {
	return []model.Node{{Name: location + "-1"}}, time.Now()
}

func (fakeMetering) Live(_ context.Context, tenant string) ([]model.LiveUsage, error) {
	return []model.LiveUsage{{Tenant: getTenantOrDefault(tenant)}}, nil
}

func (fakeMetering) Usage(_ context.Context, q model.UsageQuery) ([]model.UsageRow, error) {
	return []model.UsageRow{{Tenant: getTenantOrDefault(q.Tenant), Day: q.From, Instance: strings.Join(q.GroupBy, "+")}}, nil
}

func (fakeMetering) Profile(_ context.Context, ref model.Ref) (*model.Profile, error) {
	return &model.Profile{Reason: ref.Key(), Series: []model.ProfilePoint{}}, nil
}

func startServer(t testing.TB, options ...func(*api.Config)) *fixture {
	t.Helper()
	keys := lo.Must(secret.NewKeyring(strings.Repeat("k", 32)))
	s, lock := storetest.Open(t, registry.Seed(keys))
	reg := registry.New(registry.Config{Store: s, Keys: keys})
	reg.SetLocations([]registry.Location{
		{Name: "edge", Aliases: []string{"e"}, Engine: model.EngineHost, Driver: acceptingValidator{}, TrustTenants: true},
		{Name: "core", Engine: model.EngineHost, Driver: acceptingValidator{}, TrustTenants: true},
	})
	audit, entries := observer.New(zap.InfoLevel)
	f := &fixture{TB: t, store: s, lock: lock, term: storetest.AcquireTerm(t, s, lock), audit: entries, metrics: prometheus.NewRegistry()}
	f.openLogs = func(context.Context, driver.LogQuery) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader("a line\n")), nil
	}
	cfg := api.Config{
		Store: s, Lock: lock, Registry: reg, Keys: keys, Metering: fakeMetering{}, AdminToken: adminToken,
		Logs: func(ctx context.Context, _ string, q driver.LogQuery) (io.ReadCloser, error) {
			return f.openLogs(ctx, q)
		},
		Name: "test", Version: "1.2.3", Log: zaptest.NewLogger(t), Audit: zap.New(audit), Metrics: f.metrics,
	}
	for _, option := range options {
		option(&cfg)
	}
	f.server = api.New(cfg)
	listener := httptest.NewServer(f.server)
	t.Cleanup(listener.Close)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := f.server.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	f.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(f.stop)
	f.url = listener.URL
	f.admin = f.newClient(adminToken)
	return f
}

func withTrustedProxies(prefix string) func(*api.Config) {
	return func(cfg *api.Config) { cfg.TrustedProxies = []netip.Prefix{netip.MustParsePrefix(prefix)} }
}

func (f *fixture) newClient(token string) *client.Client {
	c := lo.Must(client.New(client.Config{Addresses: []string{f.url}, Token: token, ResponseTimeout: time.Minute}))
	f.Cleanup(c.Close)
	return c
}

// sendRequest sends a request with the admin token. headers holds name-value pairs, which may override it.
func (f *fixture) sendRequest(method, path, body string, headers ...string) *http.Response {
	f.Helper()
	req := lo.Must(http.NewRequestWithContext(f.Context(), method, f.url+path, strings.NewReader(body)))
	req.Header.Set("Authorization", "Bearer "+adminToken)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp := lo.Must(http.DefaultClient.Do(req))
	f.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

type response struct {
	status int
	header http.Header
	body   string
}

func (f *fixture) doRequest(method, path, body string, headers ...string) response {
	f.Helper()
	resp := f.sendRequest(method, path, body, headers...)
	return response{resp.StatusCode, resp.Header, string(lo.Must(io.ReadAll(resp.Body)))}
}

// expectStatus is doRequest for a request that must get the given status.
func (f *fixture) expectStatus(status int, method, path, body string, headers ...string) response {
	f.Helper()
	resp := f.doRequest(method, path, body, headers...)
	if resp.status != status {
		f.Fatalf("%s %s: got %d, want %d: %s", method, path, resp.status, status, resp.body)
	}
	return resp
}

func decodeJSON[T any](t testing.TB, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return v
}

func newBearerHeader(token string) []string { return []string{"Authorization", "Bearer " + token} }

func (f *fixture) createToken(role model.Role, tenant string) model.Token {
	f.Helper()
	body := `{"name": "some-` + string(role) + `", "role": "` + string(role) + `", "tenant": "` + tenant + `"}`
	return decodeJSON[model.Token](f, f.expectStatus(201, "POST", "/v1/tokens", body).body)
}

// writeAsLeader commits a write in the leader's term.
func (f *fixture) writeAsLeader(change func(*store.Txn)) {
	f.Helper()
	if err := f.term.Write(f.Context(), func(tx *store.Txn) error { change(tx); return nil }); err != nil {
		f.Fatal(err)
	}
}

// putStatus stores a status for the instance's current revision.
func (f *fixture) putStatus(ref model.Ref, state model.State, settled bool) {
	f.Helper()
	f.writeAsLeader(func(tx *store.Txn) {
		inst := record.Instances.Get(tx, ref.Key())
		record.Statuses.Put(tx, ref.Key(), &record.Status{
			State: state, ObservedRevision: inst.Revision, Settled: settled, Pin: inst.Pin,
		})
	})
}

// createInstances stores count stopped instances with documents of about size bytes.
func (f *fixture) createInstances(count, size int) {
	f.Helper()
	var writers sync.WaitGroup
	const batch = 50
	for first := 0; first < count; first += batch {
		writers.Go(func() {
			err := f.store.Write(f.Context(), func(tx *store.Txn) error {
				for range min(batch, count-first) {
					id := model.NewID()
					inst := &record.Instance{
						Tenant: model.DefaultTenant, Location: "edge", Family: "hello", Name: "i-" + id,
						ID: id, Revision: tx.Revision(), Source: model.SourceAPI,
						Spec: model.InstanceSpec{Active: new(false), Options: map[string]model.Value{"message": model.StringValue(strings.Repeat("x", size))}},
					}
					record.Instances.Put(tx, inst.Key(), inst)
				}
				return nil
			})
			if err != nil {
				f.Error(err)
			}
		})
	}
	writers.Wait()
}
