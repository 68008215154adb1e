// Package discovery keeps each instance's ready endpoints in Consul's catalog,
// so that Consul DNS finds any instance on any engine.
package discovery

import (
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/regent-cp/regent/internal/endpoints"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Service is the one service that holds every endpoint. Tags distinguish them,
// since Consul reads all that precedes the service in a DNS name as a tag:
// cache.redis.edge.default.regent.service.consul. Joining the four names into
// a service name would be ambiguous, and could overrun a DNS label.
const Service = "regent"

// entries holds one instance's endpoints, by service id.
type entries map[string]*api.AgentService

// computeEntries returns the expected catalog entries of an instance.
func computeEntries(v store.View, key string) entries {
	addresses := endpoints.Resolve(v, key).All
	ref := model.RefFromKey(key)
	name := strings.Join([]string{ref.Name, ref.Family, ref.Location, ref.Tenant}, ".")
	expected := entries{}
	for i, portName := range slices.Sorted(maps.Keys(addresses)) {
		tags := []string{portName + "." + name}
		if i == 0 {
			tags = append(tags, name)
		}
		for _, address := range addresses[portName] {
			host, portText, _ := net.SplitHostPort(address)
			port, err := strconv.Atoi(portText)
			if err != nil {
				continue
			}
			id := key + " " + portName + " " + address
			expected[id] = &api.AgentService{
				ID: id, Service: Service, Tags: tags, Address: host, Port: port,
				Meta: map[string]string{"tenant": ref.Tenant, "location": ref.Location, "family": ref.Family, "name": ref.Name, "port": portName},
			}
		}
	}
	return expected
}

// parseInstanceKey returns the key of the instance that a service id belongs to.
func parseInstanceKey(id string) string {
	key, _, _ := strings.Cut(id, " ")
	return key
}

// diffEntries returns the operations that turn actual into expected.
func diffEntries(node string, actual, expected entries) api.TxnOps {
	var ops api.TxnOps
	add := func(verb api.ServiceOp, s *api.AgentService) {
		ops = append(ops, &api.TxnOp{Service: &api.ServiceTxnOp{Verb: verb, Node: node, Service: *s}})
	}
	for id, s := range expected {
		if old := actual[id]; old == nil || !slices.Equal(old.Tags, s.Tags) || old.Address != s.Address || old.Port != s.Port {
			add(api.ServiceSet, s)
		}
	}
	for id, s := range actual {
		if expected[id] == nil {
			add(api.ServiceDelete, &api.AgentService{ID: id, Service: s.Service})
		}
	}
	return ops
}
