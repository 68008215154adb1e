package compat

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/bolt"
	"github.com/regent-cp/regent/internal/store/consul"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/compat/golden"
	"github.com/regent-cp/regent/test/harness"
)

// A release has a fixture for each back end: fixtures/BACKEND.zip holds the store and
// a host's data directory, and fixtures/BACKEND.json the fixtureExpectations.
const (
	embeddedBackend = "embedded"
	consulBackend   = "consul"

	boltFile       = "store.db"
	backupFile     = "backup.gz"
	consulKeysFile = "consul-keys.json"

	runFilePattern = "replicas/*/*/run.json"
	fixtureBootID  = "00000000-0000-0000-0000-000000000000"
	// profilePath is in the location offline, so it gains no samples during a test.
	profilePath = "/v1/instances/offline/hello/adopted/profile"
)

// fixtureExpectations is what the generator observed. Its credentials open nothing but the fixture.
type fixtureExpectations struct {
	SecretsKeys string `json:"secrets_keys"`
	// Tokens holds each token by name.
	Tokens map[string]string `json:"tokens"`
	// Pages holds what each replica of an instance served.
	Pages map[string][]string `json:"pages"`
	// Responses holds the API's responses by path.
	Responses map[string]json.RawMessage `json:"responses"`
}

// fixture is an extracted copy of a fixture, and one of the store files in it.
type fixture struct {
	fixtureExpectations
	release   golden.Release
	storeFile string
	directory string
	site      *harness.Cluster
}

func newCluster(t *testing.T, backend string) *harness.Cluster {
	if backend == consulBackend {
		return harness.NewCluster(t, testserver.StartConsul(t, testserver.ConsulOptions{}))
	}
	return harness.NewCluster(t, nil)
}

// forEachFixture runs test for the bbolt file, the backup and the Consul keys of every release.
func forEachFixture(t *testing.T, test func(*testing.T, *fixture)) {
	for _, release := range golden.ListReleases(t, "fixtures") {
		for storeFile, backend := range map[string]string{boltFile: embeddedBackend, backupFile: embeddedBackend, consulKeysFile: consulBackend} {
			t.Run(string(release)+"/"+storeFile, func(t *testing.T) {
				t.Parallel()
				f := &fixture{release: release, storeFile: storeFile, site: newCluster(t, backend)}
				f.directory = filepath.Join(f.site.Dir, "fixture")
				release.ReadJSON(t, "fixtures/"+backend+".json", &f.fixtureExpectations)
				archive, err := zip.OpenReader(release.Path("fixtures", backend+".zip"))
				require.NoError(t, err)
				require.NoError(t, errors.Join(os.CopyFS(f.directory, archive), archive.Close()))
				test(t, f)
			})
		}
	}
}

// checkGolden compares actual with what the fixture's own release read from the same store file.
func (f *fixture) checkGolden(t *testing.T, name string, actual any) {
	t.Helper()
	f.release.Check(t, "fixtures/"+strings.TrimSuffix(f.storeFile, filepath.Ext(f.storeFile))+"-"+name+".json", actual)
}

type closableBackend interface {
	store.Backend
	io.Closer
}

// openBackend opens the bbolt file, or imports the keys into the cluster's Consul.
func (f *fixture) openBackend(t *testing.T) closableBackend {
	path := filepath.Join(f.directory, f.storeFile)
	if f.storeFile == boltFile {
		backend, err := bolt.Open(path)
		require.NoError(t, err)
		return backend
	}
	backend, err := consul.New(consul.Config{Address: f.site.Consul.URL})
	require.NoError(t, err)
	for key, value := range decodeJSON[map[string][]byte](t, readFile(t, path)) {
		_, err := backend.Do(t.Context(), store.Op{Verb: store.Set, Key: strings.TrimPrefix(key, "regent/"), Value: value})
		require.NoError(t, err)
	}
	return backend
}

// openStore loads the fixture into a store that has no leader, so no record changes or expires.
func (f *fixture) openStore(t *testing.T) *store.Store {
	if f.storeFile == backupFile {
		s := storetest.Run(t, store.Config{Backend: storetest.Embedded(t), Tables: record.Tables()})
		_, err := s.ReadLinearizable(t.Context())
		require.NoError(t, err)
		require.NoError(t, s.Restore(t.Context(), strings.NewReader(readFile(t, filepath.Join(f.directory, backupFile))), false))
		return s
	}
	backend := f.openBackend(t)
	t.Cleanup(func() { require.NoError(t, backend.Close()) })
	return storetest.Run(t, store.Config{Backend: backend, Tables: record.Tables()})
}

