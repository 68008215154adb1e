package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
	"github.com/regent-cp/regent/test/harness"
)

// awaitDNS waits until Consul's DNS returns exactly these endpoints for a name.
func awaitDNS(t *testing.T, consul *testserver.Consul, name string, want []string) {
	t.Helper()
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, consul.DNSAddr)
	}}
	testserver.WaitUntilNoError(t, name+" resolves", func() error {
		_, records, err := resolver.LookupSRV(t.Context(), "", "", name+".regent.service.consul.")
		if missing, ok := err.(*net.DNSError); err != nil && (!ok || !missing.IsNotFound) { //nolint:errorlint // The resolver does not wrap it.
			return err
		}
		var got []string
		for _, r := range records {
			ips, err := resolver.LookupIP(t.Context(), "ip4", name+".regent.service.consul.")
			if err != nil {
				return err
			}
			got = append(got, net.JoinHostPort(ips[0].String(), strconv.Itoa(int(r.Port))))
		}
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("to %v, not %v", got, want)
		}
		return nil
	})
}

func TestConsulDNSFindsReadyReplicasAcrossFailover(t *testing.T) {
	t.Parallel()
	s := harness.NewCluster(t, testserver.StartConsul(t, testserver.ConsulOptions{DNS: true}))
	s.NewHost("edge").Start()
	s.NewController("ctl-1").Start()
	s.NewController("ctl-2").Start()
	leader := s.WaitForLeader()
	c := s.FindOtherController(leader)
	putFaultyFamily(t, c, "deadline: 60s", "revert: false")

	// "service" is also a word of Consul's own DNS names.
	const ref, name = "edge/faulty/service", "service.faulty.edge.default"
	both := c.RunInstance(ref, "options: {replicas: 2}").Status.Endpoints["main"]
	awaitDNS(t, s.Consul, name, both)
	awaitDNS(t, s.Consul, "main."+name, both)

	pinned := testserver.ReservePort(t)
	c.RunInstance("edge/faulty/pinned", fmt.Sprintf("ports: {main: %d}", pinned))
	awaitDNS(t, s.Consul, "pinned.faulty.edge.default", []string{fmt.Sprint("127.0.0.1:", pinned)})

	entries := func() []*api.CatalogService {
		services, _, err := s.Consul.Client.Catalog().Service("regent", name, nil)
		if err != nil {
			t.Fatal(err)
		}
		return services
	}
	before := entries()
	leader.Kill()
	c.Must(http.MethodDelete, "/v1/instances/edge/faulty/pinned", "")
	awaitDNS(t, s.Consul, "pinned.faulty.edge.default", nil)
	if after := entries(); !slices.EqualFunc(before, after, func(a, b *api.CatalogService) bool { return a.ModifyIndex == b.ModifyIndex }) {
		t.Errorf("the failover rewrote the entries: %+v, then %+v", before, after)
	}

	c.Must(http.MethodPatch, "/v1/instances/"+ref, "options: {failure_mode: hang}")
	one := c.AwaitInstance(ref, "has one ready replica", func(i model.Instance) bool { return len(i.Status.Endpoints["main"]) == 1 })
	awaitDNS(t, s.Consul, name, one.Status.Endpoints["main"])
}
