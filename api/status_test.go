package api_test

import (
	"fmt"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/model"
)

func TestStatusNamesTheCallersUnhealthyInstances(t *testing.T) {
	f := startServer(t)
	f.expectStatus(201, "PUT", "/v1/tenants/red", "{}")
	createInstance := func(tenant, name string, state model.State) model.UnhealthyInstance {
		ref := model.Ref{Tenant: tenant, Location: "edge", Family: "hello", Name: name}
		f.expectStatus(201, "PUT", "/v1/instances/"+ref.String()+"?tenant="+tenant, "{}")
		f.putStatus(ref, state, true)
		return model.UnhealthyInstance{Ref: ref, State: state}
	}
	createInstance("red", "a", model.StateRunning)
	degraded, failed := createInstance("red", "b", model.StateDegraded), createInstance("red", "c", model.StateFailed)
	var others []model.UnhealthyInstance
	for i := range 21 {
		others = append(others, createInstance(model.DefaultTenant, fmt.Sprintf("n%02d", i), model.StateFailed))
	}
	viewer := f.newClient(f.createToken(model.RoleViewer, "red").Token)
	require.Equal(t, []model.UnhealthyInstance{failed, degraded}, lo.Must(viewer.Status(t.Context())).UnhealthyInstances)
	require.Equal(t, others[:20], lo.Must(f.admin.Status(t.Context())).UnhealthyInstances)
}
