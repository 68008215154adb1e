package nomad

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// provisionVolumes creates the missing host volumes, and returns each replica's host paths by volume name.
// All volumes of one replica are on one node.
func (d *Driver) provisionVolumes(ctx context.Context, cluster string, dep driver.Deployment, owner taskUser) ([]map[string]string, error) {
	w := dep.Workload
	paths := make([]map[string]string, w.Replicas)
	if len(w.Volumes) == 0 || w.Replicas == 0 {
		return paths, nil
	}
	existing, err := d.listVolumes(ctx, cluster, dep.Storage)
	if err != nil {
		return nil, err
	}
	err = dep.CheckUsed(func(id driver.VolumeID) bool {
		return slices.ContainsFunc(existing, func(v volume) bool { return v.Name == volumeName(cluster, id, v.replica) })
	})
	if err != nil {
		return nil, err
	}
	nodeIDs := map[int]string{}
	for _, v := range existing {
		nodeIDs[v.replica] = v.NodeID
	}
	for i := range paths {
		if nodeIDs[i] == "" {
			if nodeIDs[i], err = d.selectVolumeNode(ctx, w.Resources, nodeIDs); err != nil {
				return nil, err
			}
		}
		paths[i] = map[string]string{}
		for name := range w.Volumes {
			source := volumeName(cluster, driver.VolumeID{Storage: dep.Storage, Name: name}, i)
			var v *api.HostVolume
			if at := slices.IndexFunc(existing, func(v volume) bool { return v.Name == source }); at >= 0 {
				v, _, err = d.client.HostVolumes().Get(existing[at].ID, queryOptions(ctx))
			} else {
				v, err = d.createVolume(ctx, source, nodeIDs[i], owner)
			}
			if err != nil {
				return nil, fmt.Errorf("provision volume %s: %w", source, err)
			}
			paths[i][name] = v.HostPath
		}
	}
	return paths, nil
}

func (d *Driver) createVolume(ctx context.Context, name, node string, owner taskUser) (*api.HostVolume, error) {
	v := &api.HostVolume{
		Namespace: d.cfg.Namespace,
		Name:      name,
		PluginID:  "mkdir",
		NodeID:    node,
		RequestedCapabilities: []*api.HostVolumeCapability{{
			AccessMode: api.HostVolumeAccessModeSingleNodeWriter, AttachmentMode: api.HostVolumeAttachmentModeFilesystem,
		}},
	}
	if owner.uid != nil {
		v.Parameters = map[string]string{"uid": strconv.Itoa(*owner.uid), "gid": strconv.Itoa(*owner.gid)}
	}
	created, _, err := d.client.HostVolumes().Create(&api.HostVolumeCreateRequest{Volume: v}, writeOptions(ctx))
	if err != nil {
		return nil, err
	}
	return created.Volume, nil
}

// selectVolumeNode returns the node for a replica's volumes. By default Nomad puts every volume on its
// first node, whatever its free capacity. siblings maps the other replicas to their nodes.
func (d *Driver) selectVolumeNode(ctx context.Context, required model.Resources, siblings map[int]string) (string, error) {
	nodes, err := d.listNodes(ctx)
	if err != nil {
		return "", err
	}
	nodes = slices.DeleteFunc(nodes, func(n node) bool { return !n.Healthy })
	if len(nodes) == 0 {
		return "", fmt.Errorf("select a node for a volume: no node of pool %s is ready to run %s tasks", d.cfg.NodePool, d.cfg.TaskDriver)
	}
	if len(nodes) > 1 {
		if err := d.addReservations(ctx, nodes); err != nil {
			return "", err
		}
	}
	return selectBestNode(nodes, required, siblings), nil
}

// selectBestNode prefers a node with capacity for required, then one with few siblings. Ties are broken at
// random, so that a burst of new instances is spread over the nodes.
func selectBestNode(nodes []node, required model.Resources, siblings map[int]string) string {
	cost := map[string]int{}
	for _, id := range siblings {
		cost[id]++
	}
	for _, n := range nodes {
		if r := n.Reserved; r != nil && (r.CPU+required.CPU > n.Capacity.CPU || r.MemoryMB+required.MemoryMB > n.Capacity.MemoryMB) {
			cost[n.id] += len(siblings) + 1
		}
	}
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return slices.MinFunc(nodes, func(a, b node) int { return cost[a.id] - cost[b.id] }).id
}

// Purge implements driver.Driver.
func (d *Driver) Purge(ctx context.Context, f driver.FencingToken, id driver.VolumeID) error {
	if err := d.checkEpoch(ctx, f); err != nil {
		return err
	}
	jobs, _, err := d.listJobs(ctx, jobID(f.Cluster, ""))
	if err != nil {
		return err
	}
	for _, job := range jobs {
		metadata, _ := driver.DecodeMetadata(job.Meta[metaLabel])
		if metadata.Storage == id.Storage && slices.Contains(strings.Split(job.Meta[metaVolumes], ","), id.Name) {
			return model.Errorf(model.CodeConflict, "volume %s is in use by %s", id, metadata.Owner)
		}
	}
	volumes, err := d.listVolumes(ctx, f.Cluster, id.Storage)
	if err != nil {
		return err
	}
	for _, v := range volumes {
		if v.Name != volumeName(f.Cluster, id, v.replica) {
			continue
		}
		// Nomad rejects the deletion while an allocation that has the volume is still ending.
		if _, _, err := d.client.HostVolumes().Delete(&api.HostVolumeDeleteRequest{ID: v.ID}, writeOptions(ctx)); err != nil {
			return fmt.Errorf("delete volume %s: %w", v.Name, err)
		}
	}
	return nil
}

// volume is one replica's copy of a local volume.
type volume struct {
	*api.HostVolumeStub
	replica int
}

func (d *Driver) listVolumes(ctx context.Context, cluster, storage string) ([]volume, error) {
	prefix := storagePrefix(cluster, storage)
	q := queryOptions(ctx)
	q.Filter = fmt.Sprintf("Name contains %q", prefix)
	stubs, _, err := d.client.HostVolumes().List(nil, q)
	if err != nil {
		return nil, fmt.Errorf("list host volumes: %w", err)
	}
	var volumes []volume
	for _, stub := range stubs {
		digits, _, _ := strings.Cut(strings.TrimPrefix(stub.Name, prefix), "-")
		if replica, err := strconv.Atoi(digits); err == nil {
			volumes = append(volumes, volume{stub, replica})
		}
	}
	return volumes, nil
}
