package compat

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/remote"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/compat/golden"
)

const (
	protocolFile = "host-protocol.json"
	hostToken    = "test-host-token"
)

// exchange is one call from a controller to a host.
type exchange struct {
	Request httpRequest `json:"request"`
	// Arguments is what the host's driver received.
	Arguments any          `json:"arguments"`
	Response  httpResponse `json:"response"`
	// Result is what the controller's driver returned.
	Result any `json:"result"`
}

type httpRequest struct {
	Method        string          `json:"method"`
	Path          string          `json:"path"`
	Authorization string          `json:"authorization"`
	Body          json.RawMessage `json:"body"`
}

type httpResponse struct {
	Status      int    `json:"status"`
	ContentType string `json:"content_type"`
	// Messages holds the lines of a JSON body, and Text any other body.
	Messages []json.RawMessage `json:"messages,omitempty"`
	Text     string            `json:"text,omitempty"`
}

// hostStub records a call's arguments, and responds with err or with values that set every field.
type hostStub struct {
	remote.Host
	err       error
	arguments []any
}

func (h *hostStub) recordCall(arguments ...any) error {
	h.arguments = arguments
	return h.err
}

func (h *hostStub) Apply(_ context.Context, fence driver.FencingToken, deployment driver.Deployment) error {
	return h.recordCall(fence, deployment)
}

func (h *hostStub) Remove(_ context.Context, fence driver.FencingToken, id string) error {
	return h.recordCall(fence, id)
}

func (h *hostStub) Purge(_ context.Context, fence driver.FencingToken, volume driver.VolumeID) error {
	return h.recordCall(fence, volume)
}

func (h *hostStub) Watch(_ context.Context, fence driver.FencingToken, emit func(driver.Event)) error {
	stamp := driver.WorkloadVersion{Hash: "0123456789abcdef", Incarnation: 3}
	label := driver.DeploymentMetadata{ID: "id1", Owner: model.RefFromKey("search/edge/app/web"), Storage: "storage1", Serial: 12, WorkloadVersion: stamp}
	emit(driver.Event{Type: driver.EventChanged, Observation: &driver.Observation{
		Cluster: fence.Cluster, DeploymentMetadata: label, Blocked: "no capacity", Drifted: true, Removing: true,
		Replicas: []driver.Replica{
			{Index: 0, WorkloadVersion: stamp, Phase: driver.Ready, Restarts: 2, Node: "node1", PID: 4242, Endpoints: map[string]string{"http": "127.0.0.1:20000"}},
			{Index: 1, Phase: driver.Failed, Reason: "exited with status 3", Output: "last line\n"},
			{Index: 2, Phase: driver.Starting},
			{Index: 3, Phase: driver.Stopping},
		},
	}})
	emit(driver.Event{Type: driver.EventSynced, Traits: model.Traits{Isolated: true, EnforcesLimits: true, EnforcesVolumeSize: true}})
	emit(driver.Event{Type: driver.EventHeartbeat})
	emit(driver.Event{Type: driver.EventDeleted, Observation: &driver.Observation{Cluster: fence.Cluster, ID: label.ID}})
	return h.recordCall(fence)
}

func (h *hostStub) Logs(_ context.Context, query driver.LogQuery) (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader("first\nsecond\n")), h.recordCall(query.Cluster, query.ID, query.Replica, query.Tail, query.Follow)
}

func (h *hostStub) Nodes(context.Context) ([]model.Node, error) {
	return []model.Node{{
		Name: "node1", Healthy: true, Reason: "reason", Capacity: model.Resources{CPU: 4, MemoryMB: 4096},
		Reserved: &model.Resources{CPU: 2, MemoryMB: 2048}, Used: &model.Resources{CPU: 0.5, MemoryMB: 512},
	}}, h.recordCall()
}

func (h *hostStub) Usage(_ context.Context, cluster string) ([]driver.Usage, error) {
	return []driver.Usage{{ID: "id1", Replica: 1, MemoryBytes: 1 << 20, CPUSeconds: 1.5, At: time.Unix(1e9, 0).UTC()}}, h.recordCall(cluster)
}

func (h *hostStub) VolumeUsage(_ context.Context, cluster string) ([]driver.VolumeUsage, error) {
	return []driver.VolumeUsage{{Storage: "storage1", Name: "data", UsedBytes: 4096}}, h.recordCall(cluster)
}

// protocolCall is a call by a controller, and the error with which the host's driver responds.
type protocolCall struct {
	invoke  func(context.Context, *remote.Driver) (any, error)
	hostErr error
}

