package kubernetes

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/rollingupdate"
	"github.com/regent-cp/regent/model"
)

// observedObjects holds the cluster's objects for one deployment. They are shared with the informers, and
// must not be modified.
type observedObjects struct {
	set     *appsv1.StatefulSet
	record  setRecord
	pods    []*corev1.Pod // In ascending order of index.
	service *corev1.Service
	secrets []*corev1.Secret
	claims  []*corev1.PersistentVolumeClaim
	// createFailures are the events that say why a pod could not be created.
	createFailures []*corev1.Event
}

func (s *observedObjects) replicaCount() int { return int(*s.set.Spec.Replicas) }

func (s *observedObjects) findPod(index int) *corev1.Pod {
	for _, pod := range s.pods {
		if podIndex(pod.Name) == index {
			return pod
		}
	}
	return nil
}

// isEdited reports whether someone else has changed the StatefulSet.
func (s *observedObjects) isEdited() bool { return s.set.Generation != s.record.Generation }

func (s *observedObjects) hasSecret() bool {
	return slices.ContainsFunc(s.secrets, func(secret *corev1.Secret) bool { return secret.Name == s.record.Secret })
}

// isIncomplete reports whether the other objects are not as the StatefulSet's record says.
func (s *observedObjects) isIncomplete() bool {
	service := ""
	if s.service != nil {
		service = serviceDigest(s.service.Spec)
		for _, p := range s.service.Spec.Ports {
			if slices.Contains(s.record.NodePorts, p.Port) && p.NodePort != p.Port {
				return true
			}
		}
	}
	if service != s.record.Service || !s.hasSecret() {
		return true
	}
	for name, volume := range s.record.Volumes {
		names := []string{sharedClaimName(s.record.Label.Storage, name)}
		if volume.Class != model.VolumeShared || s.replicaCount() == 0 {
			names = nil
			for replica := range s.replicaCount() {
				names = append(names, localClaimName(s.record.Label.Storage, name, replica))
			}
		}
		for _, name := range names {
			i := slices.IndexFunc(s.claims, func(c *corev1.PersistentVolumeClaim) bool { return c.Name == name })
			if i < 0 || canGrow(s.claims[i], volume.SizeMB<<20) {
				return true
			}
		}
	}
	return false
}

// podVersion returns the pod's workload version, or the zero value if it was created from an external edit.
func (s *observedObjects) podVersion(pod *corev1.Pod) driver.WorkloadVersion {
	revision := pod.Labels[appsv1.StatefulSetRevisionLabel]
	if revision == s.record.Edited && revision != s.set.Status.UpdateRevision {
		return driver.WorkloadVersion{}
	}
	return decodeRecord[podRecord](pod).WorkloadVersion
}

// observe describes the deployment, all but Drifted and the replicas' Output. crashes has a counter for each pod.
func (s *observedObjects) observe(crashes map[types.UID]*rollingupdate.CrashCounter, now time.Time) *driver.Observation {
	o := &driver.Observation{Cluster: s.record.Cluster, DeploymentMetadata: s.record.Label, Removing: s.set.DeletionTimestamp != nil}
	for _, pod := range s.pods {
		r := driver.Replica{Index: podIndex(pod.Name), WorkloadVersion: s.podVersion(pod), Node: pod.Spec.NodeName, Endpoints: s.resolveEndpoints(pod)}
		r.Phase, r.Reason = computePhase(pod, crashes[pod.UID], now)
		for _, c := range pod.Status.ContainerStatuses {
			if c.Name == mainContainer { // A webhook may have added others.
				r.Restarts = int(c.RestartCount)
			}
		}
		if r.Phase == driver.Ready && r.WorkloadVersion == o.WorkloadVersion && len(r.Endpoints) < len(decodeRecord[podRecord](pod).Ports) {
			r.Phase, r.Reason = driver.Starting, "its Service has no address yet"
		}
		if c := findCondition(pod, corev1.PodScheduled); c.Status == corev1.ConditionFalse && r.Phase != driver.Stopping {
			o.Blocked = cmp.Or(o.Blocked, c.Message, c.Reason)
		}
		o.Replicas = append(o.Replicas, r)
	}
	for index := range s.replicaCount() {
		if s.findPod(index) == nil && !o.Removing {
			o.Replicas = append(o.Replicas, driver.Replica{Index: index, WorkloadVersion: o.WorkloadVersion, Phase: driver.Starting})
			o.Blocked = cmp.Or(o.Blocked, s.lastCreateFailure())
		}
	}
	slices.SortFunc(o.Replicas, func(a, b driver.Replica) int { return a.Index - b.Index })
	return o
}

// lastCreateFailure is the latest reason for which a pod was not created, such as a quota.
func (s *observedObjects) lastCreateFailure() string {
	if len(s.createFailures) == 0 {
		return ""
	}
	return slices.MaxFunc(s.createFailures, func(a, b *corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }).Message
}

func (s *observedObjects) resolveEndpoints(pod *corev1.Pod) map[string]string {
	if s.service == nil {
		return nil
	}
	var endpoints map[string]string
	for _, name := range decodeRecord[podRecord](pod).Ports {
		if host, port := resolveAddress(s.service, pod, portName(name)); host != "" && port != 0 {
			if endpoints == nil {
				endpoints = map[string]string{}
			}
			endpoints[name] = net.JoinHostPort(host, strconv.Itoa(int(port)))
		}
	}
	return endpoints
}

// resolveAddress returns the host and port at which clients reach the named port of pod.
func resolveAddress(service *corev1.Service, pod *corev1.Pod, name string) (host string, port int32) {
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Name == name })
	if i < 0 {
		return "", 0
	}
	served := service.Spec.Ports[i]
	switch {
	case service.Spec.Type == corev1.ServiceTypeNodePort:
		return pod.Status.HostIP, served.NodePort
	case service.Spec.Type == corev1.ServiceTypeLoadBalancer:
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			return cmp.Or(ingress.IP, ingress.Hostname), served.Port
		}
	case service.Spec.ClusterIP != corev1.ClusterIPNone:
		return service.Spec.ClusterIP, served.Port
	default:
		for _, c := range pod.Spec.Containers {
			for _, p := range c.Ports {
				if p.Name == name {
					return pod.Status.PodIP, p.ContainerPort
				}
			}
		}
	}
	return "", 0
}
