package kubernetes

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

const (
	keyPrefix = "regent-cp.github.io/"

	labelManagedBy = "app.kubernetes.io/managed-by"
	labelCluster   = keyPrefix + "cluster"
	labelID        = keyPrefix + "id"
	labelTenant    = keyPrefix + "tenant"
	labelStorage   = keyPrefix + "storage"
	labelVolume    = keyPrefix + "volume"

	// annotationRecord holds a setRecord on a StatefulSet, and a podRecord on a pod.
	annotationRecord = keyPrefix + "record"
)

// setRecord is the annotation that Regent writes with a StatefulSet's spec.
type setRecord struct {
	driver.FencingToken
	Label driver.DeploymentMetadata `json:"label"`
	// Generation and Template, a digest, are the results of Regent's write, so other values indicate an external edit.
	Generation int64  `json:"generation"`
	Template   string `json:"template"`
	// Edited is the revision of the last template that someone else wrote. Its pods are out of date.
	Edited string `json:"edited,omitempty"`
	// Service is the digest of the Service's spec, if there is one.
	Service string `json:"service,omitempty"`
	// NodePorts holds the pinned ones, which a digest cannot tell from those that the cluster allocates.
	NodePorts []int32                 `json:"node_ports,omitempty"`
	Secret    string                  `json:"secret"`
	Volumes   map[string]model.Volume `json:"volumes,omitempty"`
}

// podRecord is the annotation that identifies a pod's template.
type podRecord struct {
	driver.WorkloadVersion
	Ports  []string `json:"ports,omitempty"`
	Secret string   `json:"secret"`
}

// decodeRecord returns the zero value if the record is missing or damaged.
func decodeRecord[R setRecord | podRecord](o metav1.Object) (record R) {
	var decoded R
	if json.Unmarshal([]byte(o.GetAnnotations()[annotationRecord]), &decoded) != nil {
		return record
	}
	return decoded
}

func buildAnnotations[R setRecord | podRecord](record R) map[string]string {
	return map[string]string{annotationRecord: string(encodeJSON(record))}
}

func encodeJSON[T any](v T) []byte {
	data, _ := json.Marshal(v) // Records and API types always encode.
	return data
}

func computeDigest[T any](v T) string {
	sum := sha256.Sum256(encodeJSON(v))
	return hex.EncodeToString(sum[:6])
}

// setName comes from the storage id because Kubernetes names claims after the
// StatefulSet, and they must pass to the next instance with that id.
func setName(storage string) string { return "regent-" + storage }

func podVolumeName(volume string) string { return "volume-" + sanitizeName(volume, 24) }

func localClaimName(storage, volume string, replica int) string {
	return podVolumeName(volume) + "-" + setName(storage) + "-" + strconv.Itoa(replica)
}

func sharedClaimName(storage, volume string) string {
	return podVolumeName(volume) + "-" + setName(storage) + "-shared"
}

func portName(port string) string { return sanitizeName(port, 15) }

var validNamePattern = regexp.MustCompile(`^[a-z][a-z0-9]*(-[a-z0-9]+)*$`)

// sanitizeName returns name if Kubernetes accepts it within limit characters, and otherwise a digest of it.
func sanitizeName(name string, limit int) string {
	if len(name) <= limit && validNamePattern.MatchString(name) {
		return name
	}
	return "x" + computeDigest(name)
}

// podIndex reads the ordinal at the end of a pod's name.
func podIndex(name string) int {
	index, _ := strconv.Atoi(name[strings.LastIndexByte(name, '-')+1:])
	return index
}

// deploymentSelector selects the objects of one deployment, claims aside.
func deploymentSelector(cluster, id string) labels.Set {
	return labels.Set{labelCluster: cluster, labelID: id}
}

func volumeSelector(cluster string, v driver.VolumeID) labels.Set {
	return labels.Set{labelCluster: cluster, labelStorage: v.Storage, labelVolume: sanitizeName(v.Name, 63)}
}

// withOwnerLabels adds the labels that people and network policies select by.
func withOwnerLabels(set labels.Set, l driver.DeploymentMetadata) labels.Set {
	owner := l.Owner
	return labels.Merge(set, labels.Set{
		labelManagedBy:               fieldManager,
		labelStorage:                 l.Storage,
		labelTenant:                  owner.Tenant,
		"app.kubernetes.io/name":     owner.Family,
		"app.kubernetes.io/instance": owner.Name,
	})
}

// parseOwner returns the cluster and the deployment id from the selector, which is immutable.
func parseOwner(set *appsv1.StatefulSet) (cluster, id string) {
	return set.Spec.Selector.MatchLabels[labelCluster], set.Spec.Selector.MatchLabels[labelID]
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