func listProtocolCalls(t *testing.T) map[string]protocolCall {
	apply := func(ctx context.Context, d *remote.Driver) (any, error) {
		return nil, d.Apply(ctx, testFence, decodeJSON[driver.Deployment](t, deploymentJSON))
	}
	remove := func(ctx context.Context, d *remote.Driver) (any, error) { return nil, d.Remove(ctx, testFence, "id1") }
	purge := func(ctx context.Context, d *remote.Driver) (any, error) {
		return nil, d.Purge(ctx, testFence, driver.VolumeID{Storage: "storage1", Name: "data"})
	}
	watch := func(ctx context.Context, d *remote.Driver) (any, error) {
		var events []driver.Event
		err := d.Watch(ctx, testFence, func(event driver.Event) { events = append(events, event) })
		return events, err
	}
	readLogs := func(ctx context.Context, d *remote.Driver) (any, error) {
		logs, err := d.Logs(ctx, driver.LogQuery{Cluster: testFence.Cluster, ID: "id1", Replica: 1, Tail: 5, Follow: true})
		if err != nil {
			return nil, err
		}
		defer logs.Close()
		text, err := io.ReadAll(logs)
		return string(text), err
	}
	invalid := &model.Error{Code: model.CodeInvalid, Message: "message", Fields: []model.FieldError{{Field: "workload", Message: "field message"}}}
	return map[string]protocolCall{
		"apply":          {apply, nil},
		"remove":         {remove, nil},
		"remove fenced":  {remove, &driver.FencedError{Epoch: 8}},
		"purge":          {purge, nil},
		"purge invalid":  {purge, invalid},
		"purge failed":   {purge, errors.New("disk error")},
		"watch":          {watch, &driver.FencedError{Epoch: 8}},
		"logs":           {readLogs, nil},
		"logs not found": {readLogs, driver.ErrNoLogs},
		"nodes":          {func(ctx context.Context, d *remote.Driver) (any, error) { return d.Nodes(ctx) }, nil},
		"usage":          {func(ctx context.Context, d *remote.Driver) (any, error) { return d.Usage(ctx, testFence.Cluster) }, nil},
		"volume usage":   {func(ctx context.Context, d *remote.Driver) (any, error) { return d.VolumeUsage(ctx, testFence.Cluster) }, nil},
	}
}

// serveRequest passes request to this release's host handler.
func (c protocolCall) serveRequest(request httpRequest) (arguments any, response httpResponse) {
	stub, recorder := &hostStub{err: c.hostErr}, httptest.NewRecorder()
	r := httptest.NewRequest(request.Method, request.Path, strings.NewReader(string(request.Body)))
	r.Header.Set("Authorization", request.Authorization)
	remote.NewHandler(stub, hostToken, zap.NewNop()).ServeHTTP(recorder, r)
	response = httpResponse{Status: recorder.Code, ContentType: recorder.Header().Get("Content-Type")}
	if !strings.HasSuffix(response.ContentType, "json") {
		response.Text = recorder.Body.String()
		return stub.arguments, response
	}
	for line := range strings.Lines(recorder.Body.String()) {
		response.Messages = append(response.Messages, json.RawMessage(line))
	}
	return stub.arguments, response
}

// sendRequest makes the call with this release's client, to a host that responds with respond.
func (c protocolCall) sendRequest(t *testing.T, respond func(httpRequest) httpResponse) (request httpRequest, result any) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A truncated body fails the comparison.
		request = httpRequest{Method: r.Method, Path: r.URL.RequestURI(), Authorization: r.Header.Get("Authorization"), Body: body}
		response := respond(request)
		w.Header().Set("Content-Type", response.ContentType)
		w.WriteHeader(response.Status)
		for _, message := range response.Messages {
			_ = json.NewEncoder(w).Encode(message) // The client reports a truncated response.
		}
		_, _ = io.WriteString(w, response.Text)
	}))
	client, err := remote.New(server.URL, hostToken, nil)
	require.NoError(t, err)
	value, err := c.invoke(t.Context(), client)
	require.NoError(t, client.Close())
	server.Close()

	// Callers branch on the kind of an error, never on its text.
	outcome := map[string]any{"value": value, "failed": err != nil, "no_logs": errors.Is(err, driver.ErrNoLogs)}
	if fenced, ok := errors.AsType[*driver.FencedError](err); ok {
		outcome["fenced_epoch"] = fenced.Epoch
	}
	if rejection, ok := errors.AsType[*model.Error](err); ok {
		outcome["code"], outcome["fields"] = rejection.Code, rejection.Fields
	}
	return request, outcome
}

// normalizeExchanges masks the text of error messages, which may be reworded.
func normalizeExchanges(t *testing.T, exchanges map[string]exchange) any {
	document := golden.Normalize(t, exchanges)
	golden.VisitObjects(document, func(object map[string]any) {
		if text, _ := object["message"].(string); text != "" {
			object["message"] = "text"
		}
	})
	return document
}

func TestHostProtocolIsUnchanged(t *testing.T) {
	calls, exchanges := listProtocolCalls(t), map[string]exchange{}
	for name, call := range calls {
		var e exchange
		e.Request, e.Result = call.sendRequest(t, func(request httpRequest) httpResponse {
			e.Arguments, e.Response = call.serveRequest(request)
			return e.Response
		})
		exchanges[name] = e
	}
	golden.Check(t, protocolFile, normalizeExchanges(t, exchanges))
}

// Additions pass the test above, so this one checks that neither side requires them.
func TestHostProtocolAcceptsMessagesOfEarlierReleases(t *testing.T) {
	calls := listProtocolCalls(t)
	for _, release := range golden.ListReleases(t, protocolFile) {
		var exchanges map[string]exchange
		release.ReadJSON(t, protocolFile, &exchanges)
		for name, recorded := range exchanges {
			call, ok := calls[name]
			if !ok {
				t.Fatalf("listProtocolCalls lacks the call %q of release %s", name, release)
			}
			var e exchange
			e.Arguments, e.Response = call.serveRequest(recorded.Request)
			e.Request, e.Result = call.sendRequest(t, func(httpRequest) httpResponse { return recorded.Response })
			exchanges[name] = e
		}
		release.Check(t, protocolFile, normalizeExchanges(t, exchanges))
	}
}
