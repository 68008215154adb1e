package kubernetes

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// desiredObjects holds the Kubernetes objects that are built from a deployment.
type desiredObjects struct {
	set     *appsv1.StatefulSet
	record  setRecord
	secret  *corev1.Secret
	service *corev1.Service // Nil without ports.
	claims  []*corev1.PersistentVolumeClaim
}

func (c Config) buildObjects(f driver.FencingToken, d driver.Deployment) desiredObjects {
	w, name := d.Workload, setName(d.Storage)
	meta := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: name, Labels: withOwnerLabels(deploymentSelector(f.Cluster, d.ID), d.DeploymentMetadata)}
	}
	o := desiredObjects{record: setRecord{FencingToken: f, Label: d.DeploymentMetadata, Volumes: w.Volumes}}

	// The name covers the secrets' versions: a digest of their values would help to guess them.
	o.record.Secret = name + "-" + computeDigest(struct {
		ID, Hash string
		Data     map[string][]byte
	}{d.ID, w.Hash(), buildSecretData(driver.Deployment{Workload: w})})
	o.secret = &corev1.Secret{
		APIVersion: "v1", Kind: "Secret", ObjectMeta: meta(o.record.Secret),
		Immutable: new(true), Data: buildSecretData(d),
	}
	if len(w.Ports) > 0 {
		o.service = &corev1.Service{
			APIVersion: "v1", Kind: "Service", ObjectMeta: meta(name),
			Spec: c.buildServiceSpec(f.Cluster, d),
		}
	}
	o.set = &appsv1.StatefulSet{
		APIVersion: "apps/v1", Kind: "StatefulSet", ObjectMeta: meta(name),
		Spec: appsv1.StatefulSetSpec{
			Replicas:            new(int32(w.Replicas)),
			ServiceName:         name,
			Selector:            &metav1.LabelSelector{MatchLabels: deploymentSelector(f.Cluster, d.ID)},
			Template:            buildPodTemplate(f.Cluster, d, o.record.Secret),
			PodManagementPolicy: appsv1.ParallelPodManagement,
			UpdateStrategy:      appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
			PersistentVolumeClaimRetentionPolicy: &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{
				WhenDeleted: appsv1.RetainPersistentVolumeClaimRetentionPolicyType,
				WhenScaled:  appsv1.RetainPersistentVolumeClaimRetentionPolicyType,
			},
		},
	}
	for _, volume := range sortedKeys(w.Volumes) {
		if w.Volumes[volume].Class == model.VolumeShared {
			if w.Replicas > 0 { // A stop is never rejected, so it must not recreate a missing claim.
				o.claims = append(o.claims, c.buildClaim(f.Cluster, d, volume, sharedClaimName(d.Storage, volume)))
			}
			continue
		}
		o.set.Spec.VolumeClaimTemplates = append(o.set.Spec.VolumeClaimTemplates, *c.buildClaim(f.Cluster, d, volume, podVolumeName(volume)))
		for replica := range w.Replicas {
			o.claims = append(o.claims, c.buildClaim(f.Cluster, d, volume, localClaimName(d.Storage, volume, replica)))
		}
	}
	if o.service != nil {
		o.record.Service = serviceDigest(o.service.Spec)
		for _, p := range o.service.Spec.Ports {
			if p.NodePort != 0 {
				o.record.NodePorts = append(o.record.NodePorts, p.NodePort)
			}
		}
	}
	return o
}

func (c Config) buildClaim(cluster string, d driver.Deployment, volume, name string) *corev1.PersistentVolumeClaim {
	mode, class := corev1.ReadWriteOnce, c.StorageClasses.Local
	if d.Workload.Volumes[volume].Class == model.VolumeShared {
		mode, class = corev1.ReadWriteMany, c.StorageClasses.Shared
	}
	claim := &corev1.PersistentVolumeClaim{
		APIVersion: "v1", Kind: "PersistentVolumeClaim",
		Name: name, Labels: withOwnerLabels(volumeSelector(cluster, driver.VolumeID{Storage: d.Storage, Name: volume}), d.DeploymentMetadata),
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{mode},
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: newMebibyteQuantity(d.Workload.Volumes[volume].SizeMB)},
			},
		},
	}
	if class != "" {
		claim.Spec.StorageClassName = &class
	}
	return claim
}

// buildServiceSpec targets ports by name, so old and new pods both serve while a number changes.
func (c Config) buildServiceSpec(cluster string, d driver.Deployment) corev1.ServiceSpec {
	spec := corev1.ServiceSpec{Type: corev1.ServiceType(c.ServiceType), Selector: deploymentSelector(cluster, d.ID)}
	if c.ServiceType == Headless {
		spec.Type, spec.ClusterIP = corev1.ServiceTypeClusterIP, corev1.ClusterIPNone
	}
	for _, name := range sortedKeys(d.Workload.Ports) {
		p := d.Workload.Ports[name]
		port := corev1.ServicePort{Name: portName(name), Protocol: corev1.ProtocolTCP, Port: int32(portNumber(p)), TargetPort: intstr.FromString(portName(name))}
		if c.ServiceType == NodePort {
			port.NodePort = int32(p.Pinned)
		}
		spec.Ports = append(spec.Ports, port)
	}
	return spec
}

// serviceDigest covers what Regent chooses, and nothing that the cluster allocates.
func serviceDigest(spec corev1.ServiceSpec) string {
	chosen := []string{string(spec.Type), fmt.Sprint(spec.ClusterIP == corev1.ClusterIPNone, spec.Selector)}
	for _, p := range spec.Ports {
		chosen = append(chosen, fmt.Sprintln(p.Name, p.Protocol, p.Port, p.TargetPort.String()))
	}
	slices.Sort(chosen)
	return computeDigest(chosen)
}
