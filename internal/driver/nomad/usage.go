package nomad

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// parallelReads leaves most connections free for writes.
const parallelReads = 8

// node is a Nomad client that the location may use.
type node struct {
	model.Node
	id string
}

// Nodes implements driver.UsageProvider.
func (d *Driver) Nodes(ctx context.Context) ([]model.Node, error) {
	nodes, err := d.listNodes(ctx)
	if err == nil {
		err = d.addReservations(ctx, nodes)
	}
	if err != nil {
		return nil, err
	}
	measured := make([]model.Node, len(nodes))
	forEachParallel(ctx, nodes, func(ctx context.Context, i int, n node) {
		measured[i] = n.Node
		if stats, err := d.nodeClient.Nodes().Stats(n.id, queryOptions(ctx)); err == nil && stats.Memory != nil && stats.Memory.Total > 0 {
			measured[i].Used = &model.Resources{CPU: d.toCores(stats.CPUTicksConsumed), MemoryMB: int64(stats.Memory.Used >> 20)}
		}
	})
	return measured, ctx.Err()
}

// forEachParallel calls read for each item with a timeout of callTimeout, parallelReads at a time.
func forEachParallel[T any](ctx context.Context, items []T, read func(ctx context.Context, i int, item T)) {
	var g errgroup.Group
	g.SetLimit(parallelReads)
	for i, item := range items {
		g.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			read(ctx, i, item)
			return nil
		})
	}
	_ = g.Wait() // No read returns an error.
}

func (d *Driver) toCores(mhz float64) float64 { return mhz / float64(d.cfg.CoreMHz) }

func (d *Driver) listNodes(ctx context.Context) ([]node, error) {
	q := queryOptions(ctx)
	q.Params = map[string]string{"resources": "true"}
	stubs, _, err := d.client.Nodes().List(q)
	if err != nil {
		return nil, fmt.Errorf("list nodes: %w", err)
	}
	var nodes []node
	for _, stub := range stubs {
		if !d.matchesNode(stub) {
			continue
		}
		n := node{id: stub.ID, Name: stub.Name, Reason: d.describeUnusable(stub)}
		n.Healthy = n.Reason == ""
		if total := stub.NodeResources; total != nil {
			reserved := cmp.Or(stub.ReservedResources, &api.NodeReservedResources{})
			n.Capacity = model.Resources{
				CPU:      d.toCores(float64(total.Cpu.CpuShares) - float64(reserved.Cpu.CpuShares)),
				MemoryMB: total.Memory.MemoryMB - int64(reserved.Memory.MemoryMB),
			}
		}
		nodes = append(nodes, n)
	}
	slices.SortFunc(nodes, func(a, b node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes, nil
}

func (d *Driver) matchesNode(n *api.NodeListStub) bool {
	inDatacenter := slices.ContainsFunc(d.cfg.Datacenters, func(pattern string) bool {
		matched, _ := path.Match(pattern, n.Datacenter)
		return matched
	})
	return inDatacenter && (d.cfg.NodePool == api.NodePoolAll || d.cfg.NodePool == n.NodePool)
}

func (d *Driver) describeUnusable(n *api.NodeListStub) string {
	switch info := n.Drivers[d.cfg.TaskDriver]; {
	case n.Status != api.NodeStatusReady:
		return "it is " + n.Status
	case n.Drain:
		return "it is draining"
	case n.SchedulingEligibility != api.NodeSchedulingEligible:
		return "it is marked ineligible"
	case info == nil || !info.Healthy:
		return "it has no healthy " + d.cfg.TaskDriver + " driver"
	}
	return ""
}

// addReservations counts the allocations of every namespace that the token can read.
func (d *Driver) addReservations(ctx context.Context, nodes []node) error {
	q := queryOptions(ctx)
	q.Namespace = api.AllNamespacesNamespace
	q.Params = map[string]string{"resources": "true", "task_states": "false"}
	q.Filter = nonTerminalFilter
	allocations, _, err := d.client.Allocations().List(q)
	if err != nil {
		return fmt.Errorf("list allocations: %w", err)
	}
	reserved := map[string]*model.Resources{}
	for i := range nodes {
		nodes[i].Reserved = &model.Resources{}
		reserved[nodes[i].id] = nodes[i].Reserved
	}
	for _, a := range allocations {
		sum := reserved[a.NodeID]
		if sum == nil || a.AllocatedResources == nil {
			continue
		}
		_, _, isRegentJob := parseJobID(a.JobID)
		for name, task := range a.AllocatedResources.Tasks {
			// A setup task shares the reservation of the main task.
			if _, main := parseMainTask(name); main || !isRegentJob {
				sum.CPU += d.toCores(float64(task.Cpu.CpuShares))
				sum.MemoryMB += task.Memory.MemoryMB
			}
		}
	}
	return nil
}

// Usage implements driver.UsageProvider.
func (d *Driver) Usage(ctx context.Context, cluster string) ([]driver.Usage, error) {
	q := queryOptions(ctx)
	q.Params = map[string]string{"task_states": "false"}
	q.Filter = fmt.Sprintf(`JobID contains %q and ClientStatus == "running"`, jobID(cluster, ""))
	allocations, _, err := d.client.Allocations().List(q)
	if err != nil {
		return nil, fmt.Errorf("list allocations: %w", err)
	}
	usage := make([]driver.Usage, len(allocations))
	forEachParallel(ctx, allocations, func(ctx context.Context, i int, a *api.AllocationListStub) {
		_, id, _ := parseJobID(a.JobID)
		replica, ok := parseGroup(livePrefix, a.TaskGroup)
		stats, err := d.nodeClient.Allocations().Stats(&api.Allocation{ID: a.ID}, queryOptions(ctx))
		if !ok || err != nil || stats.ResourceUsage == nil || stats.ResourceUsage.MemoryStats == nil || stats.ResourceUsage.CpuStats == nil {
			return
		}
		memory, cpu := stats.ResourceUsage.MemoryStats, stats.ResourceUsage.CpuStats
		usage[i] = driver.Usage{
			ID:          id,
			Replica:     replica,
			MemoryBytes: int64(cmp.Or(memory.RSS, memory.Usage)), // Under cgroups v2 Nomad has no RSS.
			CPUSeconds:  d.cpu.Add(a.ID, time.Now(), 0, cpu.Percent/100),
		}
	})
	// A client that does not publish allocation metrics responds with zeros.
	return slices.DeleteFunc(usage, func(u driver.Usage) bool { return u.MemoryBytes == 0 }), ctx.Err()
}

// VolumeUsage implements driver.UsageProvider. Nomad does not measure host volumes.
func (d *Driver) VolumeUsage(context.Context, string) ([]driver.VolumeUsage, error) { return nil, nil }