func TestFixturesHoldEveryKindOfRecordAndLoseNoField(t *testing.T) {
	t.Parallel()
	forEachFixture(t, func(t *testing.T, f *fixture) {
		s := f.openStore(t)
		state, err := s.ReadLinearizable(t.Context())
		require.NoError(t, err)
		keyring, err := secret.NewKeyring(f.SecretsKeys)
		require.NoError(t, err)
		var backup strings.Builder
		require.NoError(t, s.Backup(t.Context(), &backup))

		types, counts := listRecordTypes(), map[string]int{}
		prefixes := slices.Collect(maps.Keys(types))
		_, lines, _ := strings.Cut(decompress(t, backup.String()), "\n")
		for line := range strings.Lines(lines) {
			stored := decodeJSON[struct {
				Key   string
				Value json.RawMessage
			}](t, line)
			_, key, _ := strings.Cut(stored.Key, "/")
			index := slices.IndexFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
			if index < 0 {
				t.Fatalf("record %s belongs to no table or archive", key)
			}
			counts[prefixes[index]]++
			checkRoundTrip(t, key, stored.Value, types[prefixes[index]])
			golden.VisitObjects(golden.Normalize(t, stored.Value), func(object map[string]any) {
				if object["sealed"] == nil {
					return
				}
				counts["decrypted secrets"]++
				sealed, err := json.Marshal(object)
				require.NoError(t, err)
				if _, err := keyring.Open(state, decodeJSON[record.Secret](t, string(sealed))); err != nil {
					t.Errorf("decrypt secret %s of record %s: %v", object["version"], key, err)
				}
			})
		}
		var recordKinds map[string]any
		f.release.ReadJSON(t, recordsFile, &recordKinds)
		for prefix := range recordKinds {
			if counts[prefix] == 0 {
				t.Errorf("the fixture has no record with the prefix %s", prefix)
			}
		}
		f.checkGolden(t, "counts", counts)
	})
}

func TestFixturesAreServedAndTheirWorkloadsResume(t *testing.T) {
	t.Parallel()
	forEachFixture(t, func(t *testing.T, f *fixture) {
		reservedEndpoints := f.startHost(t)
		f.site.NewHost("offline")
		usageDay := time.Now().UTC().AddDate(0, 0, -1).Format(time.DateOnly)
		controller := f.startController(t, usageDay)

		dormant := []string{"edge/app/stopped", "edge/app/released"}
		for ref, pages := range f.Pages {
			if slices.Contains(dormant, ref) {
				continue
			}
			// The stored status has the generator's endpoints, which this test must not connect to.
			controller.AwaitInstance(ref, "has endpoints that this test reserved", func(i model.Instance) bool {
				endpoints := i.Status.Endpoints["http"]
				return len(endpoints) == len(pages) && !slices.ContainsFunc(endpoints, func(e string) bool { return !slices.Contains(reservedEndpoints, e) })
			})
			checkPages(t, controller.API, ref, pages)
		}
		for path, expected := range f.Responses {
			testserver.WaitUntilNoError(t, "GET "+path+" returns what release "+string(f.release)+" returned", func() error {
				actual := json.RawMessage(controller.Must(http.MethodGet, path, "").Body)
				if differences := golden.Diff(t, expected, actual, "id"); len(differences) > 0 {
					return errors.New(strings.Join(differences, "\n"))
				}
				return nil
			})
		}
		f.checkGolden(t, "metering", map[string]json.RawMessage{
			"usage":   harness.Get[json.RawMessage](controller.API, "/v1/usage?group_by=tenant&from="+usageDay+"&to="+usageDay),
			"profile": harness.Get[map[string]json.RawMessage](controller.API, profilePath)["series"],
		})
		f.checkTokens(t, controller.API)

		controller.Must(http.MethodPost, "/v1/instances/edge/app/stopped/start", "")
		controller.Must(http.MethodPut, "/v1/instances/edge/app/released", "{}")
		for _, ref := range dormant {
			checkPages(t, controller.API, ref, f.Pages[ref])
		}
		// On Consul the format rises only after a grace period, and TestRollingUpgrade checks that.
		if f.site.Consul == nil {
			testserver.WaitUntil(t, "the store has this release's format", func() bool {
				header, _, _ := strings.Cut(decompress(t, controller.Must(http.MethodGet, "/v1/backup", "").Body), "\n")
				return decodeJSON[struct{ Format int }](t, header).Format == store.Format
			})
		}
	})
}

