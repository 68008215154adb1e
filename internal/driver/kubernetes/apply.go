package kubernetes

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/csaupgrade"
	"k8s.io/client-go/util/retry"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// activeWrites holds the ids of the deployments being written, whose objects
// do not agree with each other yet.
type activeWrites struct{ ids sync.Map }

func (a *activeWrites) begin(id string) (end func()) {
	a.ids.Store(id, true)
	return func() { a.ids.Delete(id) }
}

func (a *activeWrites) has(id string) bool {
	_, ok := a.ids.Load(id)
	return ok
}

// Apply implements driver.Driver.
func (d *Driver) Apply(ctx context.Context, f driver.FencingToken, deployment driver.Deployment) error {
	err := d.apply(ctx, f, deployment)
	if apierrors.IsInvalid(err) {
		// Such as a pinned node port that is taken. Trying again would not help.
		return model.Errorf(model.CodeInvalid, "%v", err)
	}
	return err
}

// apply writes the StatefulSet first: that is the fenced write, and if Regent
// dies after it the watch reports the rest as drift.
func (d *Driver) apply(ctx context.Context, f driver.FencingToken, deployment driver.Deployment) error {
	if err := d.ValidateWorkload(deployment.Workload, nil); err != nil {
		return err
	}
	if err := d.checkEpoch(ctx, f); err != nil {
		return err
	}
	defer d.writes.begin(deployment.ID)()
	if err := d.checkUsedVolumes(ctx, f.Cluster, deployment); err != nil {
		return err
	}
	o := d.config.buildObjects(f, deployment)
	if err := retry.RetryOnConflict(conflictBackoff, func() error { return d.applySet(ctx, o) }); err != nil {
		return err
	}
	if err := d.api.secrets.apply(ctx, o.secret); err != nil {
		return err
	}
	if err := retry.RetryOnConflict(conflictBackoff, func() error { return d.applyService(ctx, o) }); err != nil {
		return err
	}
	return d.applyClaims(ctx, f.Cluster, deployment.Storage, o.claims)
}

// checkUsedVolumes comes before the StatefulSet, whose controller would recreate a missing claim empty.
func (d *Driver) checkUsedVolumes(ctx context.Context, cluster string, deployment driver.Deployment) error {
	if len(deployment.Used) == 0 {
		return nil
	}
	claims, err := d.listClaims(ctx, cluster, deployment.Storage)
	if err != nil {
		return err
	}
	return deployment.CheckUsed(func(v driver.VolumeID) bool {
		selector := volumeSelector(cluster, v).AsSelector()
		return slices.ContainsFunc(claims, func(c corev1.PersistentVolumeClaim) bool { return selector.Matches(labels.Set(c.Labels)) })
	})
}

func (d *Driver) listClaims(ctx context.Context, cluster, storage string) ([]corev1.PersistentVolumeClaim, error) {
	var list corev1.PersistentVolumeClaimList
	err := d.api.claims.list(ctx, labels.Set{labelCluster: cluster, labelStorage: storage}, &list)
	return list.Items, err
}

func (d *Driver) applySet(ctx context.Context, o desiredObjects) error {
	live, err := d.api.sets.get(ctx, o.set.Name)
	if err != nil {
		return err
	}
	next, record := o.set.DeepCopy(), o.record
	if live != nil {
		if record.Edited, err = validateUpdate(live, next, record); err != nil {
			return err
		}
		if live.Generation != decodeRecord[setRecord](live).Generation {
			if live, err = takeFieldOwnership(ctx, d.api.sets, live); err != nil {
				return err
			}
		}
	}
	setPrecondition(next, live)
	// Defaults and admission webhooks alter the spec, so only the server knows what will be stored.
	stored, err := d.api.sets.dryRunApply(ctx, next)
	if err != nil {
		return err
	}
	record.Generation, record.Template = stored.Generation, computeDigest(stored.Spec.Template)
	next.Annotations = buildAnnotations(record)
	return d.api.sets.apply(ctx, next)
}

// validateUpdate checks that next may replace live, copies live's immutable claim templates to next, and
// returns the value for setRecord.Edited.
func validateUpdate(live, next *appsv1.StatefulSet, record setRecord) (edited string, err error) {
	before := decodeRecord[setRecord](live)
	switch cluster, id := parseOwner(live); {
	case cluster != record.Cluster:
		return "", fmt.Errorf("StatefulSet %s belongs to Regent cluster %q, not %q", live.Name, cluster, record.Cluster)
	case id != record.Label.ID:
		return "", fmt.Errorf("StatefulSet %s of the earlier instance %s still has the volumes", live.Name, id)
	case live.DeletionTimestamp != nil:
		return "", fmt.Errorf("StatefulSet %s is still being deleted", live.Name)
	}
	if err := record.CheckEpoch(before.Epoch); err != nil {
		return "", err
	}
	for _, desired := range next.Spec.VolumeClaimTemplates {
		if !hasTemplate(live, desired.Name) {
			return "", model.Errorf(model.CodeInvalid, "%s cannot be added to StatefulSet %s: delete the instance, which keeps its data, and create it again", desired.Name, live.Name)
		}
	}
	next.Spec.VolumeClaimTemplates = live.Spec.VolumeClaimTemplates
	if before.Generation == 0 || before.Generation == live.Generation || before.Template == computeDigest(live.Spec.Template) {
		return before.Edited, nil
	}
	if live.Status.ObservedGeneration != live.Generation {
		// No pod has been made from the edit yet.
		return before.Edited, nil
	}
	return live.Status.UpdateRevision, nil
}

