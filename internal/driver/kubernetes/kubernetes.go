// Package kubernetes runs each instance as a StatefulSet, a Service and a Secret.
//
// The StatefulSet's update strategy is OnDelete, and the watch replaces pods
// itself. Kubernetes's own rolling update would restart pods for changes that
// a process cannot notice, and stays stuck on a broken pod after a revert.
package kubernetes

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"go.uber.org/atomic"
	"go.uber.org/zap"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// Config is the kubernetes section of a location.
type Config struct {
	// Kubeconfig is a file's path. Without it Regent must run in the cluster.
	Kubeconfig string `json:"kubeconfig,omitempty"`
	Context    string `json:"context,omitempty"`
	// Namespace defaults to the context's, or in the cluster to Regent's own.
	Namespace      string         `json:"namespace,omitempty"`
	ServiceType    ServiceType    `json:"service_type,omitempty"`
	StorageClasses StorageClasses `json:"storage_classes,omitzero"`
	// ExpandVolumes says that the storage classes allow expansion.
	ExpandVolumes bool `json:"expand_volumes,omitempty"`
}

// Validate checks the fields of c without reading the files that they name.
func (c Config) Validate() error {
	switch {
	case !slices.Contains([]ServiceType{"", ClusterIP, NodePort, LoadBalancer, Headless}, c.ServiceType):
		return model.Invalid("service_type", "%q is not ClusterIP, NodePort, LoadBalancer or Headless", c.ServiceType)
	case c.Context != "" && c.Kubeconfig == "":
		return model.Invalid("context", "a context needs a kubeconfig")
	case c.Namespace != "":
		return model.CheckName("namespace", c.Namespace)
	}
	return nil
}

func (c Config) capabilities() model.Capabilities {
	if c.StorageClasses.Shared == "" {
		return model.Capabilities{}
	}
	return model.Capabilities{model.CapabilitySharedVolumes}
}

// StorageClasses names the StorageClass for each class of volume.
type StorageClasses struct {
	// Local defaults to the cluster's default class.
	Local string `json:"local,omitempty"`
	// Shared must offer ReadWriteMany. Without it shared volumes are rejected.
	Shared string `json:"shared,omitempty"`
}

// ServiceType says how clients reach an instance.
type ServiceType string

// The types of service. The default is ClusterIP.
const (
	ClusterIP    ServiceType = "ClusterIP"
	NodePort     ServiceType = "NodePort"
	LoadBalancer ServiceType = "LoadBalancer"
	Headless     ServiceType = "Headless" // Clients reach each pod at its own address.
)

// Driver is a driver.Driver and a driver.UsageProvider for one namespace.
type Driver struct {
	config Config
	log    *zap.Logger
	api    *api
	cpu    driver.CPUAccumulator
	paused atomic.Bool
	writes activeWrites
}

var (
	_ driver.Driver        = (*Driver)(nil)
	_ driver.UsageProvider = (*Driver)(nil)
	_ driver.Pauser        = (*Driver)(nil)
)

// New reads the credentials, and does not contact the cluster.
func New(config Config, log *zap.Logger) (*Driver, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config.ServiceType = cmp.Or(config.ServiceType, ClusterIP)
	credentials, namespace, err := config.loadCredentials()
	if err != nil {
		return nil, err
	}
	config.Namespace = cmp.Or(config.Namespace, namespace)
	credentials.UserAgent = fieldManager
	credentials.QPS = -1 // The agents limit their concurrency, and the server has its own fairness.
	credentials.WarningHandler = warningLogger{log}
	api, err := newAPI(credentials, config.Namespace)
	if err != nil {
		return nil, fmt.Errorf("create the Kubernetes client for %s: %w", credentials.Host, err)
	}
	return &Driver{config: config, log: log, api: api}, nil
}

// Pause implements driver.Pauser.
func (d *Driver) Pause(paused bool) { d.paused.Store(paused) }

// loadCredentials never falls back on $KUBECONFIG or ~/.kube: a controller must
// not manage whichever cluster its operator last looked at.
func (c Config) loadCredentials() (_ *rest.Config, namespace string, _ error) {
	if c.Kubeconfig == "" {
		credentials, err := rest.InClusterConfig()
		if errors.Is(err, rest.ErrNotInCluster) {
			return nil, "", model.Invalid("kubeconfig", "required, since Regent is not running in a cluster")
		} else if err != nil {
			return nil, "", err
		}
		own, err := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
		return credentials, strings.TrimSpace(string(own)), err
	}
	file, err := clientcmd.LoadFromFile(c.Kubeconfig)
	if err == nil {
		err = clientcmd.ResolveLocalPaths(file)
	}
	if err != nil {
		return nil, "", model.Invalid("kubeconfig", "%v", err)
	}
	chosen := clientcmd.NewNonInteractiveClientConfig(*file, c.Context, &clientcmd.ConfigOverrides{}, nil)
	credentials, err := chosen.ClientConfig()
	if err != nil {
		return nil, "", model.Invalid("kubeconfig", "%s: %v", c.Kubeconfig, err)
	}
	namespace, _, err = chosen.Namespace()
	return credentials, namespace, err
}

type warningLogger struct{ log *zap.Logger }

func (w warningLogger) HandleWarningHeader(_ int, _, text string) {
	w.log.Warn("Kubernetes API returned a warning", zap.String("warning", text))
}

// newClientLogger sends client-go's messages to the debug log instead of stderr. Failures are also returned as errors.
func (d *Driver) newClientLogger() logr.Logger {
	return funcr.New(func(_, message string) { d.log.Debug("client-go", zap.String("message", message)) }, funcr.Options{})
}
