// Package endpoints resolves where an instance's ready replicas listen, for
// outputs, discovery and idle probes.
package endpoints

import (
	"slices"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// ByPort maps a port's name to distinct host:port addresses, in replica order.
type ByPort = map[string][]string

// Resolution describes an instance's ready replicas.
type Resolution struct {
	// All holds the addresses of every ready replica.
	All ByPort
	// Workload is what the first ready replica runs, or nil if the store does
	// not know it. With no ready replica it is the plan's serving workload.
	Workload *record.WorkloadRevision
	// Serving holds the addresses of the ready replicas that run Workload, so
	// no address is paired with another workload's secrets.
	Serving ByPort
	// HasReadyReplica can be true with no address, for a workload with no port.
	HasReadyReplica bool
}

// Resolve returns the Resolution of the instance with a key.
func Resolve(v store.View, key string) Resolution {
	plan, status := record.Plans.Get(v, key), record.ValueOrZero(record.Statuses.Get(v, key))
	r := Resolution{
		All: status.Endpoints, Workload: plan.ServingRevision(), Serving: status.Endpoints,
		HasReadyReplica: slices.ContainsFunc(status.Replicas, func(r model.ReplicaStatus) bool { return r.Ready }),
	}
	if status.Serving != nil {
		r.Workload, r.Serving = plan.FindRevision(status.Serving.Hash), status.Serving.Endpoints
	}
	return r
}

// Summarize computes, from a status's replicas, the fields that Resolve reads.
func Summarize(status *record.Status, plan *record.Plan) {
	ready := slices.DeleteFunc(slices.Clone(status.Replicas), func(r model.ReplicaStatus) bool { return !r.Ready })
	status.Endpoints, status.Serving = groupByPort(ready), nil
	serving := plan.ServingRevision()
	if serving == nil || !slices.ContainsFunc(ready, func(r model.ReplicaStatus) bool { return r.Hash != serving.Hash }) {
		return
	}
	hash := serving.Hash
	if i := slices.IndexFunc(ready, func(r model.ReplicaStatus) bool { return plan.FindRevision(r.Hash) != nil }); i >= 0 {
		hash = ready[i].Hash
	}
	status.Serving = &record.ServingEndpoints{Hash: hash, Endpoints: groupByPort(slices.DeleteFunc(ready, func(r model.ReplicaStatus) bool { return r.Hash != hash }))}
}

func groupByPort(replicas []model.ReplicaStatus) (byPort ByPort) {
	for _, replica := range replicas {
		for port, address := range replica.Endpoints {
			if byPort == nil {
				byPort = ByPort{}
			}
			// Replicas behind a load balancer share an address.
			if !slices.Contains(byPort[port], address) {
				byPort[port] = append(byPort[port], address)
			}
		}
	}
	return byPort
}
