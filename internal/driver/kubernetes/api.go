package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// fieldManager is Regent's name in server-side apply and in the managed-by label.
const fieldManager = "regent"

const requestTimeout = 30 * time.Second

// api reaches the few resources that the driver uses. The generated clientset
// would link, and register at start-up, every API group that there is.
type api struct {
	core       *rest.RESTClient
	sets       resource[appsv1.StatefulSet, *appsv1.StatefulSet]
	pods       resource[corev1.Pod, *corev1.Pod]
	services   resource[corev1.Service, *corev1.Service]
	secrets    resource[corev1.Secret, *corev1.Secret]
	claims     resource[corev1.PersistentVolumeClaim, *corev1.PersistentVolumeClaim]
	configMaps resource[corev1.ConfigMap, *corev1.ConfigMap]
	events     resource[corev1.Event, *corev1.Event]
	nodes      resource[corev1.Node, *corev1.Node]
}

func newAPI(credentials *rest.Config, namespace string) (*api, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), appsv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	connections, err := rest.HTTPClientFor(credentials)
	if err != nil {
		return nil, err
	}
	group := func(path string, version schema.GroupVersion) (*rest.RESTClient, error) {
		config := rest.CopyConfig(credentials)
		config.APIPath, config.GroupVersion = path, &version
		config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
		return rest.RESTClientForConfigAndClient(config, connections)
	}
	core, err := group("/api", corev1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	apps, err := group("/apis", appsv1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	a := &api{core: core}
	a.sets.collection = collection{apps, "statefulsets", namespace}
	a.pods.collection = collection{core, "pods", namespace}
	a.services.collection = collection{core, "services", namespace}
	a.secrets.collection = collection{core, "secrets", namespace}
	a.claims.collection = collection{core, "persistentvolumeclaims", namespace}
	a.configMaps.collection = collection{core, "configmaps", namespace}
	a.events.collection = collection{core, "events", namespace}
	a.nodes.collection = collection{core, "nodes", ""}
	return a, nil
}

// collection is the API path of one resource type.
type collection struct {
	client    *rest.RESTClient
	plural    string
	namespace string
}

func (c collection) request(verb string) *rest.Request {
	return c.client.Verb(verb).NamespaceIfScoped(c.namespace, c.namespace != "").Resource(c.plural)
}

func (c collection) do(ctx context.Context, operation string, r *rest.Request, into runtime.Object) error {
	result := r.Timeout(requestTimeout).Do(ctx)
	err := result.Error()
	if err == nil && into != nil {
		err = result.Into(into)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", operation, c.plural, err)
	}
	return nil
}

func (c collection) list(ctx context.Context, selector labels.Set, into runtime.Object) error {
	return c.do(ctx, "list", c.request("GET").Param("labelSelector", selector.String()), into)
}

// delete deletes o by its UID, so never a later object with the same name.
func (c collection) delete(ctx context.Context, o metav1.Object, dependents metav1.DeletionPropagation) error {
	options := &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(o.GetUID())), PropagationPolicy: &dependents}
	err := c.do(ctx, "delete "+o.GetName()+" from", c.request("DELETE").Name(o.GetName()).Body(options), nil)
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

func (c collection) deleteAll(ctx context.Context, selector labels.Set) error {
	return c.do(ctx, "delete "+selector.String()+" from", c.request("DELETE").Param("labelSelector", selector.String()), nil)
}

// object is a pointer to an API type.
type object[T any] interface {
	*T
	metav1.Object
	runtime.Object
}

// resource is a collection whose items are of type T.
type resource[T any, P object[T]] struct{ collection }

// get returns nil if there is no such object.
func (r resource[T, P]) get(ctx context.Context, name string) (P, error) {
	found := P(new(T))
	if err := r.do(ctx, "get "+name+" from", r.request("GET").Name(name), found); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return found, nil
}

// create leaves an existing object as it is.
func (r resource[T, P]) create(ctx context.Context, o P) error {
	err := r.do(ctx, "create "+o.GetName()+" in", r.request("POST").Param("fieldManager", fieldManager).Body(o), nil)
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func (r resource[T, P]) patch(ctx context.Context, name string, kind types.PatchType, patch []byte) (P, error) {
	result := P(new(T))
	request := r.request("PATCH").SetHeader("Content-Type", string(kind)).Name(name).Param("fieldManager", fieldManager).Body(patch)
	return result, r.do(ctx, "patch "+name+" in", request, result)
}

// apply is a server-side apply. If o has a resource version, that is its condition.
func (r resource[T, P]) apply(ctx context.Context, o P) error {
	return r.sendApply(ctx, r.request("PATCH"), o, nil)
}

// dryRunApply returns the object that apply would store.
func (r resource[T, P]) dryRunApply(ctx context.Context, o P) (P, error) {
	result := P(new(T))
	return result, r.sendApply(ctx, r.request("PATCH").Param("dryRun", metav1.DryRunAll), o, result)
}

func (r resource[T, P]) sendApply(ctx context.Context, request *rest.Request, o P, into runtime.Object) error {
	body, err := json.Marshal(o)
	if err != nil {
		return err
	}
	request.SetHeader("Content-Type", string(types.ApplyYAMLPatchType)).Name(o.GetName()).
		Param("fieldManager", fieldManager).Param("force", "true").Body(body)
	return r.do(ctx, "apply "+o.GetName()+" to", request, into)
}

// setPrecondition makes the apply of next fail unless the stored object is still live, which is nil if there was none.
func setPrecondition[T any, P object[T]](next, live P) {
	if live == nil {
		// Creation ignores the version, and no object has this one.
		next.SetResourceVersion("1")
		return
	}
	next.SetUID(live.GetUID())
	next.SetResourceVersion(live.GetResourceVersion())
}
