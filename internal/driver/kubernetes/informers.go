package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

const bySet = "set"

// typedIndexer is the cached objects of one resource, by the name of the StatefulSet that they concern.
type typedIndexer[P metav1.Object] struct{ index cache.Indexer }

func (in typedIndexer[P]) listBySet(set string) []P {
	items, _ := in.index.ByIndex(bySet, set) // The index exists.
	objects := make([]P, len(items))
	for i, item := range items {
		objects[i] = item.(P)
	}
	return objects
}

// informers mirrors Regent's objects in a namespace.
type informers struct {
	sets           typedIndexer[*appsv1.StatefulSet]
	pods           typedIndexer[*corev1.Pod]
	services       typedIndexer[*corev1.Service]
	secrets        typedIndexer[*corev1.Secret]
	claims         typedIndexer[*corev1.PersistentVolumeClaim]
	createFailures typedIndexer[*corev1.Event]

	all      []cache.SharedIndexInformer
	onChange func(set string)
	onError  func(error)
}

func newInformers(a *api, onChange func(set string), onError func(error)) *informers {
	in := &informers{onChange: onChange, onError: onError}
	managed := metav1.ListOptions{LabelSelector: labelManagedBy + "=" + fieldManager}
	in.sets = addInformer(in, a.sets, managed, (*appsv1.StatefulSet).GetName)
	in.pods = addInformer(in, a.pods, managed, ownerSetName)
	in.services = addInformer(in, a.services, managed, ownerSetName)
	in.secrets = addInformer(in, a.secrets, managed, ownerSetName)
	in.claims = addInformer(in, a.claims, managed, ownerSetName)
	in.createFailures = addInformer(in, a.events, metav1.ListOptions{FieldSelector: "involvedObject.kind=StatefulSet,reason=FailedCreate"},
		func(e *corev1.Event) string { return e.InvolvedObject.Name })
	return in
}

func ownerSetName[P metav1.Object](o P) string { return setName(o.GetLabels()[labelStorage]) }

func addInformer[T any, P object[T]](in *informers, r resource[T, P], selectors metav1.ListOptions, set func(P) string) typedIndexer[P] {
	source := cache.NewFilteredListWatchFromClient(r.client, r.plural, r.namespace, func(o *metav1.ListOptions) {
		o.LabelSelector, o.FieldSelector = selectors.LabelSelector, selectors.FieldSelector
		if o.ResourceVersion == "0" {
			// "0" accepts any server's cache, which may be older than the last leader's writes.
			o.ResourceVersion = ""
		}
	})
	informer := cache.NewSharedIndexInformer(source, P(new(T)), 0, cache.Indexers{
		bySet: func(item any) ([]string, error) { return []string{set(item.(P))}, nil },
	})
	notify := func(item any) {
		if missed, ok := item.(cache.DeletedFinalStateUnknown); ok {
			item = missed.Obj
		}
		if o, ok := item.(P); ok {
			in.onChange(set(o))
		}
	}
	// These three fail only on an informer that has started.
	_ = informer.SetTransform(stripUnusedFields)
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: notify, DeleteFunc: notify, UpdateFunc: func(before, after any) { notify(before); notify(after) },
	})
	_ = informer.SetWatchErrorHandlerWithContext(func(_ context.Context, _ *cache.Reflector, err error) {
		if !apierrors.IsResourceExpired(err) && !errors.Is(err, io.EOF) {
			in.onError(fmt.Errorf("watch %s: %w", r.plural, err))
		}
	})
	in.all = append(in.all, informer)
	return typedIndexer[P]{informer.GetIndexer()}
}

// stripUnusedFields removes the managed fields and a Secret's data, which are never read from the cache.
func stripUnusedFields(item any) (any, error) {
	if o, ok := item.(metav1.Object); ok {
		o.SetManagedFields(nil)
	}
	if secret, ok := item.(*corev1.Secret); ok {
		secret.Data = nil
	}
	return item, nil
}

// collectObjects returns nil unless the named StatefulSet exists with a valid record. Regent then applies
// the deployment again, which repairs the record.
func (in *informers) collectObjects(name string) *observedObjects {
	sets := in.sets.listBySet(name)
	if len(sets) == 0 {
		return nil
	}
	s := &observedObjects{set: sets[0], record: decodeRecord[setRecord](sets[0]), claims: in.claims.listBySet(name)}
	cluster, id := parseOwner(s.set)
	if id == "" || s.record.Cluster != cluster || s.record.Label.ID != id {
		return nil
	}
	s.pods, s.secrets = filterByID(in.pods.listBySet(name), id), filterByID(in.secrets.listBySet(name), id)
	slices.SortFunc(s.pods, func(a, b *corev1.Pod) int { return podIndex(a.Name) - podIndex(b.Name) })
	for _, service := range filterByID(in.services.listBySet(name), id) {
		if service.Name == name {
			s.service = service
		}
	}
	s.createFailures = slices.DeleteFunc(in.createFailures.listBySet(name), func(e *corev1.Event) bool {
		// An event is kept after its cause is resolved. A pod that was created later shows that it is stale.
		return e.InvolvedObject.UID != s.set.UID || slices.ContainsFunc(s.pods, func(pod *corev1.Pod) bool {
			return pod.CreationTimestamp.After(e.LastTimestamp.Time)
		})
	})
	return s
}

func filterByID[P metav1.Object](objects []P, id string) []P {
	return slices.DeleteFunc(objects, func(o P) bool { return o.GetLabels()[labelID] != id })
}
