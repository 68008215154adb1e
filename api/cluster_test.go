package api_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/configs"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

func TestStatusDescribesTheClusterAndStepDownEndsTheTerm(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.expectStatus(201, "PUT", cachePath, "active: false")
	s := lo.Must(f.admin.Status(t.Context()))
	if s.Leader != "test" || s.Version != "1.2.3" || s.StoreFormat != 2 || len(s.Controllers) != 1 || len(s.Locations) != 2 || s.Instances[model.StateStopped] != 1 {
		t.Errorf("got %+v", s)
	}
	stepDownErr := make(chan error, 1)
	go func() { stepDownErr <- f.admin.StepDown(t.Context()) }()
	testserver.WaitUntil(t, "the term has ended", func() bool { return f.term.Context().Err() != nil })
	f.term.End()
	storetest.AcquireTerm(t, f.store, f.lock)
	if err := <-stepDownErr; err != nil {
		t.Error(err)
	}
}

func TestBackupMovesEverythingToAnotherStore(t *testing.T) {
	t.Parallel()
	from, to := startServer(t), startServer(t)
	id := decodeJSON[model.Instance](t, from.expectStatus(201, "PUT", cachePath, "{}").body).ID
	token := from.createToken(editor, "default").Token
	var backup bytes.Buffer
	require.NoError(t, from.admin.Backup(t.Context(), &backup))

	to.expectStatus(201, "PUT", "/v1/tenants/in-use", "{}")
	revokedWatch := to.sendRequest("GET", "/v1/watch", "", newBearerHeader(to.createToken(newViewerRoute, "default").Token)...)
	defer revokedWatch.Body.Close()
	if err := to.admin.Restore(t.Context(), bytes.NewReader(backup.Bytes()), false); model.CodeOf(err) != model.CodeConflict {
		t.Fatalf("without force: got %v", err)
	}
	report := lo.Must(to.admin.RestoreWithReport(t.Context(), &backup, true))
	if len(report.RestoredTokens) != 1 || !strings.Contains(token, report.RestoredTokens[0].ID) || report.RestoredTokens[0].Token != "" {
		t.Errorf("the report is %+v", report)
	}
	if got := lo.Must(to.newClient(token).Instance(t.Context(), cacheRef)); got.ID != id {
		t.Errorf("got %+v", got)
	}
	testserver.WaitUntil(t, "the stream of a token that the backup lacks has ended", func() bool { return to.sumMetric("regent_http_streams") == 0 })
}

func TestClientSupportsEachDocumentKind(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	ctx, c, noOptions := t.Context(), f.admin, client.WriteOptions{}
	assertAction := func(want model.Action, got model.Action) {
		t.Helper()
		if got != want {
			t.Errorf("the action is %q, want %q", got, want)
		}
	}

	assertAction(model.ActionCreate, lo.Must(c.PutFamily(ctx, &model.Family{Name: "nap", Workload: model.WorkloadTemplate{Command: model.Args{"sleep", "9"}}}, noOptions)).Action)
	assertAction(model.ActionDelete, lo.Must(c.DeleteFamily(ctx, "nap", noOptions)).Action)
	if got := lo.Must(c.Families(ctx)); len(got) != len(configs.Families()) {
		t.Errorf("there are %d families", len(got))
	}
	if got := lo.Must(c.ShippedFamily(ctx, "redis")); !bytes.Equal(got, configs.Families()["redis"]) {
		t.Errorf("got %s", got)
	}

	assertAction(model.ActionCreate, lo.Must(c.PutTenant(ctx, &model.Tenant{Name: "search", Quota: model.Quota{Instances: new(0)}}, noOptions)).Action)
	_, err := c.WithTenant("search").PutInstance(ctx, &model.Instance{Location: "edge", Family: "hello", Name: "a"}, noOptions)
	if model.CodeOf(err) != model.CodeForbidden || !strings.Contains(err.Error(), "quota") {
		t.Errorf("over the quota: got %v", err)
	}
	assertAction(model.ActionDelete, lo.Must(c.DeleteTenant(ctx, "search", noOptions)).Action)

	lo.Must(c.PutSettings(ctx, &model.Settings{LogLevel: "debug"}, noOptions))
	if got := lo.Must(c.Settings(ctx)); got.LogLevel != "debug" {
		t.Errorf("got %+v", got)
	}
	assertAction(model.ActionDelete, lo.Must(c.DeleteSettings(ctx, noOptions)).Action)

	if got := lo.Must(c.Location(ctx, "e")); got.Name != "edge" || got.Nodes[0].Name != "edge-1" {
		t.Errorf("got %+v", got)
	}
	usage := lo.Must(c.Usage(ctx, model.UsageQuery{From: "2027-01-01", Tenant: "x", GroupBy: []string{"day", "tenant"}}))
	if want := (model.UsageRow{Day: "2027-01-01", Tenant: "x", Instance: "day+tenant"}); usage[0] != want {
		t.Errorf("the query arrived as %+v", usage[0])
	}
	if got := lo.Must(f.newClient(f.createToken(newViewerRoute, "default").Token).WhoAmI(ctx)); got.Role != newViewerRoute || got.Tenant != "default" {
		t.Errorf("got %+v", got)
	}
}
