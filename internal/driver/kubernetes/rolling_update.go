package kubernetes

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/rollingupdate"
)

// isSynced reports whether the StatefulSet controller would create a pod from Regent's current template.
func (s *observedObjects) isSynced() bool {
	return s.set.DeletionTimestamp == nil && !s.isEdited() && s.set.Status.ObservedGeneration == s.set.Generation && s.hasSecret()
}

// describeUpdate returns the state of each replica in o that the StatefulSet should have.
func (s *observedObjects) describeUpdate(o *driver.Observation) []rollingupdate.Replica {
	var replicas []rollingupdate.Replica
	for _, r := range o.Replicas {
		if r.Index < s.replicaCount() {
			replicas = append(replicas, rollingupdate.Replica{Index: r.Index, Phase: r.Phase, Outdated: r.WorkloadVersion != o.WorkloadVersion})
		}
	}
	return replicas
}

// findUnusedSecrets returns those that neither the template nor any pod refers to.
func (s *observedObjects) findUnusedSecrets() (unused []*corev1.Secret) {
	used := map[string]bool{s.record.Secret: true}
	for _, pod := range s.pods {
		used[decodeRecord[podRecord](pod).Secret] = true
	}
	for _, secret := range s.secrets {
		if !used[secret.Name] {
			unused = append(unused, secret)
		}
	}
	return unused
}

// advanceUpdate deletes the pods that rollingupdate selects from replicas, and the unused
// Secrets. requeue is true while paused with work left, since a resume causes no event.
func (d *Driver) advanceUpdate(ctx context.Context, f driver.FencingToken, s *observedObjects, replicas []rollingupdate.Replica) (requeue bool, err error) {
	if s.record.Cluster != f.Cluster || !s.isSynced() {
		return false, nil
	}
	paused := d.paused.Load()
	indexes, secrets := rollingupdate.SelectReplicas(replicas, paused), s.findUnusedSecrets()
	if paused {
		return len(secrets) > 0 || slices.ContainsFunc(replicas, func(r rollingupdate.Replica) bool { return r.Outdated }), nil
	}
	if len(indexes)+len(secrets) == 0 {
		return false, nil
	}
	// The informers may lag behind a revert or a new leader.
	if err := d.checkEpoch(ctx, f); err != nil {
		return false, err
	}
	live, err := d.api.sets.get(ctx, s.set.Name)
	if err != nil || live == nil || live.UID != s.set.UID || live.Generation != s.set.Generation {
		return false, err
	}
	for _, index := range indexes {
		if err := d.api.pods.delete(ctx, s.findPod(index), metav1.DeletePropagationBackground); err != nil {
			return false, err
		}
	}
	for _, secret := range secrets {
		if err := d.api.secrets.delete(ctx, secret, metav1.DeletePropagationBackground); err != nil {
			return false, err
		}
	}
	return false, nil
}
