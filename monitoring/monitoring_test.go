package monitoring

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

type fakeController struct {
	live, ready, leading error
	driverHealth         map[string]DriverHealth
}

func (f fakeController) Live() error                              { return f.live }
func (f fakeController) Ready(context.Context) error              { return f.ready }
func (f fakeController) Leading() error                           { return f.leading }
func (f fakeController) GetDriverHealth() map[string]DriverHealth { return f.driverHealth }

func (f fakeController) LocationName(name string) (string, bool) {
	if name == "e" {
		name = "edge"
	}
	_, known := f.driverHealth[name]
	return name, known
}

func TestEndpointsReturnAStatusAndAReason(t *testing.T) {
	driverHealth := map[string]DriverHealth{
		"edge": {At: time.Now()},
		"core": {At: time.Now().Add(-2 * time.Hour), Err: errors.New("connection refused")},
		"new":  {},
	}
	leader := fakeController{driverHealth: driverHealth}
	standby := fakeController{leading: errors.New("standing by"), driverHealth: driverHealth}
	for _, c := range []struct {
		controller fakeController
		path       string
		status     int
		reason     string
	}{
		{standby, "/livez", 200, "alive"},
		{fakeController{live: errors.New("leader election loop has exited")}, "/livez", 503, "exited"},
		{standby, "/readyz", 200, "serving"},
		{fakeController{ready: errors.New("no Consul")}, "/readyz", 503, "no Consul"},
		{leader, "/is_leader", 200, "lock"},
		{standby, "/is_leader", 503, "standing by"},
		{standby, "/is_healthy/edge", 503, "standing by"},
		{fakeController{driverHealth: map[string]DriverHealth{"edge": driverHealth["edge"]}}, "/is_healthy", 200, "every location"},
		{leader, "/is_healthy", 503, "core has not responded for 2h"},
		{leader, "/is_healthy/e", 200, "the location is reachable"},
		{leader, "/is_healthy/core", 503, "connection refused"},
		{leader, "/is_healthy/new", 503, "not responded yet"},
		{leader, "/is_healthy/mars", 503, `no location "mars"`},
	} {
		handler := Handler(Health{c.controller, time.Hour}, prometheus.NewRegistry())
		for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodOptions} {
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequest(method, c.path, nil))
			var response HealthResponse
			err := json.Unmarshal(w.Body.Bytes(), &response)
			if err != nil || w.Code != c.status || response.OK != (c.status == 200) || !strings.Contains(response.Reason, c.reason) {
				t.Errorf("%s %s: got %d %s, want %d and %q", method, c.path, w.Code, w.Body, c.status, c.reason)
			}
		}
	}
}