// startHost starts the host edge on the fixture's data directory. It first replaces
// what concurrent tests cannot share: the ports, and the host id, which names its cgroups.
// It returns the endpoints that the replicas then have.
func (f *fixture) startHost(t *testing.T) (endpoints []string) {
	directory := filepath.Join(f.directory, "host")
	editJSONFiles(t, directory, runFilePattern, func(object map[string]any) {
		if boot, ok := object["boot"]; ok && boot != fixtureBootID {
			t.Fatalf("run.json has the boot id %v, so the host could signal its pid %v", boot, object["pid"])
		}
	})
	editJSONFiles(t, directory, "host.json", func(object map[string]any) {
		if object["id"] != nil {
			object["id"] = model.NewID()
		}
	})
	editJSONFiles(t, directory, "deployments/*.json", func(object map[string]any) {
		slots, _ := object["slots"].([]any)
		for _, slot := range slots {
			ports, _ := slot.(map[string]any)["ports"].(map[string]any)
			for name := range ports {
				ports[name] = testserver.ReservePort(t)
				endpoints = append(endpoints, fmt.Sprint("127.0.0.1:", ports[name]))
			}
		}
	})
	host := f.site.NewHost("edge")
	require.NoError(t, os.Rename(directory, host.DataDir))
	host.Start()
	return endpoints
}

var ledgerDayPattern = regexp.MustCompile(`archive/ledger/[0-9-]{10}/`)

// startController starts a controller on the fixture's store. It first moves the
// usage ledger to usageDay, since a leader deletes days that are past retention.
func (f *fixture) startController(t *testing.T, usageDay string) *harness.Controller {
	moveLedger := func(text string) string {
		return ledgerDayPattern.ReplaceAllString(text, "archive/ledger/"+usageDay+"/")
	}
	f.site.WriteFile("secrets.key", f.SecretsKeys)
	controller := f.site.NewController("reader")
	if f.storeFile == backupFile {
		var backup bytes.Buffer
		writer := gzip.NewWriter(&backup)
		_, err := io.WriteString(writer, moveLedger(decompress(t, readFile(t, filepath.Join(f.directory, backupFile)))))
		require.NoError(t, errors.Join(err, writer.Close()))
		controller.Start()
		controller.Must(http.MethodPost, "/v1/restore", backup.String())
		return controller
	}
	backend := f.openBackend(t)
	pairs, err := backend.Do(t.Context(), store.Op{Verb: store.List, Key: "data/"})
	require.NoError(t, err)
	for _, pair := range pairs {
		if key := moveLedger(pair.Key); key != pair.Key {
			_, err := backend.Do(t.Context(), store.Op{Verb: store.Delete, Key: pair.Key}, store.Op{Verb: store.Set, Key: key, Value: pair.Value})
			require.NoError(t, err)
		}
	}
	require.NoError(t, backend.Close())
	controller.DataDir = f.directory
	controller.Start()
	return controller
}

func (f *fixture) checkTokens(t *testing.T, api *harness.API) {
	for name, token := range f.Tokens {
		response := api.As(t, token).Do(http.MethodGet, "/v1/whoami", "")
		if name == "expired" || name == "revoked" {
			if response.Status != http.StatusUnauthorized {
				t.Errorf("the %s token got status %d, expected 401", name, response.Status)
			}
		} else if identity := decodeJSON[model.Identity](t, response.Body); string(identity.Role) != name {
			t.Errorf("the %s token got %d %s", name, response.Status, response.Body)
		}
	}
}

var headingPattern = regexp.MustCompile(`<h1>(.*)</h1>`)

// waitForPages waits until the instance ref runs, and returns the heading that each replica serves.
func waitForPages(t *testing.T, api *harness.API, ref string) (headings []string) {
	t.Helper()
	testserver.WaitUntilNoError(t, ref+" serves its page", func() error {
		headings = nil
		for _, endpoint := range api.AwaitState(ref, model.StateRunning).Status.Endpoints["http"] {
			page, err := harness.NewAPI(t, "http://"+endpoint, "").Try(http.MethodGet, "/", "")
			if err != nil {
				return err
			}
			headings = append(headings, headingPattern.FindString(page.Body))
		}
		return nil
	})
	return headings
}

func checkPages(t *testing.T, api *harness.API, ref string, expected []string) {
	t.Helper()
	if actual := waitForPages(t, api, ref); !slices.Equal(actual, expected) {
		t.Errorf("%s serves %q, expected %q", ref, actual, expected)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func decompress(t *testing.T, compressed string) string {
	t.Helper()
	reader, err := gzip.NewReader(strings.NewReader(compressed))
	require.NoError(t, err)
	data, err := io.ReadAll(reader)
	require.NoError(t, err)
	return string(data)
}
