package kubernetes

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/regent-cp/regent/internal/driver"
)

// How much of a failed replica's log is read for its observation, and how long that may take.
const (
	maxOutputReadBytes = 1 << 20
	outputTimeout      = 3 * time.Second
)

// Logs implements driver.Driver. Kubernetes keeps logs only as long as their pod.
func (d *Driver) Logs(ctx context.Context, q driver.LogQuery) (io.ReadCloser, error) {
	var pods corev1.PodList
	if err := d.api.pods.list(ctx, deploymentSelector(q.Cluster, q.ID), &pods); err != nil {
		return nil, err
	}
	for i := range pods.Items {
		pod := &pods.Items[i]
		c := findActiveContainer(pod)
		if podIndex(pod.Name) != q.Replica || c.State.Running == nil && c.State.Terminated == nil && c.LastTerminationState.Terminated == nil {
			continue
		}
		stream, err := d.logRequest(pod, q.Tail).Param("follow", strconv.FormatBool(q.Follow)).Stream(ctx)
		if err != nil {
			return nil, fmt.Errorf("read the log of pod %s: %w", pod.Name, err)
		}
		return stream, nil
	}
	return nil, driver.ErrNoLogs
}

func (d *Driver) logRequest(pod *corev1.Pod, tail int) *rest.Request {
	r := d.api.pods.request("GET").Name(pod.Name).SubResource("log").Param("container", findActiveContainer(pod).Name)
	if tail >= 0 {
		r.Param("tailLines", strconv.Itoa(tail))
	}
	return r
}

// containerAttempt identifies one run of a container.
type containerAttempt struct {
	pod     types.UID
	started int64
}

// addOutput sets the Output of each failed replica in o from its last failed attempt. Kubernetes could put
// that in the pod's status, but programs print secrets. cached is the result of the previous call.
func (d *Driver) addOutput(ctx context.Context, s *observedObjects, o *driver.Observation, cached map[containerAttempt]string) map[containerAttempt]string {
	ctx, cancel := context.WithTimeout(ctx, outputTimeout)
	defer cancel()
	outputs := map[containerAttempt]string{}
	for i, r := range o.Replicas {
		if r.Phase != driver.Failed {
			continue
		}
		pod := s.findPod(r.Index)
		c := findActiveContainer(pod)
		exit, previous := c.State.Terminated, false
		if exit == nil {
			exit, previous = c.LastTerminationState.Terminated, true
		}
		if exit == nil {
			continue
		}
		key := containerAttempt{pod.UID, exit.StartedAt.Unix()}
		output, ok := cached[key]
		if !ok {
			text, err := d.logRequest(pod, driver.OutputLines).Param("previous", strconv.FormatBool(previous)).Param("limitBytes", strconv.Itoa(maxOutputReadBytes)).DoRaw(ctx)
			if err != nil {
				continue // The Reason is reported without the Output.
			}
			if len(text) < maxOutputReadBytes { // Otherwise its last line is cut short.
				output = driver.TruncateOutput(text)
			}
		}
		outputs[key], o.Replicas[i].Output = output, output
	}
	return outputs
}
