package kubernetes

import (
	"testing"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/testserver/kubetest"
)

func runSuite(t *testing.T, cluster *kubetest.Cluster) {
	drivertest.Run(t, func(t *testing.T) drivertest.SuiteConfig {
		ns := cluster.NewNamespace(t)
		open := func(kubeconfig string) driver.Driver {
			d, err := New(Config{Kubeconfig: kubeconfig, StorageClasses: StorageClasses{Shared: kubetest.StorageClass}}, zap.NewNop())
			if err != nil {
				t.Fatal(err)
			}
			return d
		}
		link := ns.NewFaultProxy(t)
		return drivertest.SuiteConfig{
			Driver:      open(link.Kubeconfig),
			Reopen:      func() driver.Driver { return open(ns.Kubeconfig) },
			Interrupt:   func() driver.Driver { link.Cut(); return open(ns.Kubeconfig) },
			StablePorts: true, SharedVolumes: true, CommandChecks: true, FencesCluster: true,
		}
	})
}
