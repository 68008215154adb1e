package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// metricsSample is an item of the metrics API: a node's with Usage, or a pod's with Containers.
type metricsSample struct {
	Metadata   metav1.ObjectMeta   `json:"metadata"`
	Timestamp  time.Time           `json:"timestamp"`
	Window     metav1.Duration     `json:"window"`
	Usage      corev1.ResourceList `json:"usage"`
	Containers []struct {
		Usage corev1.ResourceList `json:"usage"`
	} `json:"containers"`
}

// listMetrics returns nothing if the cluster has no metrics API.
func (d *Driver) listMetrics(ctx context.Context, resource string, selector labels.Set) ([]metricsSample, error) {
	body, err := d.api.core.Get().AbsPath("/apis/metrics.k8s.io/v1beta1", resource).Param("labelSelector", selector.String()).
		SetHeader("Accept", "application/json").Timeout(requestTimeout).DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("list %s from the metrics API: %w", resource, err)
	}
	var list struct {
		Items []metricsSample `json:"items"`
	}
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, fmt.Errorf("decode %s from the metrics API: %w", resource, err)
	}
	return list.Items, nil
}

func toResources(list corev1.ResourceList) model.Resources {
	return model.Resources{CPU: float64(list.Cpu().MilliValue()) / 1000, MemoryMB: list.Memory().Value() >> 20}
}

// Nodes implements driver.UsageProvider. Reserved counts Regent's pods in this namespace, the only ones that it may read.
func (d *Driver) Nodes(ctx context.Context) ([]model.Node, error) {
	var list corev1.NodeList
	if err := d.api.nodes.list(ctx, nil, &list); err != nil {
		return nil, err
	}
	var pods corev1.PodList
	if err := d.api.pods.list(ctx, labels.Set{labelManagedBy: fieldManager}, &pods); err != nil {
		return nil, err
	}
	nodes := make([]model.Node, len(list.Items))
	byName := map[string]*model.Node{}
	for i, n := range list.Items {
		nodes[i] = model.Node{Name: n.Name, Capacity: toResources(n.Status.Allocatable), Reserved: &model.Resources{}}
		nodes[i].Healthy, nodes[i].Reason = describeNodeHealth(&n)
		byName[n.Name] = &nodes[i]
	}
	for _, pod := range pods.Items {
		if n := byName[pod.Spec.NodeName]; n != nil {
			for _, c := range pod.Spec.Containers {
				requested := toResources(c.Resources.Requests)
				n.Reserved.CPU += requested.CPU
				n.Reserved.MemoryMB += requested.MemoryMB
			}
		}
	}
	samples, _ := d.listMetrics(ctx, "nodes", nil) // Without them, use is absent and the rest still holds.
	for _, s := range samples {
		if n := byName[s.Metadata.Name]; n != nil {
			n.Used = new(toResources(s.Usage))
		}
	}
	return nodes, nil
}

func describeNodeHealth(n *corev1.Node) (healthy bool, reason string) {
	for _, c := range n.Status.Conditions {
		switch {
		case c.Type != corev1.NodeReady:
		case c.Status != corev1.ConditionTrue:
			return false, formatReason(c.Reason, c.Message)
		case n.Spec.Unschedulable:
			return true, "cordoned"
		default:
			return true, ""
		}
	}
	return false, "the node has no Ready condition"
}

// Usage implements driver.UsageProvider.
func (d *Driver) Usage(ctx context.Context, cluster string) ([]driver.Usage, error) {
	samples, err := d.listMetrics(ctx, path.Join("namespaces", d.config.Namespace, "pods"), labels.Set{labelCluster: cluster})
	if err != nil {
		return nil, err
	}
	var usage []driver.Usage
	for _, s := range samples {
		if len(s.Containers) == 0 {
			continue
		}
		u := driver.Usage{ID: s.Metadata.Labels[labelID], Replica: podIndex(s.Metadata.Name), At: s.Timestamp}
		var cores float64
		for _, c := range s.Containers {
			u.MemoryBytes += c.Usage.Memory().Value()
			cores += c.Usage.Cpu().AsApproximateFloat64()
		}
		u.CPUSeconds = d.cpu.Add(fmt.Sprint(u.ID, "/", u.Replica), s.Timestamp, s.Window.Duration, cores)
		usage = append(usage, u)
	}
	return usage, nil
}

// VolumeUsage implements driver.UsageProvider. Only kubelet knows it, and the right to
// ask kubelet is also the right to run commands in every pod, so it is absent.
func (*Driver) VolumeUsage(context.Context, string) ([]driver.VolumeUsage, error) { return nil, nil }