func hasTemplate(set *appsv1.StatefulSet, name string) bool {
	return slices.ContainsFunc(set.Spec.VolumeClaimTemplates, func(c corev1.PersistentVolumeClaim) bool { return c.Name == name })
}

// takeFieldOwnership transfers the spec fields of other field managers to Regent, since an apply removes
// only the fields of its own manager. It returns the updated object.
func takeFieldOwnership[T any, P object[T]](ctx context.Context, r resource[T, P], live P) (P, error) {
	entries, editors := live.GetManagedFields(), sets.New[string]()
	for i, e := range entries {
		ours := e.Manager == fieldManager && e.Operation == metav1.ManagedFieldsOperationApply
		if !ours && e.Subresource == "" && e.FieldsV1 != nil && bytes.Contains(encodeJSON(e.FieldsV1), []byte(`"f:spec"`)) {
			// The library merges only updates, and one for each name.
			entries[i].Manager, entries[i].Operation = fmt.Sprint("editor-", i), metav1.ManagedFieldsOperationUpdate
			editors.Insert(entries[i].Manager)
		}
	}
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(live, editors, fieldManager)
	if err != nil || patch == nil {
		return live, err
	}
	return r.patch(ctx, live.GetName(), types.JSONPatchType, patch)
}

func (d *Driver) applyService(ctx context.Context, o desiredObjects) error {
	live, err := d.api.services.get(ctx, o.set.Name)
	switch {
	case err != nil:
	case live == nil:
	case o.service == nil, (live.Spec.ClusterIP == corev1.ClusterIPNone) != (d.config.ServiceType == Headless):
		err = d.api.services.delete(ctx, live, metav1.DeletePropagationBackground)
	case serviceDigest(live.Spec) != o.record.Service:
		_, err = takeFieldOwnership(ctx, d.api.services, live)
	}
	if err != nil || o.service == nil {
		return err
	}
	return d.api.services.apply(ctx, o.service)
}

// applyClaims creates the missing claims and grows the small ones. It changes
// nothing else in a claim, which keeps the storage class that it was made with.
func (d *Driver) applyClaims(ctx context.Context, cluster, storage string, desired []*corev1.PersistentVolumeClaim) error {
	if len(desired) == 0 {
		return nil
	}
	existing, err := d.listClaims(ctx, cluster, storage)
	if err != nil {
		return err
	}
	for _, claim := range desired {
		var err error
		i := slices.IndexFunc(existing, func(c corev1.PersistentVolumeClaim) bool { return c.Name == claim.Name })
		size := claim.Spec.Resources.Requests.Storage()
		if i < 0 {
			err = d.api.claims.create(ctx, claim)
		} else if canGrow(&existing[i], size.Value()) {
			patch := fmt.Appendf(nil, `{"spec":{"resources":{"requests":{"storage":%q}}}}`, size)
			_, err = d.api.claims.patch(ctx, claim.Name, types.MergePatchType, patch)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// canGrow is false for a claim that is not bound, which Kubernetes does not resize.
func canGrow(claim *corev1.PersistentVolumeClaim, bytes int64) bool {
	return claim.Status.Phase == corev1.ClaimBound && claim.Spec.Resources.Requests.Storage().Value() < bytes
}

// Remove implements driver.Driver. The StatefulSet is deleted last, so that the watch reports an
// interrupted removal, and with foreground propagation, so that it exists until its pods are deleted.
func (d *Driver) Remove(ctx context.Context, f driver.FencingToken, id string) error {
	if err := d.checkEpoch(ctx, f); err != nil {
		return err
	}
	defer d.writes.begin(id)()
	ours := deploymentSelector(f.Cluster, id)
	for _, dependents := range []collection{d.api.services.collection, d.api.secrets.collection} {
		if err := dependents.deleteAll(ctx, ours); err != nil {
			return err
		}
	}
	var found appsv1.StatefulSetList
	if err := d.api.sets.list(ctx, ours, &found); err != nil {
		return err
	}
	for i := range found.Items {
		if err := d.api.sets.delete(ctx, &found.Items[i], metav1.DeletePropagationForeground); err != nil {
			return err
		}
	}
	// Pods that were orphaned from the StatefulSet are not garbage collected.
	return d.api.pods.deleteAll(ctx, ours)
}

// Purge implements driver.Driver.
func (d *Driver) Purge(ctx context.Context, f driver.FencingToken, v driver.VolumeID) error {
	if err := d.checkEpoch(ctx, f); err != nil {
		return err
	}
	set, err := d.api.sets.get(ctx, setName(v.Storage))
	if err != nil {
		return err
	}
	if set != nil {
		_, mounted := decodeRecord[setRecord](set).Volumes[v.Name]
		if cluster, _ := parseOwner(set); cluster == f.Cluster && (mounted || hasTemplate(set, podVolumeName(v.Name))) {
			return fmt.Errorf("volume %s is in use by StatefulSet %s", v, set.Name)
		}
	}
	ours := volumeSelector(f.Cluster, v)
	if err := d.api.claims.deleteAll(ctx, ours); err != nil {
		return err
	}
	// A claim and its data are not deleted while a pod uses it.
	err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, requestTimeout, true, func(ctx context.Context) (bool, error) {
		var remaining corev1.PersistentVolumeClaimList
		err := d.api.claims.list(ctx, ours, &remaining)
		return len(remaining.Items) == 0, err
	})
	if err != nil {
		return fmt.Errorf("wait for the deletion of the claims of volume %s: %w", v, err)
	}
	return nil
}
